"""Each namespace's part of the ledger, in a size that fits its status.

An extract keeps its newest entries, and daily totals for the time before them. It holds starts
and no growing sums, so while its jobs merely run it changes only when their use is recorded.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import astuple

from npu_core.ledger.accounts import DAY, Amounts, add_up
from npu_core.ledger.entries import (
    NO_NODE,
    Entry,
    Interruption,
    Key,
    Ledger,
    Run,
    Span,
    Submission,
    Total,
    Usage,
    namespace_of,
)

MOST_ENDED = 2000  # beyond this many entries that have ended, the older half is summarised
MOST_OPEN = 4000  # beyond this many, running pods are merged
MOST_INCIDENTS = 200  # that are kept for `history` although they are summarised
MOST_TOTALS = 1000
CLOCK_ERROR = 2.0  # how many seconds ours may be behind the API server's

_Detail = Span | Run | Submission | Usage | Interruption


class Extract:
    def __init__(self, namespace: str, since: float, detailed_since: float) -> None:
        """The times are the ledger's."""
        self._namespace, self._began, self._since = namespace, since, since
        self._summarised = detailed_since  # the ledger's own totals stand for all before this
        self._detailed_since = detailed_since
        self._details: dict[Key, _Detail] = {}
        self._days: dict[tuple[float, str, str, str], Amounts] = defaultdict(Amounts)
        self.earliest = math.inf  # of the starts of all that it has taken in

    def __bool__(self) -> bool:
        return bool(self._details or self._days)

    def add(self, entries: Sequence[_Detail | Total]) -> None:
        """In any order, but a gang's interruptions must not come long apart from its pods."""
        details = []
        for entry in entries:
            self.earliest = min(self.earliest, entry.start)
            if isinstance(entry, Total):
                day, user = entry.start // DAY * DAY, entry.user or entry.namespace
                self._days[day, entry.queue, entry.hardware, user].add(Amounts(*entry.amounts))
            else:
                details.append(entry)
        new = [entry for entry in details if entry.key not in self._details]
        self._sum_up(new, self._summarised, self._detailed_since)
        self._details |= {entry.key: entry for entry in details}
        ends = sorted(e.end for e in self._details.values() if e.end >= self._detailed_since)
        horizon = ends[-MOST_ENDED // 2] + 0.01 if len(ends) > MOST_ENDED else 0.0
        self._summarise(max(horizon, self._detailed_since))

    def expire(self, since: float) -> None:
        self._since = max(self._since, since)
        for key in [key for key, entry in self._details.items() if 0 < entry.end < self._since]:
            del self._details[key]
        for day in [day for day in self._days if day[0] + DAY <= self._since]:
            del self._days[day]

    def ledger(self) -> Ledger:
        """Its `until` is 0: only the reader can tell until when the operator has kept it."""
        crowded = sum(not entry.end for entry in self._details.values()) > MOST_OPEN
        return (self._merged() if crowded else self)._ledger()

    def _ledger(self) -> Ledger:
        if len(self._days) > MOST_TOTALS:
            self.expire(sorted(self._days)[-MOST_TOTALS - 1][0] + DAY)
        totals = []
        for (day, queue, hardware, user), amounts in sorted(self._days.items()):
            start, end = max(day, self._began), min(day + DAY, self._detailed_since)
            rounded = tuple(round(amount, 1) for amount in astuple(amounts))
            for node in ("", NO_NODE) if start < end else ():
                whose = self._namespace, queue, hardware
                totals.append(Total(start, end, node, *whose, rounded, user))
        entries: list[Entry] = [*totals, *self._details.values()]
        return Ledger(entries, self._since, max(self._since, self._detailed_since), 0.0)

    def _merged(self) -> "Extract":
        """A copy that is summarised up to its last change, with one span for all alike pods."""
        copy = Extract(self._namespace, self._began, self._summarised)
        copy._since, copy._detailed_since = self._since, self._detailed_since
        copy._details, copy._days = dict(self._details), deepcopy(self._days)
        now = max(max(entry.start, entry.end) for entry in self._details.values()) + 0.01
        copy._summarise(max(now, self._detailed_since))
        left = copy._details.values()
        incidents = [entry for entry in left if isinstance(entry, Interruption)]
        stopped = {each.gang for each in incidents if not each.end}
        chips: dict[Span, float] = defaultdict(float)
        for span in (entry for entry in left if isinstance(entry, Span)):
            gang = span.gang if span.gang in stopped else f"{self._namespace}/(running jobs)"
            alike = Span(span.use, now, hardware=span.hardware, gang=gang, queue=span.queue)
            chips[alike._replace(user=span.user)] += span.chips
        spans = (span._replace(chips=round(sum_, 4)) for span, sum_ in chips.items())
        merged: list[_Detail] = [*incidents, *spans]
        copy._details = {(index,): entry for index, entry in enumerate(merged)}
        return copy

    def _summarise(self, until: float) -> None:
        details = list(self._details.values())
        self._sum_up(details, self._detailed_since, until)
        self._detailed_since = until
        incidents = sorted((e for e in details if isinstance(e, Interruption)), key=lambda e: e.end)
        kept = {each.key for each in incidents[-MOST_INCIDENTS:]}
        for entry in details:
            if 0 < entry.end < until and entry.key not in kept:
                del self._details[entry.key]

    def _sum_up(self, details: Sequence[_Detail], start: float, until: float) -> None:
        """Add to the daily totals what these entries come to in that time."""
        start = max(start, min((entry.start for entry in details), default=until))
        until = min(until, max((entry.end or until for entry in details), default=start) + 1)
        while start < until:
            day = start // DAY * DAY
            end, ledger = min(day + DAY, until), Ledger(list(details), start, start, until)
            sums = add_up(ledger, start, end, ("queue", "hardware", "user"))
            for where, amounts in sums.accounts.items():
                self._days[day, where.queue, where.hardware, where.user].add(amounts)
            start = end


class Extracts:
    def __init__(
        self, since: float, detailed_since: float, created: Callable[[str], float] = lambda _: 0.0
    ) -> None:
        """What began before a namespace was `created` is another's, which had the same name."""
        self._times, self._created = (since, detailed_since), created
        self._since = since
        self.by_namespace: dict[str, Extract] = {}

    def load(self, pages: Callable[[], Iterable[Sequence[Entry]]]) -> None:
        """Take in a whole ledger, in which each entry comes once, without holding it in memory.

        A fault turns its gang's used chips into lost ones, so those gangs are taken in together.
        """
        faulted = {e.gang for page in pages() for e in page if isinstance(e, Interruption)}
        together: list[Entry] = []
        for page in pages():
            together += (entry for entry in page if getattr(entry, "gang", "") in faulted)
            self.add(entry for entry in page if getattr(entry, "gang", "") not in faulted)
        self.add(together)

    def add(self, entries: Iterable[Entry]) -> set[str]:
        """Returns the namespaces that they belong to. Those that are nobody's are left out."""
        owned: dict[str, list[_Detail | Total]] = defaultdict(list)
        for entry in entries:
            if isinstance(entry, Total):
                owned[entry.namespace].append(entry)
            elif isinstance(entry, _Detail) and "/" in entry.gang:
                owned[namespace_of(entry.gang)].append(entry)
        owned.pop("", None)
        for namespace, own in owned.items():
            self.by_namespace[namespace] = extract = self.of(namespace)
            earliest = self._created(namespace) - CLOCK_ERROR
            extract.add([entry for entry in own if entry.start >= earliest])
        return set(owned)

    def of(self, namespace: str) -> Extract:
        extract = self.by_namespace.get(namespace)
        if extract is None or extract.earliest < self._created(namespace) - CLOCK_ERROR:
            self.by_namespace.pop(namespace, None)
            extract = Extract(namespace, *self._times)
            extract.expire(self._since)
        return extract

    def expire(self, since: float) -> set[str]:
        """Follow the ledger's start. Returns the namespaces that have changed."""
        changed = set(self.by_namespace) if since > self._since else set()
        self._since = max(self._since, since)
        for namespace in changed:
            self.by_namespace[namespace].expire(since)
            if not self.by_namespace[namespace]:
                del self.by_namespace[namespace]
        return changed
