"""Watches training gangs for hangs, tells of them, and wakes recovery when a timeout is up."""

import asyncio
import functools
from collections.abc import Callable

from prometheus_client import Counter, Gauge

from npu_cluster.prometheus import Readings
from npu_core.recovery import hangs, notices
from npu_core.recovery.hangs import Progress
from npu_core.recovery.situation import Notice
from npu_core.workloads import Gang
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

ROUND_SECONDS = 5.0


class Hangs:
    def __init__(self, context: Context, readings: Callable[[], Readings]) -> None:
        self._cache, self._recorder, self._readings = context.cache, context.recorder, readings
        self._progress: dict[str, Progress] = {}
        self.listeners: list[Callable[[str], None]] = []  # told of each gang that is overdue
        registry = context.registry
        self._found = Counter("npusched_hangs", "Hangs found", registry=registry)
        Gauge("npusched_hung_jobs", "Jobs that are hung", registry=registry).set_function(
            lambda: sum(bool(each.hung) for each in self._progress.values())
        )

    async def run(self) -> None:
        await in_rounds(self._cache, self._round, asyncio.Event(), ROUND_SECONDS)

    def is_overdue(self, gang: Gang) -> bool:
        """Whether these very pods were still hung when their timeout was up."""
        progress = self._progress.get(gang.id)
        if not progress or (due := hangs.restart_time(gang, progress)) is None:
            return False
        recent = self._cache.clock.now() - progress.seen <= hangs.BLIND_SECONDS
        return recent and due <= progress.seen and progress.attempt == hangs.attempt_of(gang)

    async def _round(self) -> None:
        cache, readings, now = self._cache, self._readings(), self._cache.clock.now()
        health, policy = functools.cache(cache.health), cache.policy.recovery
        reading_age = cache.settings.metrics.max_age_seconds
        found = {}
        for gang in filter(cache.workloads.ours, list(cache.gangs.values())):
            if not (attempt := hangs.attempt_of(gang)):
                continue
            if gang.options.hang_timeout and (why := hangs.why_not_restarted(gang)):
                self._emit(gang, notices.timeout_ignored(why))
            if hangs.is_training(gang):
                activity = hangs.activity_of(gang, health, readings)
                before = self._progress.get(gang.id)
                found[gang.id] = hangs.observe(before, attempt, activity, now, policy, reading_age)
                self._tell(gang, before, found[gang.id])
        self._progress = found
        for gang_id, progress in found.items():
            if progress.hung and self.is_overdue(cache.gangs[gang_id]):
                for listener in self.listeners:
                    listener(gang_id)

    def _tell(self, gang: Gang, before: Progress | None, after: Progress) -> None:
        was_hung = bool(before and before.hung and before.attempt == after.attempt)
        if after.hung:
            self._found.inc(not was_hung)
            self._emit(gang, notices.hung(gang, after))
        elif was_hung:
            self._emit(gang, notices.HANG_OVER)

    def _emit(self, gang: Gang, notice: Notice) -> None:
        self._recorder.emit(gang, notice.reason, notice.message, warning=notice.warning)
