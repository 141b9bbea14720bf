"""Reads the ledger in the background, so that no page waits long for the API server."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from npu_cluster.clock import Clock
from npu_cluster.kube.api import ApiError
from npu_cluster.store.documents import StateError
from npu_cluster.store.ledger.shelf import Shelf
from npu_core.ledger.entries import Ledger

T = TypeVar("T")

WAIT_SECONDS = 2.0
# A reading is kept for this many times the processor time that it took. Waiting takes none.
KEEP_FACTOR = 20
LONGEST_KEEP_SECONDS = 60.0
UNDER_WAY = "The ledger is still being read."


@dataclass(frozen=True)
class Reading(Generic[T]):
    value: T | None = None  # None if there is no ledger, or it has not been read
    as_of: float = 0.0
    problem: str = ""  # why it is missing or out of date
    gaps: tuple[str, ...] = ()  # what the ledger lacks


@dataclass
class _Kept:
    reading: Reading[Any] = field(default_factory=Reading)
    until: float = 0.0
    asked: float = 0.0
    task: asyncio.Task[None] | None = None


class Readings:
    def __init__(self, shelf: Shelf, clock: Clock) -> None:
        self._shelf, self._clock = shelf, clock
        self._kept: dict[object, _Kept] = {}
        self._lock = asyncio.Lock()

    async def latest(self, key: object, since: float, make: Callable[[Ledger], T]) -> Reading[T]:
        """What `make` makes of the ledger. If that takes long: the last result for this key."""
        now = self._clock.now()
        self._kept = {
            name: each
            for name, each in self._kept.items()
            if each.task or now <= each.asked + LONGEST_KEEP_SECONDS
        }
        kept = self._kept.setdefault(key, _Kept())
        kept.asked = now
        if not kept.task and now >= kept.until:
            kept.task = asyncio.create_task(self._renew(kept, since, make))
        if task := kept.task:
            await asyncio.wait([task], timeout=WAIT_SECONDS)
            if not task.done():
                return replace(kept.reading, problem=kept.reading.problem or UNDER_WAY)
            task.result()
        return kept.reading

    async def read(self, since: float, make: Callable[[Ledger], T]) -> Reading[T]:
        """Read afresh, however long it takes."""
        async with self._lock:
            now = self._clock.now()
            if not (ledger := await self._shelf.read(since, now)):
                return Reading(None, now)
            gaps = list(self._shelf.problems)
            if ledger.until < now:
                gaps.append("No operator is keeping the ledger, so it ends early.")
            return Reading(await asyncio.to_thread(make, ledger), now, gaps=tuple(gaps))

    async def _renew(self, kept: _Kept, since: float, make: Callable[[Ledger], T]) -> None:
        began = time.process_time()
        try:
            kept.reading = await self.read(since, make)
            cost = time.process_time() - began
            kept.until = kept.reading.as_of + min(KEEP_FACTOR * cost, LONGEST_KEEP_SECONDS)
        except (ApiError, StateError) as error:
            kept.reading = replace(kept.reading, problem=f"The ledger cannot be read: {error}")
            kept.until = self._clock.now()
        finally:
            kept.task = None
