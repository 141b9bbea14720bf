"""Takes snapshots of the cache. Only the gangs that changed since the last are worked out anew."""

from collections.abc import Callable, Sequence, Set

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.spares import SpareRequests
from npu_core.scheduling.disruption import Budgets
from npu_core.scheduling.eligibility import running_of, waiting_of
from npu_core.scheduling.requests import request_for
from npu_core.snapshot import MoveRequest, Running, Snapshot, Waiting
from npu_core.workloads import Gang, Pod

# Takes a gang's id and the time. Returns its place in the line, if it has one.
Describe = Callable[[str, float], Waiting | None]


def in_line(cache: ClusterCache, gang_id: str, pods: list[Pod]) -> tuple[Gang, Pod] | None:
    """The gang and the first of these pods of it, if it is ours to start."""
    if not pods or not cache.workloads.ours(gang := cache.gangs[gang_id]):
        return None
    if gang.suspended or gang.finished:
        return None
    return gang, min(pods, key=lambda pod: (bool(pod.problem), pod.created, pod.name))


class Snapshots:
    def __init__(self, cache: ClusterCache, describe: Describe | None = None) -> None:
        """The extender passes `describe`, since it knows more of a gang than is stored."""
        self._cache, self._describe = cache, describe or self._as_stored
        self._waiting: dict[str, Waiting] = {}
        self._changed = set(cache.gangs.waiting)
        # Running gangs matter only to waiting gangs, spares and bookings, and are followed then.
        self._running: dict[str, Running] = {}
        self._units: dict[str, list[str]] | None = None  # gang id -> its keys in `_running`
        self._moved: set[str] = set()
        self._selectors: object = None  # of the disruption budgets, which `_running` depends on
        self.spares = SpareRequests(cache)
        cache.gang_listeners.append(self.touch)

    def close(self) -> None:
        self._cache.gang_listeners.remove(self.touch)

    def touch(self, gang_id: str) -> None:
        self.spares.touch(gang_id)
        if gang_id in self._waiting or gang_id in self._cache.gangs.waiting:
            self._changed.add(gang_id)
        if self._units is not None:
            self._moved.add(gang_id)

    def refresh(self, now: float) -> bool:
        """Bring the waiting gangs up to date, and say whether any of them changed."""
        changed = False
        while self._changed:
            gang_id = self._changed.pop()
            before, after = self._waiting.pop(gang_id, None), self._describe(gang_id, now)
            if after:
                self._waiting[gang_id] = after
            changed = changed or bool(before or after)
        if not self._waiting and len(self._moved) > len(self._running):
            self._units, self._running, self._moved = None, {}, set()
        return changed

    @property
    def waiting(self) -> dict[str, Waiting]:
        """As of the last `refresh`."""
        return self._waiting

    def take(
        self,
        now: float,
        tentative: Set[str] = frozenset(),
        moves: Sequence[MoveRequest] = (),
        imagined: Sequence[Waiting] = (),
        *,
        with_running: bool = False,
    ) -> Snapshot:
        """`imagined` gangs do not exist. They join the line in place of any with their id."""
        self.refresh(now)
        cache = self._cache
        budgets = cache.budgets.left(cache.schedule.order_of)
        ids = {each.gang.id for each in imagined}
        waiting = (*(each for each in self._waiting.values() if each.gang.id not in ids), *imagined)
        with_spares = self.spares.take(now)
        bookings = cache.steering.bookings(now)
        eligible = with_spares or bookings or any(not each.cannot_start for each in waiting)
        eligible = eligible or with_running or bool(moves and cache.queues.tree.caps_users)
        return Snapshot(
            dict(sorted(cache.nodes().items())),
            waiting,
            self._running_now(budgets) if eligible else {},
            dict(cache.reservations.returning),
            budgets,
            tentative,
            cache.queues.tree,
            cache.charged_queues(),
            cache.allocations.copy(),
            moves,
            with_spares,
            bookings,
            cache.schedule.current.idle,
        )

    def _as_stored(self, gang_id: str, now: float) -> Waiting | None:
        cache = self._cache
        pods = [cache.gangs.pods[uid] for uid in cache.gangs.waiting[gang_id]]
        if not (found := in_line(cache, gang_id, pods)):
            return None
        return waiting_of(found[0], request_for(*found), cache.standing(gang_id), now)

    def _running_now(self, budgets: Budgets) -> dict[str, Running]:
        cache, selectors = self._cache, {each.name: each.selector for each in budgets.all}
        if self._units is None or self._selectors != selectors:
            self._units, self._running, self._selectors = {}, {}, selectors
            self._moved = {*cache.gangs.gang_id_of.values(), *cache.reservations.returning}
        while self._moved:
            gang_id = self._moved.pop()
            for unit in self._units.pop(gang_id, ()):
                if (known := self._running.get(unit)) and known.gang and known.gang.id == gang_id:
                    del self._running[unit]
            if gang := cache.gangs.get(gang_id):
                ours = cache.workloads.ours(gang)
                found = running_of(gang, cache.standing(gang_id), budgets, ours=ours)
                self._running |= {each.id: each for each in found}
                self._units[gang_id] = [each.id for each in found]
        return dict(self._running)
