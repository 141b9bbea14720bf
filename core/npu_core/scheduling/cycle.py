"""The scheduling cycle: the only code that decides who goes next.

The extender acts on its decisions. The CLI and the simulator call it too, so what they say is
what a cluster would do.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from npu_core.scheduling import reasons, reservations
from npu_core.scheduling.accounts import Accounts
from npu_core.scheduling.admission import Admission
from npu_core.scheduling.ceilings import Ceilings
from npu_core.scheduling.decisions import Decisions, Start, Wait
from npu_core.scheduling.effort import Effort
from npu_core.scheduling.eligibility import running_from, too_early
from npu_core.scheduling.evictions import Evictions, what_if
from npu_core.scheduling.lanes import Lane, Lanes, Ticket
from npu_core.scheduling.memory import Memory, Reservation
from npu_core.scheduling.order import Order
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.pools import Pool, Pools, Positions
from npu_core.scheduling.room import Room
from npu_core.scheduling.shares import RecentUse
from npu_core.snapshot import Running, Snapshot, Transaction

Blocked = reasons.NoRoom | reasons.AtCeiling


def cycle(
    snapshot: Snapshot, memory: Memory, policy: SchedulingPolicy, now: float, explain: bool = True
) -> Decisions:
    """Without `explain` it decides the same, but sooner, and lists no waiting gang."""
    work = _Cycle(snapshot, memory, policy, now, explain)
    for ticket in work.in_order():  # 1. order
        if obstacle := work.obstacle(ticket):
            work.wait(ticket, obstacle)
        elif blocked := work.admit(ticket):  # 2. admit
            reason = work.make_room(ticket, blocked)  # 3. make room
            if not isinstance(reason, reasons.Evicting):
                reason = work.reserve(ticket, reason)  # 4. reserve
            work.wait(ticket, reason)
    return work.decisions(work.explain() if explain else [])  # 5. explain


class _Cycle:
    def __init__(
        self,
        snapshot: Snapshot,
        memory: Memory,
        policy: SchedulingPolicy,
        now: float,
        explain: bool,
    ) -> None:
        self._snapshot, self._memory, self._policy, self._now = snapshot, memory, policy, now
        self._explaining = explain
        lanes = snapshot.waiting
        if not isinstance(lanes, Lanes):
            lanes = Lanes(lanes, memory.turns, Pools(snapshot.nodes, policy.placement))
        self._lanes = lanes
        self._transaction = transaction = Transaction(snapshot)
        self._earlier, self._paused = reservations.still_standing(
            memory, lanes.tickets, policy, now
        )
        # A waiting gang's chips are kept only from those behind it, so they are reserved anew in
        # its turn. Chips that were freed for a gang are kept from everyone of its priority too.
        for reservation in memory.reservations.values():
            transaction.release(reservation.hold)
        preempting = [g for g, r in self._earlier.items() if r.hold.reason == "preemption"]
        for gang in preempting:
            transaction.reserve(self._earlier[gang].hold)

        self._recent = memory.recent.advanced(now, {}, policy.half_life_seconds)
        self._accounts = Accounts(snapshot, self._recent)
        self._effort, self._room = Effort(memory.resting, now), Room(transaction, now)
        self._evictions = Evictions(
            snapshot, memory, self._room, self._accounts, self._effort, policy, now
        )
        self._evictions.resume(o for o in memory.orders if o.beneficiary in preempting)
        if snapshot.queues.defined:
            self._accounts.count(transaction.nodes.values(), lanes.lanes.values())
        # A queue's room under its ceiling is kept for a gang just as its chips are.
        self._charged = {gang for gang in (*preempting, *snapshot.holds) if gang in lanes.tickets}
        for gang in self._charged:
            self._accounts.charge(lanes.tickets[gang].lane)
        self._loans = reservations.standing_loans(memory.loans, snapshot, lanes.tickets)
        apart = {*snapshot.holds, *self._earlier, *self._paused, *self._loans.values()}
        self._order = Order(lanes, self._accounts, snapshot.holds, apart, policy, now)
        self._admission = Admission(snapshot, memory.refused, self._room, self._effort, policy, now)
        self._ceilings = Ceilings(self._accounts, policy, now)

        self._starts: list[Start] = []
        self._reservations: dict[str, Reservation] = {}
        self._reasons: dict[int, reasons.Reason] = {}  # by the ticket's serial
        self._passed_over: dict[Lane, reasons.Reason] = {}
        self._times: list[float] = []
        self._too_big: set[int] = set()  # signatures of gangs that have nothing to gather
        self._contested: Pool = frozenset()  # nodes that an earlier gang is gathering from

    def in_order(self) -> Iterator[Ticket]:
        return self._order.tickets(self._passed_over.__contains__)

    def obstacle(self, ticket: Ticket) -> reasons.Reason | None:
        """Nothing is planned, evicted or kept for a gang that something else stops."""
        waiting, hold = ticket.waiting, self._snapshot.holds.get(ticket.gang)
        if ticket.gang in self._charged:
            self._accounts.charge(ticket.lane, -1)
        if earlier := self._earlier.get(ticket.gang):
            self._transaction.release(earlier.hold)
        if waiting.not_before > self._now:
            self._times.append(waiting.not_before)
        if not waiting.obstacle and not hold and (refusal := self._accounts.refusal(ticket.lane)):
            return reasons.WrongQueue(refusal.reason)
        nodes = self._snapshot.nodes
        return waiting.obstacle or too_early(waiting.not_before, hold, nodes, self._now)

    def admit(self, ticket: Ticket) -> Blocked | None:
        """Start the gang if it fits, or say why it does not."""
        # A gang that is coming back had its room already, even if the ceiling has since fallen.
        returning = ticket.gang in self._snapshot.holds
        if not returning and (at_ceiling := self._ceilings.blocking(ticket.lane)):
            return at_ceiling
        answer = self._admission.attempt(ticket, ticket.gang in self._order.apart, self._explaining)
        if not isinstance(answer, Start):
            return reasons.NoRoom(answer)
        self._starts.append(answer)
        self._accounts.charge(ticket.lane)
        if ticket.waiting.gang.preemptible and (lender := self._room.lender(answer.plan)):
            self._loans[ticket.gang] = lender
        return None

    def make_room(self, ticket: Ticket, blocked: Blocked) -> Blocked | reasons.Evicting:
        """Evict the least that would really start the gang, and keep the freed chips for it."""
        earlier = self._earlier.get(ticket.gang)
        under_way = earlier is not None and earlier.hold.reason == "preemption"
        if not ticket.waiting.vetted or not (under_way or self._may_evict(ticket, blocked)):
            return blocked
        found = self._evictions.make_room(
            ticket, earlier, self._borrowers(ticket.gang), self._explaining
        )
        if not isinstance(found, Reservation):
            return replace(blocked, budgets=found) if found else blocked
        self._reservations[ticket.gang] = found
        self._transaction.reserve(found.hold)
        self._accounts.charge(ticket.lane)
        self._charged.add(ticket.gang)
        return reasons.Evicting(sum(o.beneficiary == ticket.gang for o in self._evictions.orders))

    def reserve(self, ticket: Ticket, blocked: Blocked) -> Blocked:
        """Keep chips for the gang as they come free, unless an earlier one is gathering them."""
        gang, waiting, earlier = ticket.gang, ticket.waiting, self._earlier.get(ticket.gang)
        if ticket.lane.chips <= 1 or not waiting.vetted or self._policy.reserve_after == math.inf:
            return blocked
        if isinstance(blocked, reasons.AtCeiling):
            self._ceilings.save_up(ticket, blocked.ceiling)
            return blocked
        if blocked.refusal.permanent or waiting.signature in self._too_big:
            return blocked
        pool, start = self._lanes.pool_of(ticket.lane), waiting.since + self._policy.reserve_after
        if pool <= self._contested:
            self._too_big.add(waiting.signature)
        elif gang in self._paused:
            self._contest(pool)  # the pause is for gangs that fit now, not for the next in line
        elif not earlier and self._now < start:
            self._times.append(start)
        elif earlier or self._effort.allows(gang):
            found = reservations.for_waiting(
                what_if(waiting.request, self._contested),
                self._transaction.nodes,
                pool - self._contested if self._contested else pool,
                self._running(),
                self._borrowers(gang),
                earlier,
                self._policy,
                self._now,
            )
            if found:
                self._contest(pool)
                self._reservations[gang] = found
                self._room.gather(found.hold)
                return replace(blocked, hold=found.hold)
            self._too_big.add(waiting.signature)
            self._effort.in_vain(gang)
        return blocked

    def wait(self, ticket: Ticket, reason: reasons.Reason) -> None:
        self._reasons[ticket.serial] = reason
        if ticket.gang in self._snapshot.holds and ticket.gang not in self._reservations:
            self._accounts.charge(ticket.lane)
        if ticket.gang not in self._reservations and ticket.gang not in self._order.apart:
            self._passed_over[ticket.lane] = reason

    def explain(self) -> list[Wait]:
        """Every gang that still waits, in the order in which they would go if all had room."""
        waits, positions = [], Positions()
        started = {id(start.waiting) for start in self._starts}
        for ticket in self._order.whole_line():
            waiting, lane, ahead = ticket.waiting, ticket.lane, 0
            if id(waiting) in started:
                continue
            reason = waiting.obstacle or self._reasons.get(ticket.serial) or self._passed_over[lane]
            if reasons.is_in_line(reason):
                ahead = positions.join(self._lanes.pool_of(lane))
                self._accounts.charge(lane, ticket.gang not in self._charged)
            waits.append(Wait(waiting, reason, ahead))
        return waits

    def decisions(self, waits: list[Wait]) -> Decisions:
        kept = self._reservations
        preempting = {gang for gang, each in kept.items() if each.hold.reason == "preemption"}
        orders = tuple(order for order in self._evictions.orders if order.beneficiary in preempting)
        resting = self._effort.resting
        refused = {gang: why for gang, why in self._admission.refused.items() if gang in resting}
        memory = Memory(
            kept,
            orders,
            self._paused,
            resting,
            self._evictions.turns,
            self._use(),
            self._loans,
            refused,
        )
        times = [
            *self._times,
            *(reservation.hold.until for reservation in kept.values()),
            *self._paused.values(),
            *resting.values(),
            self._admission.due,
            self._ceilings.due,
            self._evictions.yielding.due,
        ]
        # Gangs that were taken earlier have not been tried on chips that were let go later.
        let_go = self._admission.displaced or any(
            each.hold.reason == "preemption" and gang not in preempting
            for gang, each in self._earlier.items()
        )
        again = self._effort.cut_short or (let_go and self._reasons)
        due = self._now if again else min(times)
        return Decisions(self._starts, waits, memory, None if due == math.inf else due)

    def _may_evict(self, ticket: Ticket, blocked: Blocked) -> bool:
        if isinstance(blocked, reasons.AtCeiling):
            hopeless = blocked.behind or blocked.chips > blocked.ceiling.chips
        else:
            hopeless = blocked.refusal.permanent
        # Until the gang may displace them, promised chips would make eviction look needed.
        early = self._admission.is_patient(ticket.waiting)
        paused = ticket.gang in self._paused
        return ticket.waiting.may_preempt and not (hopeless or early or paused)

    def _borrowers(self, lender: str) -> set[str]:
        return {borrower for borrower, to in self._loans.items() if to == lender}

    def _running(self) -> Mapping[str, Running]:
        """With the gangs that this cycle has started so far."""
        tickets = (self._lanes.tickets[start.waiting.gang.id] for start in self._starts)
        started = {ticket.gang: running_from(ticket, self._now) for ticket in tickets}
        return {**self._snapshot.running, **started} if started else self._snapshot.running

    def _contest(self, pool: Pool) -> None:
        self._contested = self._contested | pool if self._contested else pool

    def _use(self) -> RecentUse:
        """Unchanged until some queue's use changes, so that it need not be stored again."""
        before, use = self._memory.recent, self._accounts.used
        for start in self._starts if self._accounts.tree.defined else ():
            lane = self._lanes.tickets[start.waiting.gang.id].lane
            use[lane.resource][self._accounts.queue_of(lane)] += lane.chips
        if use == before.current:
            return before
        return replace(self._recent, current={kind: dict(each) for kind, each in use.items()})
