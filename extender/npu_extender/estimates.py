"""Runs the cycle forward now and then, in a thread, for the start times that Events give."""

import asyncio
import logging
import time
from collections.abc import Callable

from npu_cluster.clock import Clock
from npu_core.scheduling.forecast import Forecast, forecast
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.snapshot import Snapshot

log = logging.getLogger(__name__)

# The thread takes turns with placement, so it does less than the CLI and pauses between runs.
WORK = 200_000
LEAST_PAUSE_SECONDS = 2.0
PAUSE_FACTOR = 30


class Estimates:
    def __init__(self, policy: SchedulingPolicy, clock: Clock, updated: Callable[[], None]) -> None:
        self._policy, self._clock, self._updated = policy, clock, updated
        self._task: asyncio.Task[None] | None = None
        self._latest: tuple[Snapshot, Memory] | None = None
        self._forecast = Forecast()
        self._covered: set[str] = set()

    def of(self, gang_id: str) -> Forecast | None:
        """None for a gang that has joined the line since the last run."""
        return self._forecast if gang_id in self._covered else None

    def refresh(self, snapshot: Snapshot, memory: Memory) -> None:
        self._latest = snapshot, memory
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        # Most gangs start within moments, and are not worth an estimate.
        await asyncio.sleep(LEAST_PAUSE_SECONDS)
        assert self._latest
        (snapshot, memory), started = self._latest, time.monotonic()
        try:
            self._forecast = await asyncio.to_thread(
                forecast, snapshot, memory, self._policy, self._clock.now(), work=WORK
            )
        except Exception:  # placement goes on without estimates
            log.exception("could not estimate start times")
        else:
            self._covered = {each.gang.id for each in snapshot.waiting if not each.cannot_start}
            self._updated()
        await asyncio.sleep(PAUSE_FACTOR * (time.monotonic() - started))
