"""Warns each gang shortly before its time limit ends."""

import asyncio

from npu_core.scheduling.overdue import limit_warning
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

ROUND_SECONDS = 2.0


class TimeLimits:
    def __init__(self, context: Context) -> None:
        self._cache, self._recorder = context.cache, context.recorder
        self._changed, self._limited = set(self._cache.gangs), set[str]()
        self._cache.gang_listeners.append(self._changed.add)

    async def run(self) -> None:
        await in_rounds(self._cache, self._round, asyncio.Event(), ROUND_SECONDS)

    async def _round(self) -> None:
        cache = self._cache
        gangs = filter(None, map(cache.gangs.get, sorted(self._limited | self._changed)))
        limited = [gang for gang in gangs if gang.time_limit and cache.workloads.ours(gang)]
        self._limited = {gang.id for gang in limited}
        self._changed.clear()
        for gang in limited:
            if warning := limit_warning(gang, cache.clock.now()):
                self._recorder.emit(gang, "NearTimeLimit", warning)
