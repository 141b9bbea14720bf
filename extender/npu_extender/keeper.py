"""Keeps the allocations of gangs that move or lose pods, and ends those reservations."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_core.nodes import Reservation
from npu_core.recovery.judging import is_whole
from npu_core.recovery.reservations import prolonged
from npu_core.scheduling import reasons
from npu_core.scheduling.reasons import Reason
from npu_core.scheduling.reservations import keeping
from npu_core.workloads import Gang, Pod, queue_named

# With these reasons, a gang could not use the chips even if they were free.
_HOPELESS = (reasons.WrongQueue, reasons.RefusedByScheduler, reasons.BindingRefused)


class Keeper:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._lost: dict[str, tuple[Pod, str, float]] = {}  # by UID: the pod, its gang, and when
        cache.loss_listeners.append(self._note_loss)

    def _note_loss(self, pod: Pod, gang_id: str) -> None:
        """An extender that stands by notes losses too, and forgets them when they are too old."""
        now = self._cache.clock.now()
        self._lost[pod.uid] = pod, gang_id, now
        while next(iter(self._lost.values()))[2] < now - self._cache.policy.hold_seconds:
            del self._lost[next(iter(self._lost))]

    def keep_for_lost_pods(self, now: float) -> None:
        """Call this before any chip is given away."""
        if not self._lost:
            return
        cache, by_gang = self._cache, defaultdict(list)
        for pod, gang_id, _ in self._lost.values():
            by_gang[cache.gangs.gang_id_of.get(pod.uid, gang_id)].append(pod)
        self._lost, kept = {}, dict(cache.schedule.current.kept)
        for gang in filter(None, map(cache.gangs.get, by_gang)):
            state, known = cache.states.by_gang.get(gang.id), kept.get(gang.id)
            lost = [pod for pod in by_gang[gang.id] if keeping.is_kept_after(gang, pod, state)]
            if (
                lost
                and cache.workloads.ours(gang)
                and not (known and known.purpose != "replacement")
            ):
                until = now + max(pod.stop_grace for pod in lost) + self._cache.policy.hold_seconds
                queue = queue_named(gang, lost)
                known = known or Reservation(gang.id, "replacement", until, since=now, queue=queue)
                if found := self._review(
                    keeping.with_lost_pods(known, gang, lost, cache.nodes()), now
                ):
                    kept[gang.id] = found
        self._store(kept)

    def keep_for_move(self, reservation: Reservation) -> None:
        self._store({**self._cache.schedule.current.kept, reservation.holder: reservation})

    def release_unneeded(self, reason_for: Callable[[str], Reason | None], now: float) -> None:
        kept = {}
        for holder, reservation in self._cache.schedule.current.kept.items():
            reason = reason_for(holder)
            hopeless = reason and (isinstance(reason, _HOPELESS) or reasons.is_permanent(reason))
            if not hopeless and (found := self._review(reservation, now)):
                kept[holder] = found
        self._store(kept)

    def _review(self, reservation: Reservation, now: float) -> Reservation | None:
        """The reservation as it should stand now. None if it has ended."""
        cache, gang = self._cache, self._cache.gangs.get(reservation.holder)
        standing = cache.standing(reservation.holder)
        if not gang or gang.finished or now >= reservation.until:
            return None
        if keeping.is_given_up(reservation, gang, standing):
            return None
        if reservation.purpose == "replacement" and gang.workload.endless:
            short = self._whole_replicas(gang) < gang.workload.replicas
            bound = (pod for node in reservation.chips for pod in cache.gangs.pods_on(node))
            return keeping.without_reused_chips(reservation, bound) if short else None
        if gang.suspended and not cache.workloads.control(gang).status().paused:
            return None
        if standing.is_ordered(gang.pods):
            return reservation
        if is_whole(gang):
            return None
        if standing.orders or reservation.purpose == "replacement":
            return reservation
        # The old pods have gone, and the time that the new ones have to start begins now.
        moving, policy = reservation.purpose == "move", self._cache.policy
        seconds = policy.rebalance.hold_timeout_seconds if moving else policy.hold_seconds
        reservation = replace(reservation, until=min(reservation.until, now + seconds))
        awaited = 0.0 if moving else cache.schedule.memory.awaited_until(gang.id)
        return prolonged(reservation, awaited, now, policy.recovery)

    def _whole_replicas(self, gang: Gang) -> int:
        """During a rollout, a gang can have an old pod and a new one."""
        gangs = self._cache.gangs
        replicas = map(gangs.__getitem__, gangs.of_workload(gang.workload.id))
        return sum(len(each.bound) // max(each.replicas, 1) for each in replicas)

    def _store(self, kept: Mapping[str, Reservation]) -> None:
        if kept != self._cache.schedule.current.kept:
            self._cache.schedule.decide(kept=kept)
