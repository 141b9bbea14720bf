"""Runs a handler for each key that is dirty or due: never twice at once, and never in line."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from npu_cluster.kube.api import ApiError

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.1
LAST_RETRY_SECONDS = 10.0

# Returns when to run again, and how long to rest before any further run.
Handler = Callable[[str], Awaitable[tuple[float | None, float]]]


class WorkQueue:
    """Each key has its own task, so one stalled write delays only its own job."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._dirty: set[str] = set()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._closed = False

    def add(self, key: str) -> None:
        self._dirty.add(key)
        if key not in self._tasks and not self._closed:
            self._tasks[key] = asyncio.create_task(self._work(key))

    async def close(self) -> None:
        self._closed = True
        tasks = list(self._tasks.values())
        for timer in self._timers.values():
            timer.cancel()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, key: str) -> None:
        retry = FIRST_RETRY_SECONDS
        while key in self._dirty:
            self._dirty.discard(key)
            try:
                due, rest = await self._handler(key)
            except Exception as error:  # one job must never stop the recovery of the others
                log.warning(
                    "%s: %s; retrying", key, error, exc_info=not isinstance(error, ApiError)
                )
                self._dirty.add(key)
                rest, retry = retry, min(2 * retry, LAST_RETRY_SECONDS)
            else:
                retry = FIRST_RETRY_SECONDS
                self._schedule(key, due)
            await asyncio.sleep(rest)
        del self._tasks[key]

    def _schedule(self, key: str, due: float | None) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if due is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(
                due - time.time(), self.add, key
            )
