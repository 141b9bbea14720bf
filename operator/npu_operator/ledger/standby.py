"""Keeps the observer going for as long as the process runs, whether or not it leads."""

import asyncio
import logging
from collections.abc import Callable

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Api, ApiError
from npu_cluster.store.documents import StateError
from npu_cluster.store.ledger.shelf import Shelf
from npu_operator.ledger.observer import Observer

log = logging.getLogger(__name__)

NOTE_SECONDS = 1.0
# A standby asks this often how far the leader has got, and allows this long for its watch to lag.
FORGET_SECONDS = 60.0
# Some five days at 10,000 jobs a day. Recovery needs the operator's memory more.
MOST_UNSAVED = 250_000


async def observe(
    api: Api, cache: ClusterCache, observer: Observer, leading: Callable[[], bool]
) -> None:
    shelf, asked = Shelf(api, cache.settings.namespace), cache.clock.now()
    while True:
        await cache.until_ready()
        observer.note_cache_is_current(now := cache.clock.now())
        try:
            if not leading():
                observer.take_notes()
                if observer.backlog > MOST_UNSAVED:
                    log.warning("no leader writes the ledger, and what this standby saw is dropped")
                    observer.forget(now)
                elif observer.backlog and now > asked + FORGET_SECONDS:
                    asked = now
                    async with asyncio.timeout(NOTE_SECONDS * 3):
                        observer.forget(await shelf.last_written() - FORGET_SECONDS)
        except (ApiError, StateError, TimeoutError) as error:
            log.warning("cannot read the ledger: %s", str(error) or "timed out")
        except Exception:  # a standby must still be able to take over
            log.exception("cannot note what has changed")
        await asyncio.sleep(NOTE_SECONDS)
