"""Sums the ledger over a period. Reports, metrics and summaries all come from here."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field
from typing import NamedTuple

from npu_core.ledger.entries import (
    NO_NODE,
    WHOLE_NODE,
    Entry,
    Failures,
    Interruption,
    Ledger,
    Run,
    Span,
    Total,
    Usage,
    Use,
    namespace_of,
)

DAY = 86400


class Account(NamedTuple):
    """Whose chips, and where. A field is empty if the sums are not divided by it."""

    queue: str = ""
    namespace: str = ""
    hardware: str = ""
    job: str = ""
    node: str = ""
    user: str = ""


@dataclass(slots=True)
class Amounts:
    """Most are chip-seconds. `used`, `lost`, `idle` and `free` add up to `capacity`."""

    capacity: float = 0.0
    used: float = 0.0
    borrowed: float = 0.0  # a part of `used`
    lost: float = 0.0
    idle: float = 0.0
    allocated: float = 0.0  # to pods: all of `used`, and a part of `lost`
    starts: float = 0.0  # of gangs that had not run before
    waited: float = 0.0
    interruptions: float = 0.0
    interrupted: float = 0.0  # chip-seconds that their gangs went without
    longest_wait: float = 0.0
    booked: float = 0.0  # a part of `idle`
    measured: float = 0.0  # these three as in `utilisation.Measure`
    busy: float = 0.0
    unused: float = 0.0

    @property
    def free(self) -> float:
        return max(self.capacity - self.used - self.lost - self.idle, 0.0)

    def add(self, other: "Amounts", share: float = 1.0) -> None:
        longest = max(self.longest_wait, other.longest_wait)
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + share * getattr(other, name))
        self.longest_wait = longest


@dataclass(slots=True)
class Sums:
    accounts: dict[Account, Amounts] = field(default_factory=lambda: defaultdict(Amounts))
    waits: dict[Account, list[float]] = field(default_factory=lambda: defaultdict(list))

    def total(self) -> Amounts:
        total = Amounts()
        for amounts in self.accounts.values():
            total.add(amounts)
        return total

    def regrouped(self, into: Callable[[Account], Account]) -> "Sums":
        sums = Sums()
        for account, amounts in self.accounts.items():
            sums.accounts[into(account)].add(amounts)
        for account, waits in self.waits.items():
            sums.waits[into(account)] += waits
        return sums


_PART = {
    Use.CAPACITY: "capacity",
    Use.BOUND: "used",
    Use.RECOVERY: "lost",
    Use.BROKEN: "lost",
    Use.RESERVED: "idle",
    Use.BOOKED: "idle",
    Use.CLOSED: "idle",
    Use.BORROWED: "borrowed",
}


def add_up(ledger: Ledger, since: float, until: float, by: Sequence[str]) -> Sums:
    """`by` names fields of `Account`. Booked chips have only a queue, and nobody's have none."""
    by_queue, by_namespace, by_kind, by_gang, by_node, by_user = (f in by for f in Account._fields)

    def account(entry: Span | Run | Usage | Interruption | Total, node: str) -> Account:
        gang = "" if isinstance(entry, Total) else entry.gang
        namespace = entry.namespace if isinstance(entry, Total) else namespace_of(gang)
        return Account(
            entry.queue if by_queue or by_gang else "",
            namespace if by_namespace or by_gang else "",
            entry.hardware if by_kind or by_node else "",
            gang if by_gang else "",
            node if by_node else "",
            (entry.user or namespace) if by_user or by_gang else "",
        )

    sums = Sums()
    detailed = max(since, ledger.detailed_since)
    _add_spans(sums, _pieces(ledger.entries, detailed, until), account)
    only_nodes = by_node and not (by_queue or by_namespace or by_gang or by_user)
    for entry in ledger.entries:
        if isinstance(entry, Run) and not entry.number and detailed <= entry.start < until:
            where, wait = account(entry, ""), waited(entry)
            sums.accounts[where].add(Amounts(starts=1, waited=wait, longest_wait=wait))
            sums.waits[where].append(wait)
        elif isinstance(entry, Interruption) and (entry.restarted or entry.fault):
            seconds = _overlap(entry.start, entry.end or until, detailed, until)
            if (begins := detailed <= entry.start < until) or seconds:
                node = next(iter(entry.nodes), "")
                amounts = sums.accounts[account(entry, node)]
                amounts.interruptions += begins
                amounts.interrupted += seconds * entry.chips
        elif isinstance(entry, Usage) and (share := _share(entry, detailed, until)):
            read = Amounts(measured=entry.measured, busy=entry.busy, unused=entry.unused)
            sums.accounts[account(entry, "")].add(read, share)
        elif isinstance(entry, Total) and bool(entry.node) == only_nodes:
            where = account(entry, "" if entry.node == NO_NODE else entry.node)
            if share := _share(entry, since, until):
                sums.accounts[where].add(Amounts(*entry.amounts), share)
    return sums


def waited(run: Run) -> float:
    return max(run.start - run.submitted, 0.0)


def over_time(
    ledger: Ledger, since: float, until: float, first: float, width: float
) -> list[Amounts]:
    """The cluster's chip-seconds in the period, in steps of `width` that begin at `first`."""
    series = [Amounts() for _ in range(math.ceil((until - first) / width))]

    def spread(part: str, start: float, end: float, chips: float) -> None:
        for step in range(int((start - first) / width), math.ceil((end - first) / width)):
            seconds = _overlap(start, end, first + step * width, first + (step + 1) * width)
            setattr(series[step], part, getattr(series[step], part) + seconds * chips)

    for span, part, start, end in _pieces(ledger.entries, max(since, ledger.detailed_since), until):
        spread(part, start, end, span.chips)
    for total in ledger.entries:
        if isinstance(total, Total) and not total.node and _share(total, since, until):
            amounts, start, end = Amounts(*total.amounts), total.start, total.end
            for part in set(_PART.values()):
                chips = getattr(amounts, part) / (end - start)
                spread(part, max(start, since), min(end, until), chips)
    return series


def failures(ledger: Ledger, since: float, until: float) -> list[Failures]:
    """Each chip and node that was out of order in the period."""
    detailed = max(since, ledger.detailed_since)
    found: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for entry in ledger.entries:
        if isinstance(entry, Span) and entry.use is Use.FAULT:
            place = entry.node, entry.ids[0] if entry.ids else WHOLE_NODE
            times = float(detailed <= entry.start < until)
            seconds = _overlap(entry.start, entry.end or until, detailed, until)
        elif isinstance(entry, Failures):
            place, share = (entry.node, entry.chip), _share(entry, since, until)
            times, seconds = entry.times * share, entry.seconds * share
        else:
            continue
        if times or seconds:
            found[place][0] += times
            found[place][1] += seconds
    return [Failures(since, until, *place, t, round(s, 2)) for place, (t, s) in found.items()]


def summarise(ledger: Ledger, until: float) -> Iterator[Total | Failures]:
    """What stands for the detailed entries before `until`, for each day in UTC."""
    start = ledger.detailed_since
    while start < until:
        end = min((start // DAY + 1) * DAY, until)
        entries = [e for e in ledger.entries if e.start < end and not 0 < e.end < start]
        day = ledger._replace(entries=entries)
        for by in (("queue", "namespace", "hardware", "user"), ("node",)):
            for where, amounts in add_up(day, start, end, by).accounts.items():
                rounded = tuple(round(amount, 1) for amount in astuple(amounts))
                node = (where.node or NO_NODE) if "node" in by else ""
                whose = where.namespace, where.queue, where.hardware
                yield Total(start, end, node, *whose, rounded, where.user)
        yield from failures(day, start, end)
        start = end


_Piece = tuple[Span, str, float, float]


def _pieces(entries: Sequence[Entry], since: float, until: float) -> Iterator[_Piece]:
    """Each span within the period, with the part that it counts towards.

    A pod's chips are lost, not used, from when a fault is detected until its gang runs again.
    """
    outages: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for entry in entries:
        if isinstance(entry, Interruption) and entry.fault:
            outages[entry.gang].append((entry.start, entry.end or until))
    for span in entries:
        if not isinstance(span, Span) or span.use is Use.FAULT:
            continue
        start, end = max(span.start, since), min(span.end or until, until)
        if span.use is Use.BOUND and span.gang in outages:
            for began, ended in sorted(outages[span.gang]):
                began, ended = max(began, start), min(ended, end)
                if began < ended:
                    yield span, "used", start, began
                    yield span, "lost", began, ended
                    start = ended
        if start < end:
            yield span, _PART[span.use], start, end


def _add_spans(sums: Sums, pieces: Iterable[_Piece], account: Callable[..., Account]) -> None:
    """A queue borrows as a whole, so its loans are shared among its jobs by their use.

    A loan of one kind of hardware is shared among the jobs on that kind.
    """
    loans: dict[tuple[str, str], float] = defaultdict(float)  # by queue, and kind or ""
    uses: dict[str, dict[tuple[str, Account], float]] = defaultdict(lambda: defaultdict(float))
    for span, part, start, end in pieces:
        amount = (end - start) * span.chips
        if part == "borrowed":
            loans[span.queue, span.hardware] += amount
            continue
        where = account(span, span.node)
        amounts = sums.accounts[where]
        setattr(amounts, part, getattr(amounts, part) + amount)
        amounts.allocated += amount if span.use is Use.BOUND else 0.0
        amounts.booked += amount if span.use is Use.BOOKED else 0.0
        if part == "used":
            uses[span.queue][span.hardware, where] += amount
    for (queue, kind), loan in sorted(loans.items(), reverse=True):  # a queue's kinds come first
        own = {key: amount for key, amount in uses[queue].items() if kind in ("", key[0])}
        if used := sum(own.values()):
            for key, amount in own.items():
                sums.accounts[key[1]].borrowed += (lent := amount * min(loan / used, 1.0))
                uses[queue][key] -= lent


def _overlap(start: float, end: float, since: float, until: float) -> float:
    return max(min(end, until) - max(start, since), 0.0)


def _share(summary: Total | Failures | Usage, since: float, until: float) -> float:
    return _overlap(summary.start, summary.end, since, until) / (summary.end - summary.start)
