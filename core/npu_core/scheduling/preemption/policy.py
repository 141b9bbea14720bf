"""Which running gangs may be evicted for a waiting one, for what cause, and which go first."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from npu_core.nodes import workload_of
from npu_core.orders import CLEARED, OVERRAN, PREEMPTED, RECLAIMED, YIELDED
from npu_core.scheduling.classes import QueuedGang
from npu_core.scheduling.queues.tree import DEFAULT
from npu_core.scheduling.reservations.lending import as_occupied
from npu_core.scheduling.state import CycleState
from npu_core.snapshot import Running, Waiting

# A gang that has had a turn takes another only from one that has run this many times as long.
OUTRUN = 4
# Without its consent, a gang is moved only for one that is this many times as large.
MUCH_LARGER = 4


class EvictionCause(NamedTuple):
    rank: tuple[int, ...]  # lower is evicted first
    name: str


ON_A_SPARE = EvictionCause((-1,), YIELDED)
BORROWED = EvictionCause((0,), YIELDED)
PAST_ITS_LIMIT = EvictionCause((0,), OVERRAN)
FOR_A_RETURN = EvictionCause((0, 1), YIELDED)
IN_THE_WAY = EvictionCause((0, 2), CLEARED)  # it is moved, and so loses only a restart


class VictimPolicy:
    def __init__(self, state: CycleState) -> None:
        self._running, self._accounts = state.snapshot.running, state.accounts
        self._state, self._policy, self._has_come = state, state.policy, state.has_come
        self._known: dict[tuple[str, int, float], dict[str, EvictionCause]] = {}
        self._reclaimable: dict[str, list[Running]] = {}

    def candidates(self, queued: QueuedGang) -> Mapping[str, EvictionCause]:
        """By the key in `Snapshot.running`. Priority and turns count only within a queue."""
        waiting, served = queued.waiting, queued.alike.served
        queue, priority = self._accounts.queue_of(waiting), waiting.request.priority
        if (key := (queue, priority, served)) not in self._known:
            self._known[key] = self._within(queue, priority, served)
            self._known[key] |= self._overrunning(priority, served)
        more = self._in_borrowing_queues(waiting, queue) if self._accounts.tree.defined else {}
        if served and waiting.gang.time_limit:
            # It has overrun before, and must not reclaim at once from the gang that it delayed.
            more = {v: c for v, c in more.items() if self._has_outrun(self._running[v], served, 0)}
        for running in filter(None, map(self._running.get, self._state.borrowers(queued.gang))):
            if running.evictable and (running.preemptible or self._has_come(running.ends)):
                more[running.id] = BORROWED if running.preemptible else PAST_ITS_LIMIT
        more |= self._for_a_return(waiting)
        return self._known[key] | more if more else self._known[key]

    def movable(self, waiting: Waiting) -> dict[str, EvictionCause]:
        """The gangs of any queue that may be moved for this one."""
        policy, kept = self._policy, self._state.returning.get(waiting.gang.id)
        if kept and self._state.is_coming_back(waiting):
            found = (
                each
                for each in self._running.values()
                if each.may_move and each.gang
                if each.gang.options.movable
                or (
                    policy.preemption
                    and each.priority < waiting.request.priority
                    and each.chips * MUCH_LARGER <= kept.amount
                )
            )
        else:
            found = (
                each
                for each in self._opted_in
                if each.chips < waiting.chips
                and self._has_come(each.started + policy.min_run_seconds)
                if not each.last_move
                or self._has_come(each.last_move + policy.rebalance.cooldown_seconds)
            )
        return {each.id: IN_THE_WAY for each in found}

    def served(self, running: Running) -> float:
        """How long it has run, over all its turns."""
        turn = self._state.memory.turns.get(running.id)
        return (turn.served if turn else 0.0) + self._state.now - running.started

    def chips_by_queue(self, resource: str, victims: Iterable[str]) -> dict[str, float]:
        chips: dict[str, float] = defaultdict(float)
        for running in map(self._running.__getitem__, victims):
            if amount := running.amount_of(resource):
                chips[self._accounts.queue_of_running(running)] += amount
        return chips

    def may_reclaim(self, waiting: Waiting, victims: Collection[str]) -> bool:
        """Whether each queue is still above its share before the last of these leaves it."""
        if not victims:
            return True
        shares, claimant = self._accounts[waiting.resource], self._accounts.queue_of(waiting)
        lost = self.chips_by_queue(waiting.resource, victims)
        largest: dict[str, float] = defaultdict(float)
        for running in map(self._running.__getitem__, victims):
            queue = self._accounts.queue_of_running(running)
            largest[queue] = max(largest[queue], running.chips)
        return all(
            shares.may_lose(queue, claimant, chips, lost | {queue: lost[queue] - chips})
            and shares.is_fairer(claimant, self._accounts.extra(waiting), queue, lost)
            for queue, chips in largest.items()
        )

    def _for_a_return(self, waiting: Waiting) -> dict[str, EvictionCause]:
        """A gang that is coming back takes its lent spares, then any preemptible gang's chips."""
        state, found = self._state, {}
        spares = state.spares.get(waiting.gang.workload.id)
        if state.is_coming_back(waiting) and not waiting.gang.preemptible:
            willing = (each for each in self._running.values() if each.preemptible)
            found = {each.id: FOR_A_RETURN for each in willing if each.evictable}
        for name in spares.chips if spares else ():
            for tenant in as_occupied(state.transaction.nodes[name], waiting.gang.id).tenants:
                each = self._running.get(tenant.job) or self._running.get(tenant.key)
                ours = workload_of(tenant.job) == waiting.gang.workload.id
                if each and each.preemptible and each.evictable and not ours:
                    found[each.id] = ON_A_SPARE
        return found

    @cached_property
    def _opted_in(self) -> list[Running]:
        every = self._running.values()
        return [each for each in every if each.may_move and each.gang and each.gang.options.movable]

    def _within(self, queue: str, priority: int, served: float) -> dict[str, EvictionCause]:
        found, policy = {}, self._policy
        for running in self._by_queue.get(queue, ()):
            if not running.evictable or running.priority > priority:
                continue
            turn_ends = running.started + policy.turn_seconds
            if running.priority < priority and policy.preemption:
                found[running.id] = EvictionCause((2, running.priority), PREEMPTED)
            elif running.preemptible and self._has_outrun(running, served, turn_ends):
                found[running.id] = EvictionCause((2, running.priority), YIELDED)
        return found

    def _overrunning(self, priority: int, served: float) -> dict[str, EvictionCause]:
        return {
            running.id: PAST_ITS_LIMIT
            for running in self._past_their_limit
            if running.evictable and running.priority <= priority
            if self._has_outrun(running, served, running.ends)
        }

    def _has_outrun(self, running: Running, served: float, earliest: float) -> bool:
        """A gang yields only to one that has run far less, so turns lengthen and all gangs end."""
        outruns_at = self._state.now + OUTRUN * served - self.served(running)
        return self._has_come(earliest) and self._has_come(outruns_at)

    def _in_borrowing_queues(self, waiting: Waiting, queue: str) -> dict[str, EvictionCause]:
        shares, policy = self._accounts[waiting.resource], self._policy
        if not shares.has_claim(queue, chips := self._accounts.extra(waiting)):
            return {}
        found, priority = {}, waiting.request.priority
        for lender in self._by_queue:
            if not shares.may_claim(queue, chips, lender, by_weight=True):
                continue
            if not shares.may_lose(lender, queue, 0):
                continue
            owed = shares.may_claim(queue, chips, lender, policy.reclaim)
            rank = 1, shares.distance(queue, lender), shares.tree.queues[lender].priority
            # A share by weight alone is reason enough to evict what has a lower priority.
            for running in self._reclaimable_in(lender) if owed or policy.preemption else ():
                if not owed and running.priority >= priority:
                    break
                if running.resource == waiting.resource:
                    found[running.id] = EvictionCause((*rank, running.priority), RECLAIMED)
        return found

    def _reclaimable_in(self, queue: str) -> list[Running]:
        """The queue's gangs that have had their minimum run time, lowest priority first."""
        if queue not in self._reclaimable:
            least = self._policy.min_run_seconds
            evictable = (each for each in self._by_queue[queue] if each.evictable)
            old_enough = (each for each in evictable if self._has_come(each.started + least))
            self._reclaimable[queue] = sorted(old_enough, key=attrgetter("priority"))
        return self._reclaimable[queue]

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
            by_queue[self._accounts.queue_of_running(running)].append(running)
        return by_queue
