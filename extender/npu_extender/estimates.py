"""Works out, now and then and in a thread, when each waiting gang starts and what would help it."""

import asyncio
import logging
import time
from collections.abc import Callable

from npu_cluster.cache.cluster import ClusterCache
from npu_core.scheduling.advice import advise
from npu_core.scheduling.answers import Prospects
from npu_core.scheduling.decisions import Decisions
from npu_core.scheduling.forecast import forecast
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.snapshot import Snapshot

log = logging.getLogger(__name__)

# The thread takes turns with placement, so its work is limited, and it pauses between runs.
FORECAST_WORK = 1_000_000
ADVICE_WORK = 2000  # sorts of gang that are advised, times the nodes
LEAST_PAUSE_SECONDS = 1.0
PAUSE_FACTOR = 30
FRESH_SECONDS = 30.0  # for so long, the same question gets the same answer


def prospects_of(
    snapshot: Snapshot, decisions: Decisions, policy: SchedulingPolicy, now: float
) -> Prospects:
    most = min(max(ADVICE_WORK // max(len(snapshot.nodes), 1), 1), 20)
    return Prospects(
        forecast(snapshot, decisions.memory, policy, now, work=FORECAST_WORK),
        advise(snapshot, decisions, decisions.waits, policy.placement, most),
        frozenset(each.gang.id for each in snapshot.waiting if not each.cannot_start),
    )


class Estimates:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.current = Prospects()
        self.listeners: list[Callable[[], None]] = []
        self._task: asyncio.Task[None] | None = None
        self._latest: tuple[Snapshot, Decisions] | None = None  # if it has not been worked on
        self._asked: tuple[object, ...] = ()
        self._asked_at = 0.0

    def refresh(self, snapshot: Snapshot, decisions: Decisions) -> None:
        asked = (
            snapshot.nodes,
            snapshot.waiting,
            snapshot.queues,
            snapshot.bookings,
            snapshot.idle,
            decisions.memory,
            self._cache.policy,
        )
        now = self._cache.clock.now()
        if asked == self._asked and now < self._asked_at + FRESH_SECONDS:
            return
        self._asked, self._asked_at, self._latest = asked, now, (snapshot, decisions)
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        while self._latest:
            # Most gangs start within moments, and are not worth an estimate.
            await asyncio.sleep(LEAST_PAUSE_SECONDS)
            (snapshot, decisions), self._latest = self._latest, None
            cache, started = self._cache, time.monotonic()
            try:
                self.current = await asyncio.to_thread(
                    prospects_of, snapshot, decisions, cache.policy, cache.clock.now()
                )
            except Exception:  # placement goes on without estimates
                log.exception("could not estimate start times")
            for listener in self.listeners:
                listener()
            await asyncio.sleep(PAUSE_FACTOR * (time.monotonic() - started))
