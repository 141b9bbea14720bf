"""Gets a LeaderWorkerSet's rolling update past a surge group that has no room.

The set marks as many old groups for replacement as `maxUnavailable` allows. But the StatefulSet
of its leaders replaces none while a higher one is pending, and on a full cluster that is for ever.
"""

import asyncio
import time

from npu_core.recovery.rollouts import group_to_replace
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

EVERY_SECONDS = 1.0


class Rollouts:
    def __init__(self, context: Context) -> None:
        self._api, self._mirror, self._recorder = context.api, context.mirror, context.recorder

    async def run(self) -> None:
        await in_rounds(self._mirror, self._round, asyncio.Event(), EVERY_SECONDS)

    async def _round(self) -> None:
        workloads = self._mirror.workloads
        for update in list(workloads.updates()):
            if not (found := group_to_replace(update, time.time())):
                continue
            gang, leader = found
            control = workloads.control(gang)
            await control.mark(self._api, leader)
            await control.delete(self._api, leader)
            message = (
                f"Replacing {gang.name} now, since the update has no room for a further group."
            )
            self._recorder.emit(gang, "UpdateAdvanced", message, warning=False)
