"""Follows which gangs ask for spare nodes."""

from npu_cluster.cache.cluster import ClusterCache
from npu_core.workloads import Gang

# Looking at a gang costs as much as all its pods, so changes are gathered for this long.
SCAN_SECONDS = 2.0


class SpareRequests:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache, self._next_scan = cache, 0.0
        self._changed, self._asking = set(cache.gangs), set[str]()
        self.is_new = False  # a gang has been admitted since the last `take`

    def touch(self, gang_id: str) -> None:
        self._changed.add(gang_id)

    def note_admission(self, gang: Gang) -> None:
        if gang.options.spares:
            self._asking.add(gang.id)
            self.is_new = True

    def take(self, now: float) -> dict[str, Gang]:
        """A gang that is being evicted has no use for spares."""
        cache, self.is_new = self._cache, False
        if now >= self._next_scan:
            self._asking |= self._changed
            self._changed, self._next_scan = set(), now + SCAN_SECONDS
        gangs = filter(None, map(cache.gangs.get, sorted(self._asking)))
        asking = [gang for gang in gangs if gang.options.spares and cache.workloads.ours(gang)]
        self._asking = {gang.id for gang in asking}
        return {
            gang.id: gang
            for gang in asking
            if not any(order.beneficiary for order in cache.schedule.orders.get(gang.id, ()))
        }
