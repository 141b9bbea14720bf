"""Keeps each namespace's extract in step with the stored ledger."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from npu_cluster.store.documents import StateError
from npu_cluster.store.ledger import wire
from npu_cluster.store.ledger.wire import Head
from npu_core.ledger.entries import Entry, Ledger, latest
from npu_core.ledger.extracts import Extracts

log = logging.getLogger(__name__)


class Extractor:
    """The writer tells it what is stored. The work is done in `run`, and holds no write up."""

    def __init__(self, created: Callable[[str], float]) -> None:
        """`created` takes a namespace."""
        self._created = created
        self.changed: set[str] = set()  # namespaces, for the reader to clear; "" means all
        self._extracts: Extracts | None = None
        self._head = Head(since=0, detailed_since=0, at=0)
        self._claimed: tuple[Head, Mapping[str, bytes], Sequence[Entry]] | None = None
        self._saved: list[Entry] = []
        self._wakeup = asyncio.Event()

    @property
    def is_loaded(self) -> bool:
        return self._extracts is not None

    @property
    def namespaces(self) -> Iterable[str]:
        return self._extracts.by_namespace if self._extracts else ()

    def ledger_of(self, namespace: str) -> Ledger | None:
        if not self._extracts:
            return None
        return self._extracts.of(namespace).ledger()._replace(gaps=self._head.gaps)

    def note_claim(self, head: Head, final: Mapping[str, bytes], live: Sequence[Entry]) -> None:
        self._claimed, self._saved = (head, final, live), []
        self._wakeup.set()

    def note_save(self, head: Head, entries: Sequence[Entry]) -> None:
        self.changed |= {""} if head.gaps != self._head.gaps else set()
        self._head = head
        self._saved += entries
        self._wakeup.set()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            self._wakeup.clear()
            try:
                await self._work()
            except Exception:  # fault recovery must outlive a fault here
                log.exception("cannot divide the ledger by namespace")
                self._extracts = None
                self.changed.add("")

    async def _work(self) -> None:
        while claimed := self._claimed:
            self._claimed = None
            self._extracts = await asyncio.to_thread(_load, *claimed, self._created)
            self.changed.add("")
        saved, self._saved = self._saved, []
        if self._extracts:
            self.changed |= self._extracts.add(latest(saved))
            self.changed |= self._extracts.expire(self._head.since)


def _load(
    head: Head, final: Mapping[str, bytes], live: Sequence[Entry], created: Callable[[str], float]
) -> Extracts:
    def pages() -> Iterator[Sequence[Entry]]:
        for name, packed in final.items():
            with suppress(StateError):  # an administrator's report names a damaged page
                yield wire.unpack(name, packed)
        yield live

    extracts = Extracts(head.since, head.detailed_since, created)
    extracts.load(pages)
    return extracts
