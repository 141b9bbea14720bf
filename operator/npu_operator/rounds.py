"""Level-triggered loops: look at the present state, put it right, and look again later."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import ApiError
from npu_cluster.store.documents import StateError

log = logging.getLogger(__name__)

LEAST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 10.0
# A round on a large cluster is costly, and fault recovery shares the core.
PAUSE_FACTOR = 8


async def in_rounds(
    cache: ClusterCache,
    work: Callable[[], Awaitable[None]],
    wakeup: asyncio.Event,
    at_least_every: float,
) -> None:
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(at_least_every):
                await wakeup.wait()
        await cache.until_ready()
        wakeup.clear()
        started = time.process_time()
        try:
            await work()
        except (ApiError, StateError) as error:
            log.warning("will try again: %s", error)
        except Exception:  # fault recovery must outlive a fault here
            log.exception("a round of %s failed", work.__qualname__)
        pause = PAUSE_FACTOR * (time.process_time() - started)
        await asyncio.sleep(min(max(pause, LEAST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS))
