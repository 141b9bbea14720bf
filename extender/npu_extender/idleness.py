"""Follows which gangs leave all their chips unused, and warns them.

Nothing is stored of how long, so a new extender starts anew, as any gap in the readings does.
"""

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.events import Recorder
from npu_cluster.prometheus import TIMEOUT_SECONDS, Readings
from npu_core.recovery.hangs import activity_of, attempt_of
from npu_core.scheduling.overdue import Unused, idle_warning
from npu_core.scheduling.queues.terms import idle_timeout
from npu_core.workloads import Gang


class Idleness:
    def __init__(self, cache: ClusterCache, recorder: Recorder) -> None:
        self._cache, self._recorder = cache, recorder
        self._unused: dict[str, Unused] = {}
        self._readings: Readings = {}

    def idle(self) -> frozenset[str]:
        """The gangs that are the first to make way."""
        cache = self._cache
        return frozenset(
            gang_id
            for gang_id, unused in self._unused.items()
            if unused.warned and (gang := cache.gangs.get(gang_id)) and self._holds(unused, gang)
            if (timeout := idle_timeout(gang, cache.queues.tree)) and unused.is_idle(timeout)
        )

    def observe(self, readings: Readings, *, at_work: bool) -> None:
        """The same readings come again while Prometheus is away, and then prove nothing."""
        cache, tree, now = self._cache, self._cache.queues.tree, self._cache.clock.now()
        if readings is self._readings:
            return
        before, self._unused, self._readings = self._unused, {}, readings
        if not (at_work and any(queue.idle_timeout for queue in tree.queues.values())):
            return
        for gang in filter(cache.workloads.ours, list(cache.gangs.values())):
            if not (timeout := idle_timeout(gang, tree)) or not (attempt := attempt_of(gang)):
                continue
            activity, known = activity_of(gang, cache.health, readings), before.get(gang.id)
            if activity.unused:
                known = known if known and self._holds(known, gang) else Unused(attempt, now, now)
                self._unused[gang.id] = unused = known.after(now, timeout)
                if warning := idle_warning(unused, timeout):
                    self._recorder.emit(gang, "Unused", warning)
            elif known and known.warned:
                message = (
                    "Its NPUs are no longer known to be unused, so it is not stopped for that."
                )
                self._recorder.emit(gang, "Unused", message, warning=False)

    def _holds(self, unused: Unused, gang: Gang) -> bool:
        """Whether these are the same pods, and no reading has been missed since."""
        metrics = self._cache.settings.metrics
        gap = 2 * metrics.interval_seconds + TIMEOUT_SECONDS
        return self._cache.clock.now() - unused.seen <= gap and unused.attempt == attempt_of(gang)
