"""Which entries go on which page. Each function returns one change, and touches nothing.

New entries ride in the head until they fill a small page of the journal. When the journal has
grown, a checkpoint moves what is final to the archive. When all of it outgrows its limit, the
oldest of the archive is summarised. So a write is small, however long the ledger is.
"""

import math
import uuid
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from npu_cluster.store.ledger.wire import Head, Page, pack, unpack
from npu_core.ledger.accounts import DAY, summarise
from npu_core.ledger.entries import Entry, Gap, Key, Ledger, latest

TAIL_BYTES = 4 * 1024
PAGE_BYTES = 512 * 1024  # half of what a ConfigMap holds
JOURNAL_PAGES = 64
MOST_GAPS = 200
# Summarising frees this much more than it must, so that it is seldom needed.
SLACK = 1 / 16

Packed = Mapping[str, bytes]  # by page name


@dataclass(frozen=True)
class Change:
    head: Head
    tail: Sequence[Entry] = ()
    pages: Packed = field(default_factory=dict)  # to create before the head names them


def size_of(pages: Sequence[Page]) -> int:
    return sum(page.size for page in pages)


def appended(head: Head, tail: Sequence[Entry], entries: Sequence[Entry], now: float) -> Change:
    head, tail = head.model_copy(update={"at": now}), latest([*tail, *entries])
    if len(pack(tail)) <= TAIL_BYTES:
        return Change(head, tail)
    packed: dict[str, bytes] = {}
    journal = (*head.journal, *_paged(tail, packed))
    return Change(head.model_copy(update={"journal": journal}), (), packed)


def with_gaps(head: Head, new: Sequence[Gap]) -> Head:
    """Gaps that overlap are joined. So are the closest, if there are too many."""
    gaps: list[Gap] = []
    for start, end in sorted(gap for gap in (*head.gaps, *new) if gap[1] > head.since):
        if gaps and start <= gaps[-1][1]:
            start, end = gaps[-1][0], max(gaps.pop()[1], end)
        gaps.append((start, end))
    while len(gaps) > MOST_GAPS:
        at = min(range(len(gaps) - 1), key=lambda at: gaps[at + 1][0] - gaps[at][1])
        gaps[at : at + 2] = [(gaps[at][0], gaps[at + 1][1])]
    return head.model_copy(update={"gaps": tuple(gaps)})


def needs_checkpoint(head: Head, max_bytes: int) -> bool:
    return len(head.journal) >= JOURNAL_PAGES or size_of(head.journal) > max_bytes / 8


def checkpointed(head: Head, tail: Sequence[Entry], read: Packed, live: Container[Key]) -> Change:
    """`read` has the checkpoint and the journal. Entries outside `live` will not change again."""
    entries = latest([*_entries(read), *tail])
    packed: dict[str, bytes] = {}
    update = {
        "archive": (*head.archive, *_paged([e for e in entries if e.key not in live], packed)),
        "checkpoint": tuple(_paged([e for e in entries if e.key in live], packed)),
        "journal": (),
    }
    return Change(head.model_copy(update=update), (), packed)


def expired(head: Head, days: float) -> Head:
    """Without the pages that are wholly past their time."""
    since = max(head.since, head.at - days * DAY)
    return _starting(head, since) if since > head.since else head


def horizon(head: Head, max_bytes: int) -> float:
    """Until when to summarise in order to fit again; 0 if it fits, or nothing would help."""
    if (excess := size_of(head.pages) - _room(max_bytes)) <= 0:
        return 0.0
    until = 0.0
    for page in sorted(head.archive, key=lambda page: page.last):
        if excess + SLACK * max_bytes <= 0:
            break
        until, excess = page.last, excess - page.size
    return until and max(min(until, head.at), head.detailed_since)


def sources(head: Head, until: float) -> list[Page]:
    """The pages that `summarised` needs."""
    archive = (page for page in head.archive if page.first < until)
    return [*archive, *head.checkpoint, *head.journal]


def summarised(head: Head, tail: Sequence[Entry], read: Packed, until: float) -> Change:
    entries = latest(entry for entry in (*_entries(read, until), *tail) if entry.start < until)
    totals = list(summarise(Ledger(entries, head.since, head.detailed_since, head.at), until))
    packed: dict[str, bytes] = {}
    update = {
        "summaries": (*head.summaries, *_paged(totals, packed)),
        "archive": tuple(page for page in head.archive if page.last > until),
        "detailed_since": until,
    }
    return Change(head.model_copy(update=update), tail, packed)


def trimmed(head: Head, max_bytes: int) -> Head:
    """The last resort, when summaries take most of the room: the ledger starts later."""
    while head.summaries and (
        size_of(head.summaries) > max_bytes / 2
        or (not head.archive and size_of(head.pages) > _room(max_bytes))
    ):
        head = _starting(head, min(page.last for page in head.summaries))
    return head


def _room(max_bytes: int) -> float:
    """The rest is for the head, and for the pages that a change makes before it drops others."""
    return max_bytes * (1 - SLACK)


def _starting(head: Head, since: float) -> Head:
    update = {
        "since": since,
        "detailed_since": max(since, head.detailed_since),
        "summaries": tuple(page for page in head.summaries if page.last > since),
        "archive": tuple(page for page in head.archive if page.last > since),
    }
    return head.model_copy(update=update)


def _entries(read: Packed, before: float = float("inf")) -> Iterator[Entry]:
    for name, packed in read.items():
        yield from (entry for entry in unpack(name, packed) if entry.start < before)


def _paged(entries: Sequence[Entry], packed: dict[str, bytes]) -> Iterator[Page]:
    if not entries:
        return
    # A gang's entries repeat its id, which costs nothing when they stand together.
    entries = sorted(entries, key=lambda entry: getattr(entry, "gang", ""))
    data = pack(entries)
    if len(data) > PAGE_BYTES and len(entries) > 1:
        yield from _paged(entries[: len(entries) // 2], packed)
        yield from _paged(entries[len(entries) // 2 :], packed)
        return
    first, last = int(min(e.start for e in entries)), math.ceil(max(e.end for e in entries))
    page = Page(id=uuid.uuid4().hex[:10], size=len(data), first=first, last=last)
    packed[page.name] = data
    yield page
