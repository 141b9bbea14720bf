"""Which running gangs may be evicted for a waiting one, for what cause, and which go first."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from npu_core.nodes import workload_of
from npu_core.orders import CLEARED, IDLE, OVERRAN, PREEMPTED, RECLAIMED, YIELDED
from npu_core.scheduling.classes import QueuedGang
from npu_core.scheduling.queues.shares import Chips
from npu_core.scheduling.queues.tree import DEFAULT
from npu_core.scheduling.reservations.lending import as_occupied
from npu_core.scheduling.state import CycleState
from npu_core.snapshot import Running, Waiting, running_with

# A gang that has had a turn takes another only from one that has run this many times as long.
OUTRUN = 4
# Without its consent, a gang is moved only for one that is this many times as large.
MUCH_LARGER = 4


class EvictionCause(NamedTuple):
    rank: tuple[int, ...]  # lower is evicted first
    name: str


ON_A_SPARE = EvictionCause((-1,), YIELDED)
UNUSED = EvictionCause((-1, 1), IDLE)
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
        # By waiting gang and key: whom its claim under that key could evict.
        self._claims: dict[str, dict[str, dict[str, EvictionCause]]] = {}

    def candidates(self, queued: QueuedGang) -> Mapping[str, EvictionCause]:
        """By the key in `Snapshot.running`. Priority and turns count only within a queue."""
        waiting, served = queued.waiting, queued.alike.served
        queue, priority = self._accounts.queue_of(waiting), waiting.request.priority
        if (key := (queue, priority, served)) not in self._known:
            self._known[key] = self._within(queue, priority, served)
            self._known[key] |= self._overrunning(priority, served)
        more = self._in_borrowing_queues(waiting, queue) if self._accounts.tree.defined else {}
        known = self._known[key]
        if 0 < waiting.gang.time_limit <= served:
            # It has overrun before, and must not at once take back what it gave up: neither from
            # the gang that it delayed, nor from one of its own queue that would reclaim from that.
            known, more = (
                {v: c for v, c in each.items() if self._has_outrun(self._running[v], served, 0)}
                for each in (known, more)
            )
        borrowers = filter(None, map(self._running.get, self._state.borrowers(queued.gang)))
        guests = (
            each for each, host in self._on_booked.values() if host == queue != self._queue(each)
        )
        for running in (*borrowers, *guests):
            if running.evictable and (running.preemptible or self._has_come(running.ends)):
                more[running.id] = BORROWED if running.preemptible else PAST_ITS_LIMIT
        more |= self._for_a_return(waiting)
        more |= {gang: UNUSED for gang in self._idle if more.get(gang) != ON_A_SPARE}
        return known | more if more else known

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

    def chips_by_queue(self, key: str, victims: Iterable[str]) -> dict[str, float]:
        chips: dict[str, float] = defaultdict(float)
        for running in map(self._running.__getitem__, victims):
            if amount := self._accounts.amount_of(running, key):
                chips[self._queue(running)] += amount
        return chips

    def may_reclaim(self, waiting: Waiting, victims: Collection[str]) -> bool:
        """Whether one claim covers all these victims, and takes nothing that a pool owes them."""
        if not victims:
            return True
        accounts, claims = self._accounts, self._claims.get(waiting.gang.id, {})
        owed = {pool: accounts[pool].owed for pool in accounts.limited_pools}
        if owed and not all(
            self._may_lose(waiting, key, victims, its_own)
            for key, its_own in (*owed.items(), (waiting.resource, {}))
        ):
            return False
        return any(
            self._may_lose(waiting, key, victims) and self._is_fairer(waiting, key, victims)
            for key, covered in claims.items()
            if covered.keys() >= set(victims)
        )

    def _may_lose(
        self, waiting: Waiting, key: str, victims: Collection[str], its_own: Chips | None = None
    ) -> bool:
        """Whether each queue is still above what is its own before the last of these leaves it."""
        accounts, lost = self._accounts, self.chips_by_queue(key, victims)
        largest: dict[str, float] = defaultdict(float)
        for running in map(self._running.__getitem__, victims):
            if (queue := self._queue(running)) in lost:
                largest[queue] = max(largest[queue], accounts.amount_of(running, key))
        claimant = accounts.queue_of(waiting)
        return all(
            accounts[key].may_lose(queue, claimant, n, lost | {queue: lost[queue] - n}, its_own)
            for queue, n in largest.items()
        )

    def _is_fairer(self, waiting: Waiting, key: str, victims: Collection[str]) -> bool:
        accounts, lost = self._accounts, self.chips_by_queue(key, victims)
        claimant, chips = accounts.queue_of(waiting), accounts.extra(waiting, key)
        return all(accounts[key].is_fairer(claimant, chips, queue, lost) for queue in lost)

    def _queue(self, running: Running) -> str:
        return self._accounts.queue_of_running(running)

    def _for_a_return(self, waiting: Waiting) -> dict[str, EvictionCause]:
        """A gang that is coming back takes its lent spares, then any preemptible gang's chips."""
        state, found = self._state, {}
        spares = state.spares.get(waiting.gang.workload.id)
        if state.is_coming_back(waiting) and not waiting.gang.preemptible:
            willing = (each for each in self._running.values() if each.preemptible)
            found = {each.id: FOR_A_RETURN for each in willing if each.evictable}
        for name in spares.chips if spares else ():
            for tenant in as_occupied(state.transaction.nodes[name], waiting.gang.id).tenants:
                each = running_with(tenant, self._running)
                ours = workload_of(tenant.job) == waiting.gang.workload.id
                if each.preemptible and each.evictable and not ours:
                    found[each.id] = ON_A_SPARE
        return found

    @cached_property
    def _idle(self) -> list[str]:
        idle = self._state.snapshot.idle
        every = self._running.values() if idle else ()
        return [each.id for each in every if each.evictable and each.gang and each.gang.id in idle]

    @cached_property
    def _on_booked(self) -> dict[str, tuple[Running, str]]:
        """The gangs on the nodes of bookings that have begun, each with the booking's queue."""
        nodes = self._state.transaction.nodes
        return {
            running.id: (running, queue)
            for queue, names in self._accounts.booked.nodes_of.items()
            for name in sorted(names)
            for tenant in as_occupied(nodes[name], "").tenants
            if (running := running_with(tenant, self._running)).id
        }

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
        """A gang claims its queue's share of its resource, or what one of its pools owes it."""
        accounts = self._accounts
        sorts = (
            accounts.sorts_of(self._state.suitable_for(waiting)) if accounts.limited_pools else ()
        )
        pools = (pool for pool in accounts.limited_pools if any(pool in sort for sort in sorts))
        claims = {key: self._claim(waiting, queue, key) for key in (waiting.resource, *pools)}
        self._claims[waiting.gang.id] = claims
        return {victim: cause for found in claims.values() for victim, cause in found.items()}

    def _claim(self, waiting: Waiting, queue: str, key: str) -> dict[str, EvictionCause]:
        accounts, policy, in_pool = self._accounts, self._policy, key != waiting.resource
        shares, chips = accounts[key], accounts.extra(waiting, key)
        if not shares.has_claim(queue, chips):
            return {}
        found, priority = {}, waiting.request.priority
        for lender in self._by_queue:
            if not shares.may_claim(queue, chips, lender, by_weight=not in_pool):
                continue
            if not shares.may_lose(lender, queue, 0):
                continue
            owed = shares.may_claim(queue, chips, lender, policy.reclaim)
            rank = 1, shares.distance(queue, lender), shares.tree.queues[lender].priority
            # A share by weight alone is reason enough to evict what has a lower priority.
            for running in self._reclaimable_in(lender) if owed or policy.preemption else ():
                if not owed and running.priority >= priority:
                    break
                if accounts.amount_of(running, key):
                    found[running.id] = EvictionCause((*rank, running.priority), RECLAIMED)
        return found

    def _reclaimable_in(self, queue: str) -> list[Running]:
        """The queue's gangs that have had their minimum run time, lowest priority first."""
        if queue not in self._reclaimable:
            least = self._policy.min_run_seconds
            # No other queue could use the nodes that are booked for this one.
            booked = {gang for gang, (_, host) in self._on_booked.items() if host == queue}
            evictable = (r for r in self._by_queue[queue] if r.evictable and r.id not in booked)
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
            by_queue[self._queue(running)].append(running)
        return by_queue
