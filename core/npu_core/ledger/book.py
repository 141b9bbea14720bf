"""The entries that may still change, and the rules by which events change them."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from npu_core.ledger.entries import (
    OUTCOMES,
    Entry,
    Interruption,
    Key,
    Run,
    Span,
    Submission,
    Usage,
    Use,
)
from npu_core.recovery.state import FAULTS, Record


class Stay(NamedTuple):
    """A pod that has chips or had them, as the cluster shows it."""

    span: Span  # with an end, if the pod has one
    run: Run  # what to record of its gang, should this pod begin a run
    outcome: str = ""
    leaving: float = 0.0  # since when it is being deleted
    orphaned: bool = False  # its job is already deleted, so `run` has only what the pod tells


class Book:
    """Telling it the same thing twice changes nothing."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: dict[Key, Entry] = {}
        self.unsaved: dict[Key, Entry] = {}
        self.begun: list[Run | Interruption] = []  # for the caller to count and clear
        self._pods: dict[str, dict[Key, Span]] = defaultdict(dict)  # open spans, by gang
        self._staying: dict[str, set[Key]] = defaultdict(set)  # those not being deleted
        self._chips: dict[str, float] = defaultdict(float)  # the sum of those
        self._levels: dict[str, dict[Span, Span]] = defaultdict(dict)  # open spans, by node
        self._runs: dict[str, Run] = {}  # each gang's last
        self._unfolding: dict[str, Interruption] = {}
        self._waiting: dict[str, Submission] = {}  # those that have not ended, by gang
        for entry in sorted(entries, key=lambda entry: entry.start):
            self._put(entry)
        self.unsaved.clear()
        self.begun.clear()

    @property
    def nodes(self) -> list[str]:
        return list(self._levels)

    @property
    def interrupted(self) -> list[str]:
        return list(self._unfolding)

    def knows(self, gang: str, submitted: float) -> bool:
        """Whether the gang that was submitted then has run, or is recorded as waiting."""
        run = self._runs.get(gang)
        return gang in self._waiting or bool(run and (not run.end or submitted <= run.start))

    def add(self, entries: Iterable[Submission | Usage]) -> None:
        for entry in entries:
            self._put(entry)

    def end_submissions(self, waiting: Container[str], now: float) -> None:
        """End those of the gangs that are not `waiting` any more."""
        for entry in [each for gang, each in self._waiting.items() if gang not in waiting]:
            self._put(entry._replace(end=max(round(now, 2), entry.start)))

    def record(self, stays: Iterable[Stay]) -> None:
        """Take in pods' starts and ends in the order of their times, so that runs part rightly."""
        events: list[tuple[float, int, Callable[[Stay], None], Stay]] = []
        for stay in stays:
            start = stay.span.start
            events.append((start, 1, self._start, stay))
            for when, take in ((stay.leaving, self._leave), (stay.span.end, self._end)):
                # One pod goes before another starts at the same time, but never before itself.
                if when:
                    events.append((max(when, start), 2 * (when <= start), take, stay))
        for _, _, handle, stay in sorted(events, key=lambda event: event[:2]):
            handle(stay)

    def catch_up(self, stays: Sequence[Stay], last_seen: float, now: float) -> None:
        """Take in every pod that exists, after a time in which nobody kept the book.

        A pod that vanished is taken to have ended halfway through the time in which it could
        have: before now, and before its chips or its place in the gang went to another pod.
        """
        present = {stay.span.key for stay in stays}
        stays = [self._not_before(stay, last_seen) for stay in stays]
        successors: dict[str, list[Span]] = defaultdict(list)
        for span in (stay.span for stay in stays if stay.span.key not in self.entries):
            successors[span.node].append(span)
            successors[span.gang].append(span)
        vanished = []
        for gang, spans in self._pods.items():
            replaced = min((span.start for span in successors[gang]), default=now)
            for span in (span for key, span in spans.items() if key not in present):
                ids = set(span.ids)
                taken = (each.start for each in successors[span.node] if ids & set(each.ids))
                end = round((last_seen + max(min(now, replaced, *taken), last_seen)) / 2, 2)
                span = span._replace(end=max(end, span.start), estimated=True)
                vanished.append(Stay(span, self._runs.get(gang) or _unknown_run(span), "stopped"))
        self.record([*stays, *vanished])

    def set_levels(self, node: str, spans: Iterable[Span], now: float) -> None:
        """Say what a node's chips are doing, apart from pods. The node "" has the queues' loans."""
        wanted = {_level(span) for span in spans}
        for level, span in list(self._levels[node].items()):
            if level not in wanted:
                self._put(span._replace(end=max(now, span.start)))
        for level in wanted.difference(self._levels[node]):
            self._put(level._replace(start=now))
        if not self._levels[node]:
            del self._levels[node]

    def set_incidents(self, gang: str, records: Sequence[Record], now: float) -> None:
        """Follow a gang's history, which is newest first. It is empty once the gang is gone."""
        if not (run := self._runs.get(gang)):
            return
        following = now
        for record in records:
            known = self.entries.get(("interruption", gang, record.detected))
            if not (known and known.end):
                chips = known.chips if isinstance(known, Interruption) else run.chips
                self._put(interruption_of(record, run._replace(chips=chips), following))
            following = record.detected
        unfolding = self._unfolding.get(gang)
        if unfolding and all(record.detected != unfolding.start for record in records):
            self._put(unfolding._replace(end=now, outcome="the job was deleted"))

    def retire(self, pods: Container[Key], gangs: Container[str]) -> None:
        """Forget what has ended and can no longer be seen in the cluster, once it is saved.

        A finished pod or an old incident that is still there must stay known, or the next
        operator would take it for news.
        """
        for key, entry in list(self.entries.items()):
            if not entry.end or key in self.unsaved or key in pods:
                continue
            last = isinstance(entry, Run) and self._runs.get(entry.gang) is entry
            if isinstance(entry, Run | Interruption) and entry.gang in gangs:
                if last or isinstance(entry, Interruption):
                    continue
            elif isinstance(entry, Run) and last:
                del self._runs[entry.gang]
            del self.entries[key]

    def _not_before(self, stay: Stay, last_seen: float) -> Stay:
        """A node's clock may be wrong, but a pod cannot have ended while it was seen to run."""
        if stay.span.key in self.entries and 0 < stay.span.end < last_seen:
            return stay._replace(span=stay.span._replace(end=round(last_seen, 2)))
        return stay

    def _start(self, stay: Stay) -> None:
        span = stay.span._replace(end=0.0)
        if span.key in self.entries:
            return
        run = self._runs.get(span.gang)
        if run and not run.end and not self._staying.get(span.gang):
            # The run is over, though its last pods are still being deleted.
            outcome = max(run.outcome, "stopped", key=OUTCOMES.index)
            self._put(run := run._replace(end=max(span.start, run.start), outcome=outcome))
        if not run or run.end:
            run = _run_after(run, stay)._replace(start=span.start, hardware=span.hardware)
        self._put(span)
        self._put(run._replace(chips=max(run.chips, round(self._chips[span.gang], 4))))

    def _leave(self, stay: Stay) -> None:
        if isinstance(span := self.entries.get(stay.span.key), Span):
            self._discount(span)

    def _discount(self, span: Span) -> None:
        """Take the pod out of its run's size, to which its replacement will add."""
        if span.key in self._staying.get(span.gang, ()):
            self._staying[span.gang].remove(span.key)
            self._chips[span.gang] -= span.chips

    def _end(self, stay: Stay) -> None:
        span = self.entries.get(stay.span.key)
        if not isinstance(span, Span) or span.end:
            return
        end = max(stay.span.end, span.start)
        self._put(span._replace(end=end, estimated=stay.span.estimated))
        if run := self._runs.get(span.gang):
            own = stay.outcome if span.start >= run.start else ""
            outcome = max(run.outcome, own, key=OUTCOMES.index)
            self._put(run._replace(outcome=outcome, end=0.0 if span.gang in self._pods else end))

    def _put(self, entry: Entry) -> None:
        key = entry.key
        if (before := self.entries.get(key)) == entry:
            return
        self.entries[key] = self.unsaved[key] = entry
        if isinstance(entry, Run | Interruption) and not before:
            self.begun.append(entry)
        if isinstance(entry, Run):
            self._runs[entry.gang] = entry
        elif isinstance(entry, Submission) and not entry.end:
            self._waiting[entry.gang] = entry
        elif isinstance(entry, Submission) and before:
            del self._waiting[entry.gang]
        elif isinstance(entry, Interruption):
            if not entry.end:
                self._unfolding[entry.gang] = entry
            elif self._unfolding.get(entry.gang) == before:
                self._unfolding.pop(entry.gang, None)
        elif isinstance(entry, Span) and entry.use is Use.BOUND:
            self._index_pod(entry)
        elif isinstance(entry, Span) and not entry.end:
            self._levels[entry.node][_level(entry)] = entry
        elif isinstance(entry, Span) and before:
            del self._levels[entry.node][_level(entry)]

    def _index_pod(self, span: Span) -> None:
        if not span.end:
            self._pods[span.gang][span.key] = span
            self._staying[span.gang].add(span.key)
            self._chips[span.gang] += span.chips
        elif self._pods[span.gang].pop(span.key, None):
            self._discount(span)
        if not self._pods[span.gang]:
            del self._pods[span.gang]
            self._staying.pop(span.gang, None)
            self._chips.pop(span.gang, None)


def _run_after(last: Run | None, stay: Stay) -> Run:
    if last and stay.orphaned:
        return last._replace(number=last.number + 1, end=0.0, chips=0.0, outcome="")
    # A name can be used again, by a job that was submitted after the last one ended.
    again = last and stay.run.submitted <= last.start
    return stay.run._replace(number=last.number + 1 if last and again else 0)


def _level(span: Span) -> Span:
    return span._replace(start=0.0, end=0.0)


def _unknown_run(span: Span) -> Run:
    """The page with its run was damaged."""
    return Run(span.gang, "", span.queue, "", span.start, user=span.user)


def interruption_of(record: Record, run: Run, following: float) -> Interruption:
    """One that did not end in running again lasted until the next, or until we heard of its end."""
    end = record.running or (following if record.outcome else 0.0)
    return Interruption(
        gang=run.gang,
        name=run.name,
        queue=run.queue,
        hardware=run.hardware,
        cause=record.cause,
        fault=record.cause in FAULTS,
        start=record.detected,
        end=end if record.restarted else record.detected,
        chips=run.chips,
        scope=record.scope,
        charged=record.charged,
        restarted=record.restarted,
        deleted=record.deleted,
        placed=record.placed,
        running=record.running,
        outcome=record.outcome,
        culprits=tuple((c.reason, c.pod, c.node, c.rank, c.detail) for c in record.culprits),
        omitted=record.omitted,
        user=run.user,
    )
