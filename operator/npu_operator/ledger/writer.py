"""Writes the book to the ledger in batches, for one term as leader."""

import asyncio
import logging
import time
from collections.abc import Container, Mapping
from contextlib import suppress

from prometheus_client import Gauge

from npu_cluster.kube.api import ApiError
from npu_cluster.store.documents import StateError
from npu_cluster.store.ledger import wire
from npu_cluster.store.ledger.layout import size_of
from npu_cluster.store.ledger.shelf import HEARTBEAT_SECONDS, Superseded, WritableShelf
from npu_core.ledger.accounts import add_up
from npu_core.ledger.book import Book
from npu_core.ledger.entries import Key, Ledger
from npu_operator.context import Context
from npu_operator.ledger.counters import Counters
from npu_operator.ledger.extracting import Extractor
from npu_operator.ledger.metering import Metering
from npu_operator.ledger.observer import Observer
from npu_operator.ledger.standby import MOST_UNSAVED
from npu_operator.ledger.waiting import update_submissions
from npu_operator.rounds import in_rounds

log = logging.getLogger(__name__)

BATCH_SECONDS = 1.0
RETRY_SECONDS = 2.0
# A leader that keeps the ledger has written it within this time.
SILENCE_SECONDS = HEARTBEAT_SECONDS + 30
# Counting reads the whole book and every pod, so on a large cluster it happens less often.
COUNTING_PAUSE_FACTOR = 500


class LedgerWriter:
    def __init__(
        self,
        context: Context,
        observer: Observer,
        extractor: Extractor,
        metering: Metering,
        predecessor_heard: float,
    ) -> None:
        """`predecessor_heard` is when the last leader last renewed its Lease."""
        settings, registry = context.cache.settings, context.registry
        self._cache = context.cache
        self._observer, self._extractor, self._metering = observer, extractor, metering
        self._predecessor_heard = predecessor_heard
        self._shelf = WritableShelf(context.api, settings.namespace, settings.ledger)
        self._counters = Counters(registry)
        self._book: Book | None = None
        self._last_seen = 0.0  # until when an earlier leader kept the ledger
        self._complaint = ""
        self._next_write = self._next_count = 0.0
        self._counted = self._cache.clock.now()
        Gauge("npusched_ledger_bytes", "The size of the ledger", registry=registry).set_function(
            lambda: size_of(self._shelf.head.pages)
        )
        Gauge(
            "npusched_ledger_failing", "1 while the ledger cannot be written", registry=registry
        ).set_function(lambda: bool(self._complaint))

    async def run(self) -> None:
        self._observer.wakeup.set()
        try:
            await in_rounds(self._cache, self._round, self._observer.wakeup, BATCH_SECONDS)
        finally:
            # The next leader then knows until when the ledger is right.
            with suppress(ApiError, StateError, Superseded, TimeoutError):
                if self._book and not self._cache.not_ready_reason():
                    self._observer.update(self._book, now := self._cache.clock.now())
                    self._book.add(self._metering.entries(now, last=True))
                    await asyncio.wait_for(self._save(self._book, now), BATCH_SECONDS)

    async def _round(self) -> None:
        self._observer.note_cache_is_current(now := self._cache.clock.now())
        if self._book:
            self._observer.update(self._book, now)
            self._book.add(self._metering.entries(now))
            self._count(self._book, now)
        else:
            self._observer.take_notes()
        if now < self._next_write:
            return
        try:
            await self._write(now)
        except Superseded:
            log.info("the ledger was deleted or has another writer; reading it again")
            self._book = None
        except (ApiError, StateError) as error:
            if str(error) != self._complaint:
                log.warning("cannot write the ledger, retrying: %s", error)
            self._complaint, self._next_write = str(error), self._cache.clock.now() + RETRY_SECONDS
            if (
                len(self._book.unsaved if self._book else ()) + self._observer.backlog
                > MOST_UNSAVED
            ):
                log.warning("too much waits to be written to the ledger, and is dropped")
                self._book = None
                self._observer.forget(now)

    async def _take_over(self) -> Book:
        """Read the book, and tell it what has happened since it was last written."""
        live = await self._shelf.claim(self._cache.clock.now())
        book, final, head = Book(live), await self._shelf.final_pages(), self._shelf.head
        recently = max(head.at - SILENCE_SECONDS, head.detailed_since)
        pages = {p.name: final.get(p.name, b"") for p in head.archive if p.last >= recently}
        archived = await asyncio.to_thread(_keys_in, pages)
        # A quiet leader seldom writes, so its Lease tells better when it stopped. One that
        # renewed the Lease long after the last write was not keeping the ledger.
        heard = self._predecessor_heard
        last_seen = heard if head.at < heard < head.at + SILENCE_SECONDS else head.at
        gaps, now = self._observer.gaps(last_seen), self._cache.clock.now()
        self._last_seen = last_seen
        stays = self._observer.sightings(book, head.since, recently)
        stays = [stay for stay in stays if stay.span.key not in archived]
        book.catch_up(stays, last_seen, gaps[-1][1] if gaps else now)
        self._observer.catch_up(book, head.at, now)
        self._extractor.note_claim(head, final, live)
        return book

    async def _write(self, now: float) -> None:
        due = not self._book or now >= self._shelf.head.at + HEARTBEAT_SECONDS
        if not self._book:
            self._book, now = await self._take_over(), self._cache.clock.now()
        book = self._book
        if due or book.unsaved or self._observer.gaps(self._last_seen) or self._complaint:
            self._next_write = now + BATCH_SECONDS
            await self._save(book, now)
            self._shelf.limits = self._cache.settings.ledger
            await self._shelf.tidy(lambda: self._retire(book, now))
            self._complaint = ""

    def _retire(self, book: Book, now: float) -> Container[Key]:
        self._next_count = 0.0  # count what is about to be forgotten
        self._count(book, now)
        return self._observer.retire(book)

    async def _save(self, book: Book, now: float) -> None:
        entries, gaps = list(book.unsaved.values()), self._observer.gaps(self._last_seen)
        await self._shelf.append(entries, now, gaps)
        book.unsaved.clear()
        self._observer.forget(now)
        self._extractor.note_save(self._shelf.head, entries)

    def _count(self, book: Book, now: float) -> None:
        self._counters.count_events(book.begun)
        book.begun.clear()
        if now < self._next_count:
            return
        began, since = time.process_time(), self._counted
        self._observer.update_loans(book, now)
        update_submissions(self._cache, book, now)
        recent = [entry for entry in book.entries.values() if not 0 < entry.end < since]
        sums = add_up(Ledger(recent, since, since, now), since, now, ("queue", "namespace"))
        self._counters.count_time(sums)
        pause = max(BATCH_SECONDS, COUNTING_PAUSE_FACTOR * (time.process_time() - began))
        self._counted, self._next_count = now, now + pause


def _keys_in(pages: Mapping[str, bytes]) -> set[Key]:
    keys: set[Key] = set()
    for name, packed in pages.items():
        with suppress(StateError):  # one bad page must not stop the ledger
            keys.update(entry.key for entry in wire.unpack(name, packed))
    return keys
