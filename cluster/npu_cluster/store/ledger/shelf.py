"""Reads and writes the ledger's ConfigMaps.

A change creates its new pages, then swaps the head, then deletes the pages that the head no
longer names. The swap is the only step that counts, so a crash leaves the old ledger or the new.
"""

import asyncio
import logging
import uuid
from collections.abc import Callable, Container, Iterable, Sequence

from npu_cluster.kube.api import CONFIG_MAPS, Api, ApiError
from npu_cluster.kube.parallel import each
from npu_cluster.settings.ledger import LedgerLimits
from npu_cluster.store.documents import StateError
from npu_cluster.store.ledger import layout, wire
from npu_cluster.store.ledger.layout import Change
from npu_cluster.store.ledger.wire import Head, Page
from npu_core.ledger.entries import Entry, Gap, Key, Ledger, latest

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 300.0
READ_ATTEMPTS = 3
PARALLEL_READS = 8


class Superseded(Exception):
    """Another writer has the ledger now, or somebody deleted it."""


class Shelf:
    """For reading. It remembers the pages that it has unpacked, since they never change."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._unpacked: dict[str, list[Entry]] = {}
        self.problems: list[str] = []  # with the last read

    async def read(self, since: float, now: float) -> Ledger | None:
        """At least what touches the time from `since`. None if no operator has begun a ledger."""
        for _ in range(READ_ATTEMPTS):
            if not (item := await self._api.get(CONFIG_MAPS, self._namespace, wire.HEAD_NAME)):
                return None
            head, tail = wire.read_head(item)
            final = (page for page in (*head.summaries, *head.archive) if page.last >= since)
            pages = [*final, *head.checkpoint, *head.journal]
            packed = await self._fetch(p for p in pages if p.name not in self._unpacked)
            if all(packed.values()):
                break  # else the writer may have replaced a page meanwhile
        entries = await asyncio.to_thread(self._merge, pages, packed, tail)
        # With no operator, nobody knows whether what was running still is.
        until = max(now, head.at) if now - head.at < 2 * HEARTBEAT_SECONDS else head.at
        return Ledger(entries, head.since, head.detailed_since, until, head.gaps)

    async def last_written(self) -> float:
        item = await self._api.get(CONFIG_MAPS, self._namespace, wire.HEAD_NAME)
        return wire.read_head(item)[0].at if item else 0.0

    def _merge(self, pages: list[Page], packed: dict[str, bytes], tail: list[Entry]) -> list[Entry]:
        known, self._unpacked, self.problems = self._unpacked, {}, []
        for name in (page.name for page in pages):
            try:
                if name not in known and not packed[name]:
                    raise StateError(f"ConfigMap {name} is gone, and what it held is left out")
                self._unpacked[name] = known.get(name) or wire.unpack(name, packed[name])
            except StateError as error:
                self.problems.append(str(error))
        return latest(entry for entries in (*self._unpacked.values(), tail) for entry in entries)

    async def _fetch(self, pages: Iterable[Page]) -> dict[str, bytes]:
        """In the order given. A page that is gone is empty."""
        found = {page.name: b"" for page in pages}

        async def fetch(name: str) -> None:
            item = await self._api.get(CONFIG_MAPS, self._namespace, name)
            found[name] = wire.packed_in(item or {})

        for error in (await each(list(found), fetch, at_once=PARALLEL_READS)).values():
            raise error
        return found


class WritableShelf(Shelf):
    """Call `claim` first. After an ApiError, the same call may simply be made again."""

    def __init__(self, api: Api, namespace: str, limits: LedgerLimits) -> None:
        super().__init__(api, namespace)
        self.limits, self._writer = limits, uuid.uuid4().hex[:10]
        self.head = Head(since=0, detailed_since=0, at=0)
        self._tail: Sequence[Entry] = ()
        self._version = ""  # the head's; empty after a write whose fate is not known
        self._littered = True  # there may be pages that the head does not name

    async def claim(self, now: float) -> list[Entry]:
        """Shut out earlier writers, and return the entries that may still change."""
        item = await self._api.get(CONFIG_MAPS, self._namespace, wire.HEAD_NAME)
        blank = Head(since=now, detailed_since=now, at=now)
        head, tail = wire.read_head(item) if item else (blank, [])
        self._version, self._littered = item["metadata"]["resourceVersion"] if item else "", True
        await self._commit(Change(head.model_copy(update={"writer": self._writer}), tail))
        read = await self._readable((*head.checkpoint, *head.journal))
        pages = await asyncio.to_thread(lambda: [wire.unpack(*page) for page in read.items()])
        return latest(entry for entries in (*pages, tail) for entry in entries)

    async def final_pages(self) -> dict[str, bytes]:
        """The summaries and the archive, by name."""
        return await self._readable((*self.head.summaries, *self.head.archive))

    async def append(self, entries: Sequence[Entry], now: float, gaps: Sequence[Gap] = ()) -> None:
        await self._find_head()
        head = layout.with_gaps(self.head, gaps) if gaps else self.head
        change = await asyncio.to_thread(layout.appended, head, self._tail, entries, now)
        await self._commit(change)

    async def tidy(self, live: Callable[[], Container[Key]]) -> None:
        """Keep within the limits. `live` gives the keys of the entries that may still change."""
        await self._find_head()
        days, max_bytes = self.limits.days, self.limits.max_bytes
        if layout.needs_checkpoint(self.head, max_bytes):
            read = await self._readable((*self.head.checkpoint, *self.head.journal))
            await self._change(layout.checkpointed, read, live())
        await self._drop(layout.expired(self.head, days))
        if until := layout.horizon(self.head, max_bytes):
            read = await self._readable(layout.sources(self.head, until))
            await self._change(layout.summarised, read, until)
        await self._drop(layout.trimmed(self.head, max_bytes))
        if self._littered:
            await self._sweep()

    async def _change(self, change: Callable[..., Change], *arguments: object) -> None:
        await self._commit(await asyncio.to_thread(change, self.head, self._tail, *arguments))

    async def _drop(self, head: Head) -> None:
        if head.pages != self.head.pages:
            await self._commit(Change(head, self._tail))

    async def _readable(self, pages: Sequence[Page]) -> dict[str, bytes]:
        """One bad page must not stop the ledger for good."""
        packed = await self._fetch(pages)
        for page in pages:
            if len(packed[page.name]) != page.size:
                log.warning("ConfigMap %s is gone or damaged; the ledger goes on", page.name)
                del packed[page.name]
        return packed

    async def _find_head(self) -> None:
        if not self._version:
            item = await self._api.get(CONFIG_MAPS, self._namespace, wire.HEAD_NAME)
            if not item or (stored := wire.read_head(item))[0].writer != self._writer:
                raise Superseded
            (self.head, self._tail), self._version = stored, item["metadata"]["resourceVersion"]

    async def _commit(self, change: Change) -> None:
        littered, self._littered = self._littered, True
        for name, packed in change.pages.items():
            await self._api.create(CONFIG_MAPS, self._namespace, wire.config_map(name, packed))
        body = wire.config_map(wire.HEAD_NAME, wire.pack(change.tail), change.head)
        version, self._version = self._version, ""
        body["metadata"]["resourceVersion"] = version
        write = self._api.replace if version else self._api.create
        stored = await write(CONFIG_MAPS, self._namespace, body)
        dropped = set(self.head.pages) - set(change.head.pages)
        self.head, self._tail = change.head, change.tail
        self._version = stored["metadata"]["resourceVersion"]
        for page in dropped:
            await self._delete(page.name)
        self._littered = littered

    async def _sweep(self) -> None:
        """Delete the pages that a crash left behind.

        The head is written between listing and deleting. That proves that no other writer had
        taken over, so none of the listed pages can be one that it is about to use.
        """
        named = ",".join(["head", *(page.id for page in self.head.pages)])
        selector = f"{wire.LABEL},{wire.LABEL} notin ({named})"
        if strays := await self._api.list(CONFIG_MAPS, self._namespace, labelSelector=selector):
            await self._commit(Change(self.head, self._tail))
        for stray in strays:
            await self._delete(stray["metadata"]["name"])
        self._littered = False

    async def _delete(self, name: str) -> None:
        try:
            await self._api.request("DELETE", CONFIG_MAPS.path(self._namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
