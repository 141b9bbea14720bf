"""Notes why gangs started before others, were passed, or were evicted, for `npusched explain`."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from npu_cluster.cache.cluster import ClusterCache
from npu_core.orders import EvictionOrder
from npu_core.scheduling import notes
from npu_core.scheduling.decisions import Decisions, Wait
from npu_core.scheduling.notes import Note
from npu_core.scheduling.queues.accounts import accounts_of
from npu_core.snapshot import Snapshot
from npu_extender.assumptions import Assumption, Assumptions

MOST_GANGS = 1000
OF_A_KIND = 2  # the latest notes that each gang keeps
MOST_TOLD = 10  # of the gangs that one start passes


class Chronicle:
    def __init__(self, cache: ClusterCache, assumptions: Assumptions) -> None:
        self._cache = cache
        self._notes: dict[str, tuple[Note, ...]] = {}  # the gang with the latest comes last
        self.since = cache.clock.now()
        self._orders: set[EvictionOrder] = set()
        self._waits: Sequence[Wait] = ()
        self._by_suitable: dict[frozenset[str], list[Wait]] | None = None  # oldest first
        assumptions.committed.append(self._note_start)

    def take_over(self) -> None:
        """Go on from what the last extender published. It may not have got to all its notes."""
        stored = self._cache.published.answers()
        self._notes = dict(stored.notes) | self._notes if stored else self._notes
        self.since = self._cache.clock.now()

    def current(self) -> dict[str, tuple[Note, ...]]:
        self._notes = {
            gang: each for gang, each in self._notes.items() if gang in self._cache.gangs
        }
        return dict(self._notes)

    def note_cycle(self, snapshot: Snapshot, decisions: Decisions, now: float) -> None:
        self._waits, self._by_suitable = decisions.waits, None
        known, self._orders = self._orders, set(decisions.memory.orders)
        if not (new := [o for o in decisions.memory.orders if o.beneficiary and o not in known]):
            return
        accounts, waiting = accounts_of(snapshot), {w.gang.id: w for w in snapshot.waiting}
        accounts.homes = decisions.memory.homes
        for wait in decisions.waits:
            accounts.want(wait.waiting, 1, wait.suitable)
        for order in new:
            victim = next(filter(None, map(snapshot.running.get, (order.gang, *order.pods))), None)
            earlier = (each for each in self._notes.get(order.gang, ()) if each.kind == "evicted")
            noted = victim and any(each.time >= victim.started for each in earlier)
            if victim and not noted and (taker := waiting.get(order.beneficiary)):
                self._add(order.gang, notes.eviction_note(order, victim, taker, accounts, now))

    def _note_start(self, assumption: Assumption) -> None:
        if not (start := assumption.start) or not self._waits:
            return
        request, passed, count = start.waiting.request, list[Wait](), 0
        for suitable, waits in self._grouped().items():
            if any(placement.node in suitable for placement in start.plan.placements):
                older = bisect_left(waits, request.created, key=lambda w: w.waiting.request.created)
                passed += waits[: min(older, MOST_TOLD)]
                count += older
        still = [wait for wait in passed if wait.waiting.gang.id in self._cache.gangs.waiting]
        if not still:
            return
        count -= len(passed) - len(still)
        tree, memory, now = (
            self._cache.queues.tree,
            self._cache.schedule.memory,
            self._cache.clock.now(),
        )
        rules = [notes.rule_for_passing(start, wait, tree, memory) for wait in still]
        self._add(request.job, notes.start_note(start, still, count, rules[0], tree, now))
        for wait, rule in zip(still, rules, strict=True):
            self._add(wait.waiting.gang.id, notes.passed_note(start, wait, rule, tree, now))

    def _grouped(self) -> dict[frozenset[str], list[Wait]]:
        if self._by_suitable is None:
            self._by_suitable = defaultdict(list)
            for wait in sorted(self._waits, key=lambda each: each.waiting.request.created):
                self._by_suitable[wait.suitable].append(wait)
        return self._by_suitable

    def _add(self, gang: str, note: Note) -> None:
        kept = [*self._notes.pop(gang, ()), note]
        surplus = [each for each in kept if each.kind == note.kind][:-OF_A_KIND]
        self._notes[gang] = tuple(each for each in kept if each not in surplus)
        if len(self._notes) > MOST_GANGS:
            dropped = self._notes.pop(next(iter(self._notes)))
            self.since = max(self.since, dropped[-1].time)
