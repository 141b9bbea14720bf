"""Which running gangs may be made to yield to a waiting one, and on what grounds."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from npu_core.recovery.state import PREEMPTED
from npu_core.scheduling.accounts import Accounts
from npu_core.scheduling.lanes import Lane
from npu_core.scheduling.memory import Turn
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues import DEFAULT
from npu_core.snapshot import Running, Snapshot

OVERRAN = "Overran"  # it is past its time limit
RECLAIMED = "Reclaimed"  # its queue borrowed the chips
YIELDED = "Yielded"  # it is preemptible, and has had its turn or borrowed gathered chips
# A gang that has had a turn takes another only from one that has run this many times as long.
OUTRUN = 4


class Grounds(NamedTuple):
    rank: tuple[int, ...]  # lower is evicted first
    cause: str


BORROWED = Grounds((0,), YIELDED)


class Yielding:
    def __init__(
        self,
        snapshot: Snapshot,
        accounts: Accounts,
        turns: Mapping[str, Turn],
        policy: SchedulingPolicy,
        now: float,
    ) -> None:
        self._running, self._charged = snapshot.running, snapshot.charged
        self._accounts, self._turns, self._policy, self._now = accounts, turns, policy, now
        self._known: dict[tuple[str, int, float], dict[str, Grounds]] = {}
        self._settled: dict[str, list[Running]] = {}
        self.due = math.inf  # when a gang that cannot be made to yield now, can

    def to(self, lane: Lane, borrowers: Iterable[str] = ()) -> Mapping[str, Grounds]:
        """By the key in `Snapshot.running`. Priority and turns count only within a queue."""
        queue, priority = self._accounts.queue_of(lane), lane.sample.request.priority
        if (key := (queue, priority, lane.served)) not in self._known:
            self._known[key] = self._within(queue, priority, lane.served)
            self._known[key] |= self._overrunning(priority, lane.served)
        more = self._borrowing_queues(lane, queue) if self._accounts.tree.defined else {}
        for running in filter(None, map(self._running.get, borrowers)):
            if running.evictable:
                more[running.id] = BORROWED
        return self._known[key] | more if more else self._known[key]

    def served(self, running: Running) -> float:
        """How long it has run, over all its turns."""
        turn = self._turns.get(running.id)
        return (turn.served if turn else 0.0) + self._now - running.started

    def queue_of(self, running: Running) -> str:
        return self._charged.get(running.gang.id if running.gang else running.id, DEFAULT)

    def chips_by_queue(self, lane: Lane, victims: Iterable[str]) -> dict[str, float]:
        chips: dict[str, float] = defaultdict(float)
        for running in map(self._running.__getitem__, victims):
            if running.resource == lane.resource:
                chips[self.queue_of(running)] += running.chips
        return chips

    def may_reclaim(self, lane: Lane, victims: Collection[str]) -> bool:
        """Whether each queue is still above its share before the last of these leaves it."""
        if not victims:
            return True
        shares, claimant = self._accounts[lane.resource], self._accounts.queue_of(lane)
        lost = self.chips_by_queue(lane, victims)
        largest: dict[str, float] = defaultdict(float)
        for running in map(self._running.__getitem__, victims):
            queue = self.queue_of(running)
            largest[queue] = max(largest[queue], running.chips)
        return all(
            shares.may_lose(queue, claimant, chips, lost | {queue: lost[queue] - chips})
            for queue, chips in largest.items()
        )

    def _within(self, queue: str, priority: int, served: float) -> dict[str, Grounds]:
        found, policy = {}, self._policy
        for running in self._by_queue.get(queue, ()):
            if not running.evictable or running.priority > priority:
                continue
            if running.priority < priority and policy.preemption:
                found[running.id] = Grounds((2, running.priority), PREEMPTED)
            elif running.preemptible and self._has_outrun(
                running, served, running.started + policy.turn_seconds
            ):
                found[running.id] = Grounds((2, running.priority), YIELDED)
        return found

    def _overrunning(self, priority: int, served: float) -> dict[str, Grounds]:
        return {
            running.id: Grounds((0,), OVERRAN)
            for running in self._past_their_limit
            if running.evictable and running.priority <= priority
            if self._has_outrun(running, served, running.ends)
        }

    def _has_outrun(self, running: Running, served: float, earliest: float) -> bool:
        """A gang yields only to one that has run far less, so turns lengthen and all gangs end."""
        return self._has_come(earliest) and self._has_come(
            self._now + OUTRUN * served - self.served(running)
        )

    def _borrowing_queues(self, lane: Lane, queue: str) -> dict[str, Grounds]:
        shares, policy = self._accounts[lane.resource], self._policy
        if not shares.has_claim(queue, lane.chips):
            return {}
        found, priority = {}, lane.sample.request.priority
        for lender in self._by_queue:
            if not shares.may_claim(queue, lane.chips, lender, by_weight=True):
                continue
            if not shares.may_lose(lender, queue, 0):
                continue
            owed = shares.may_claim(queue, lane.chips, lender, policy.reclaim)
            rank = 1, shares.distance(queue, lender), shares.tree.queues[lender].priority
            # A share by weight alone is reason enough to evict what has a lower priority.
            for running in self._settled_in(lender) if owed or policy.preemption else ():
                if not owed and running.priority >= priority:
                    break
                if running.resource == lane.resource:
                    found[running.id] = Grounds((*rank, running.priority), RECLAIMED)
        return found

    def _settled_in(self, queue: str) -> list[Running]:
        """The queue's gangs that have had their minimum run time, lowest priority first."""
        if queue not in self._settled:
            least = self._policy.min_run_seconds
            evictable = (each for each in self._by_queue[queue] if each.evictable)
            settled = (each for each in evictable if self._has_come(each.started + least))
            self._settled[queue] = sorted(settled, key=attrgetter("priority"))
        return self._settled[queue]

    def _has_come(self, time: float) -> bool:
        if time > self._now + 1e-3:
            self.due = min(self.due, time)
            return False
        return True

    @cached_property
    def _past_their_limit(self) -> list[Running]:
        every = self._running.values()
        if not self._has_come(min(map(attrgetter("ends"), every), default=math.inf)):
            return []
        return [running for running in every if self._has_come(running.ends)]

    @cached_property
    def _by_queue(self) -> Mapping[str, Iterable[Running]]:
        if not self._accounts.tree.defined:
            return {DEFAULT: self._running.values()}
        by_queue = defaultdict(list)
        for running in self._running.values():
            by_queue[self.queue_of(running)].append(running)
        return by_queue
