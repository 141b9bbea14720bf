"""Runs a handler for each key that has changed or whose time has come."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from npu_cluster.clock import Clock
from npu_cluster.kube.api import ApiError
from npu_cluster.kube.bursts import BurstMeter
from npu_cluster.kube.retry import retry

log = logging.getLogger(__name__)

LONGEST_RETRY_SECONDS = 5.0
BATCH_SECONDS = 3.0  # long enough for a pod to be created, bound and started
# A conflict or a lost reply is routine, and is gone at the next attempt.
TOLERATED_FAILURES = 3

# Returns when to run again, and how long to pause before any further run.
Handler = Callable[[str], Awaitable[tuple[float | None, float]]]


class WorkQueue:
    """Each key has its own task, so it never runs twice at once and never waits for another."""

    def __init__(
        self, handler: Handler, refused: Callable[[str, ApiError], None], clock: Clock
    ) -> None:
        """`refused` hears of a key whose requests keep failing."""
        self._handler, self._refused, self._clock = handler, refused, clock
        self._dirty: set[str] = set()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._batch: set[str] = set()
        self._meter = BurstMeter()
        self._closed = False
        self._failures: dict[str, int] = {}
        self.refusals: dict[str, ApiError] = {}

    def add(self, key: str) -> None:
        self._dirty.add(key)
        if key not in self._tasks and not self._closed:
            self._tasks[key] = asyncio.create_task(self._work(key))

    def add_routine(self, key: str) -> None:
        """Like `add`, but in a burst the key waits for a batch, and then runs once."""
        if key in self._batch or key in self._dirty:
            return
        if not self._meter.note(key not in self._tasks, time.monotonic()):
            self.add(key)
            return
        if not self._batch:
            asyncio.get_running_loop().call_later(BATCH_SECONDS, self._add_batch)
        self._batch.add(key)

    def _add_batch(self) -> None:
        while self._batch:
            self.add(self._batch.pop())

    async def close(self) -> None:
        self._closed = True
        tasks = list(self._tasks.values())
        for timer in self._timers.values():
            timer.cancel()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, key: str) -> None:
        while key in self._dirty:
            self._dirty.discard(key)
            due, pause = await retry(
                partial(self._handler, key),
                Exception,  # one gang must never stop the recovery of the others
                longest=LONGEST_RETRY_SECONDS,
                doing=f"look after {key}",
                failed=partial(self._failed, key),
            )
            self._failures.pop(key, None)
            self.refusals.pop(key, None)
            self._schedule(key, due)
            await asyncio.sleep(pause)
        del self._tasks[key]

    def _failed(self, key: str, error: Exception) -> None:
        self._failures[key] = failures = self._failures.get(key, 0) + 1
        if not isinstance(error, ApiError):
            if failures == 1:
                log.error("a fault in npusched itself, about %s", key, exc_info=error)
        elif failures > TOLERATED_FAILURES:
            self.refusals[key] = error
            self._refused(key, error)

    def _schedule(self, key: str, due: float | None) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if due is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(
                due - self._clock.now(), self.add, key
            )
