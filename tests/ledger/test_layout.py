"""The stored ledger says the same however it is paged, interrupted or summarised."""

import base64
import json
import random
import zlib
from dataclasses import astuple
from pathlib import Path

import pytest

from npu_cluster.store.documents import StateError
from npu_cluster.store.ledger import layout, wire
from npu_core.ledger import extracts
from npu_core.ledger.accounts import DAY, add_up, failures
from npu_core.ledger.book import Book
from npu_core.ledger.entries import Ledger, Use, latest
from npu_core.recovery.state import CARD_UNHEALTHY, Culprit, Record
from tests.ledger.entries import ledger_of, level, stay


class Stored:
    """Applies the layout's changes to a dict. The tests in e2e/ do it to an API server."""

    def __init__(self, max_bytes, days=90):
        self.max_bytes, self.days = max_bytes, days
        self.head, self.tail, self.pages = wire.Head(since=0, detailed_since=0, at=0), [], {}

    def apply(self, change):
        self.head, self.tail = wire.read_head(
            wire.config_map("", wire.pack(change.tail), change.head)
        )
        self.pages = {p.name: (self.pages | change.pages)[p.name] for p in self.head.pages}

    def read(self, pages):
        return {page.name: self.pages[page.name] for page in pages}

    def entries(self, pages):
        return [e for each in self.read(pages).items() for e in wire.unpack(*each)] + self.tail

    def save(self, book, now):
        self.apply(layout.appended(self.head, self.tail, list(book.unsaved.values()), now))

    def tidy(self, book, pods, gangs):
        if layout.needs_checkpoint(self.head, self.max_bytes):
            book.retire(pods, gangs)
            read = self.read((*self.head.checkpoint, *self.head.journal))
            self.apply(layout.checkpointed(self.head, self.tail, read, book.entries))
        self.head = layout.expired(self.head, self.days)
        if until := layout.horizon(self.head, self.max_bytes):
            read = self.read(layout.sources(self.head, until))
            self.apply(layout.summarised(self.head, self.tail, read, until))
        self.head = layout.trimmed(self.head, self.max_bytes)

    def ledger(self):
        entries = latest(self.entries(self.head.pages))
        return Ledger(entries, self.head.since, self.head.detailed_since, self.head.at)


def play(stored, seed, steps, gap):
    """Jobs and faults on four nodes, with crashes. Returns a book that was never disturbed."""
    dice, truth, book = random.Random(seed), Book(), Book()
    present, running = {}, {}
    for step in range(1, steps + 1):
        now, node = step * gap, f"n{dice.randrange(4)}"
        if node in running:
            changed = running.pop(node)
            changed = changed._replace(span=changed.span._replace(end=now))
        else:
            gang = f"team-{dice.randrange(3)}/{dice.getrandbits(128):x}"
            changed = running[node] = stay(gang[-12:], now, 0, gang, node, submitted=now - 7)
        present[changed.span.key] = changed
        fault = [level(Use.BROKEN, 1, node), level(Use.FAULT, 0, node, ids=(7,))] * (step % 5 == 0)
        record = Record(CARD_UNHEALTHY, now - 9, running=now - 2, outcome="running again")
        for each in (truth, book):
            each.record([changed])
            each.set_levels(node, [level(Use.CAPACITY, 8, node), *fault], now)
            if changed.span.end and step % 7 == 0:
                each.set_incidents(changed.span.gang, [record], now)
        stored.save(book, now)
        if dice.random() < 0.1:
            stored.save(book, now)  # the reply was lost
        book.unsaved.clear()
        # Finished pods linger for a while.
        present = {k: s for k, s in present.items() if not 0 < s.span.end < now - 10 * gap}
        stored.tidy(book, present, {each.span.gang for each in present.values()})
        if dice.random() < 0.05:
            book = Book(latest(stored.entries((*stored.head.checkpoint, *stored.head.journal))))
            book.catch_up(list(present.values()), now, now)
        assert layout.size_of(stored.head.pages) <= stored.max_bytes
    return ledger_of(truth, steps * gap)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(layout, "TAIL_BYTES", 500)
    monkeypatch.setattr(layout, "PAGE_BYTES", 1500)
    monkeypatch.setattr(layout, "JOURNAL_PAGES", 4)


def sums(ledger, by, since=0):
    accounts = add_up(ledger, since, ledger.until, by).accounts
    return {where: astuple(amounts) for where, amounts in accounts.items()}


@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_lost_or_counted_twice_through_crashes(seed):
    stored = Stored(max_bytes=10**6)
    truth = play(stored, seed, 300, gap=60)
    assert stored.head.archive and not stored.head.summaries
    assert set(stored.ledger().entries) == set(truth.entries)
    archived = [e.key for e in stored.entries(stored.head.archive)]
    assert len(archived) == len(set(archived))


@pytest.mark.parametrize("seed", range(3))
def test_past_its_limit_it_keeps_every_sum(seed):
    stored = Stored(max_bytes=15_000)
    truth, ledger = play(stored, seed, 600, gap=600), stored.ledger()
    assert ledger.since == 0 and ledger.detailed_since > DAY
    for by in (["queue"], ["namespace"], ["hardware"], ["node"]):
        found = sums(ledger, by)
        assert found == {where: pytest.approx(want) for where, want in sums(truth, by).items()}
    assert sorted(failures(ledger, 0, ledger.until)) == sorted(failures(truth, 0, ledger.until))


@pytest.mark.parametrize(("max_bytes", "days"), [(10**6, 5), (12_000, 900)])
def test_it_starts_later_once_it_is_too_old_or_even_summaries_do_not_fit(max_bytes, days):
    stored = Stored(max_bytes, days)
    truth, ledger = play(stored, 1, 600, gap=DAY // 8), stored.ledger()
    assert ledger.since > 0
    assert all(page.last > ledger.since for page in (*stored.head.archive, *stored.head.summaries))
    want = sums(truth, ["namespace"], ledger.since)
    assert sums(ledger, ["namespace"], ledger.since) == {k: pytest.approx(want[k]) for k in want}


@pytest.mark.parametrize("max_bytes", [10**6, 15_000])
@pytest.mark.parametrize("seed", range(2))
def test_a_namespaces_extract_is_small_and_keeps_its_sums(monkeypatch, seed, max_bytes):
    for name, most in (("MOST_ENDED", 20), ("MOST_OPEN", 4000 * seed), ("MOST_INCIDENTS", 3)):
        monkeypatch.setattr(extracts, name, most or 3)
    stored = Stored(max_bytes)
    truth, head = play(stored, seed, 600, gap=600), stored.head
    running = [stay(f"p{n}", truth.until - 99, gang=f"team-0/{n}").span for n in range(9)]
    truth = truth._replace(entries=[*truth.entries, *running])
    pages = [wire.unpack(*each) for each in stored.read((*head.summaries, *head.archive)).items()]
    pages.append(latest(stored.entries((*head.checkpoint, *head.journal))))
    divided = extracts.Extracts(head.since, head.detailed_since)
    divided.load(lambda: pages)
    assert divided.add(running) == divided.add(running) == {"team-0"}
    assert len(divided.by_namespace) == 3
    for namespace, extract in divided.by_namespace.items():
        ledger = extract.ledger()._replace(until=truth.until + 1)
        assert len(ledger.entries) < 55 and ledger.detailed_since > head.detailed_since
        [(where, found)] = sums(ledger, ["namespace"]).items()
        want = sums(truth._replace(until=ledger.until), ["namespace"])[where]
        assert (where.namespace, found) == (namespace, pytest.approx(want, abs=0.5))
    assert len(divided.expire(truth.until + DAY)) == 3
    ledger = divided.of("team-1").ledger()
    assert ledger.since == truth.until + DAY and not any(e.end for e in ledger.entries)


def test_gaps_are_joined_and_bounded_and_none_is_lost(monkeypatch):
    monkeypatch.setattr(layout, "MOST_GAPS", 3)
    head = wire.Head(since=5, detailed_since=5, at=99, gaps=((1, 2), (10, 20), (40, 50)))
    head = layout.with_gaps(head, [(15, 25), (52, 53), (70, 80)])
    stored, _ = wire.read_head(wire.config_map("", wire.pack([]), head))
    assert stored.gaps == ((10, 25), (40, 53), (70, 80))


def test_format_2_opens_and_is_written_the_same():
    text = Path(__file__).with_name("page_v2.json").read_text()
    entries = wire.unpack("page", zlib.compress(text.encode()))
    assert json.loads(zlib.decompress(wire.pack(entries))) == json.loads(text)
    _, run, waited, usage, interruption, total, _ = entries
    assert {run.user, usage.user, interruption.user, total.user} == {"ann"}
    assert (run.spares, waited.spares, waited.chips, usage.busy, usage.unused) == (1, 2, 64, 5, 10)
    amounts = add_up(Ledger([total], 0, DAY, DAY), 0, DAY, ()).total()
    assert (amounts.booked, amounts.measured, amounts.busy, amounts.unused) == (12, 13, 14, 15)


def test_format_1_opens_whole_and_can_be_written_again():
    text = Path(__file__).with_name("page_v1.json").read_text()
    entries = wire.unpack("page", zlib.compress(text.encode()))
    assert wire.unpack("page", wire.pack(entries)) == entries
    span, run, interruption, total, failed = entries
    assert (span.use, span.end, span.node, span.queue, span.ids) == ("bound", 20, "n0", "q", (0, 1))
    assert (run.submitted, run.time_limit, run.start, run.chips) == (1, 3600, 10, 2)
    assert (interruption.running, interruption.nodes) == (15, ["n0"])
    assert Culprit(*interruption.culprits[0]).detail == "Ascend910-1"
    assert (total.namespace, failed.chip) == ("team", 1)
    [(whose, amounts)] = add_up(Ledger([total], 0, DAY, DAY), 0, DAY, ["user"]).accounts.items()
    assert (whose.user, amounts.measured) == ("team", 0)
    assert (amounts.used, amounts.lost, amounts.idle, amounts.longest_wait) == (2, 4, 5, 11)


@pytest.mark.parametrize(
    "text",
    [
        '{"version": 3, "rows": []}',
        '{"version": 1, "rows": [["t"], ["u"]]}',
        '{"version": 1, "rows": [["s", 1]]}',
        "[]",
        '{"version": 1}',
        "",
    ],
)
def test_a_page_that_cannot_be_read_is_named(text):
    with pytest.raises(StateError, match="ConfigMap npusched-ledger-x"):
        wire.unpack("npusched-ledger-x", zlib.compress(text.encode()))


def test_a_head_of_format_1_opens():
    parts = {
        "pages.json.zlib": '{"summaries": [], "archive": [["0a", 900, 5, 70]], "journal": []}',
        "entries.json.zlib": '{"version": 1, "rows": []}',
    }
    fields = '{"version": 1, "writer": "w", "since": 1, "detailed_since": 2, "at": 80}'
    binary = {key: base64.b64encode(zlib.compress(text.encode())) for key, text in parts.items()}
    head, _ = wire.read_head({"data": {"head.json": fields}, "binaryData": binary})
    [page] = head.pages
    assert (head.detailed_since, page.name, page.size, page.last) == (
        2,
        "npusched-ledger-0a",
        900,
        70,
    )
