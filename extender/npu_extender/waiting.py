"""The gangs that wait, with all that only the extender knows about them.

A new pod is in the `Backlog` until kube-scheduler asks about it, and `Newcomers` admits or refuses
its gang. If refused, here or by kube-scheduler, the gang is on this list and each cycle tries it.
Once admitted it has an `Assumption`, until its pods are bound or it falls back to this list.
"""

from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.snapshots import Snapshots, in_line
from npu_core.scheduling import reasons
from npu_core.scheduling.eligibility import waiting_of
from npu_core.scheduling.requests import request_for
from npu_core.snapshot import Waiting
from npu_core.workloads import Gang, Pod
from npu_extender.assumptions import Assumptions
from npu_extender.backoff import GangBackoff
from npu_extender.offers import OfferMemory


class WaitingList:
    def __init__(self, cache: ClusterCache, assumptions: Assumptions) -> None:
        self._cache, self._assumptions = cache, assumptions
        self.snapshots = Snapshots(cache, self._describe)
        self.backoff, self._offers = GangBackoff(), OfferMemory()
        self.schedulers = set(cache.settings.scheduler_names)  # those known to call us
        self._refused: set[str] = set()  # by us, which their conditions may not show yet
        self._nudged: set[str] = set()  # woken, to learn whether their scheduler calls us
        self._changed_nodes: set[str] = set()
        cache.pod_listeners.append(self._pod_changed)
        cache.node_listeners.append(self._changed_nodes.add)
        assumptions.ended.append(lambda ended: self.snapshots.touch(ended.request.job))

    def is_refused(self, pod: Pod) -> bool:
        return bool(pod.unschedulable) or pod.uid in self._refused

    def note_call(self, pod: Pod) -> None:
        if pod.scheduler not in self.schedulers:
            self.schedulers.add(pod.scheduler)
            while self._nudged:
                self._touch(self._nudged.pop())

    def note_refusal(self, pod: Pod) -> None:
        self._refused.add(pod.uid)
        self._touch(pod.uid)

    def note_nudge(self, pod: Pod) -> None:
        """The pod's scheduler may not use us. Until it calls, nothing is kept for the pod."""
        self._nudged.add(pod.uid)
        self._touch(pod.uid)

    def note_offer(self, pod: Pod, unoffered: frozenset[str], now: float) -> None:
        self._reopen()  # or changes from before the offer would count against it
        self._offers.note(self._cache.gangs.gang_id_of[pod.uid], pod.uid, unoffered, now)

    def is_wider_offer(self, pod: Pod, unoffered: frozenset[str]) -> bool:
        """Whether it has nodes that the cycle takes to be closed to the pod."""
        return not self._offers.unoffered(pod.uid) <= unoffered

    def forget_offer(self, pod: Pod) -> None:
        self._offers.forget(pod.uid)

    def as_newcomer(self, pod: Pod, now: float) -> Waiting:
        """The pod's gang, to be admitted ahead of the next cycle."""
        return self._waiting_of(self._cache.gangs.of(pod), pod, now, asked=True)

    def tick(self, now: float) -> None:
        self._reopen()
        self.backoff.keep_only(self._cache.gangs.waiting)
        for gang_id in (*self._offers.expire(now), *self.backoff.expire(now)):
            self.snapshots.touch(gang_id)

    def _reopen(self) -> None:
        for gang_id in self._offers.reopen(self._changed_nodes):
            self.snapshots.touch(gang_id)
        self._changed_nodes.clear()

    def _waiting_of(self, gang: Gang, pod: Pod, now: float, *, asked: bool) -> Waiting:
        request = self._offers.informed(
            request_for(gang, pod, self._assumptions.placements(gang.id))
        )
        asking = pod if asked else None
        waiting = waiting_of(gang, request, self._cache.standing(gang.id), now, asking)
        reason = waiting.cannot_start or self.backoff.cannot_start(gang, asking)
        if not reason and not asked and pod.uid in self._nudged:
            reason = reasons.RefusedByScheduler(pod.name, pod.unschedulable)
        return waiting if reason == waiting.cannot_start else replace(waiting, cannot_start=reason)

    def _describe(self, gang_id: str, now: float) -> Waiting | None:
        cache, assumed = self._cache, self._assumptions
        if assumed.gang_of(gang_id):
            return None
        pods = (cache.gangs.pods[uid] for uid in cache.gangs.waiting[gang_id])
        refused = [pod for pod in pods if self.is_refused(pod) and pod.uid not in assumed.by_pod]
        found = in_line(cache, gang_id, refused)
        return self._waiting_of(*found, now, asked=False) if found else None

    def _touch(self, uid: str) -> None:
        if gang_id := self._cache.gangs.gang_id_of.get(uid):
            self.snapshots.touch(gang_id)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if not before:
            return
        # A new verdict shows that its scheduler has looked again, so another nudge may help.
        if not (after and after.waiting and after.unschedulable == before.unschedulable):
            self._nudged.discard(before.uid)
        if not (after and after.waiting):
            self._refused.discard(before.uid)
            self._offers.forget(before.uid)
