"""The scheduling cycle: the only code that decides who goes next.

The extender acts on its decisions. The CLI and the simulator call it too, so what they say is
what a cluster would do.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from npu_core.plans import Plan
from npu_core.scheduling import reasons, reservations
from npu_core.scheduling.accounts import Accounts
from npu_core.scheduling.admission import Admission
from npu_core.scheduling.decisions import Decisions, Start, Wait
from npu_core.scheduling.effort import Effort
from npu_core.scheduling.eligibility import too_early
from npu_core.scheduling.evictions import Evictions, what_if
from npu_core.scheduling.lanes import Lane, Lanes, Ticket
from npu_core.scheduling.memory import Memory, Reservation
from npu_core.scheduling.order import Order
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.pools import Pool, Pools, Positions
from npu_core.scheduling.room import Room
from npu_core.scheduling.shares import Ceiling, RecentUse
from npu_core.snapshot import Snapshot, Transaction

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
        orders = [o for o in memory.orders if o.until > now and o.beneficiary in preempting]
        present = transaction.evict({uid for order in orders for uid in order.pods})
        self._orders = [order for order in orders if not present.isdisjoint(order.pods)]
        self._awaited = Counter(order.beneficiary for order in self._orders)

        self._recent = memory.recent.advanced(now, {}, policy.half_life_seconds)
        self._accounts = Accounts(snapshot, self._recent)
        if snapshot.queues.defined:
            self._accounts.count(transaction.nodes.values(), lanes.lanes.values())
        # A queue's room under its ceiling is kept for a gang just as its chips are.
        self._charged = {gang for gang in (*preempting, *snapshot.holds) if gang in lanes.tickets}
        for gang in self._charged:
            self._accounts.charge(lanes.tickets[gang].lane)
        apart = {*snapshot.holds, *self._earlier, *self._paused}
        self._order = Order(lanes, self._accounts, snapshot.holds, apart, policy, now)
        self._effort, self._room = Effort(memory.resting, now), Room(transaction, now)
        self._admission = Admission(snapshot, transaction, self._room, self._effort, policy, now)
        self._evictions = Evictions(snapshot, memory, self._room, self._accounts, policy, now)

        self._starts: list[Start] = []
        self._reservations: dict[str, Reservation] = {}
        self._reasons: dict[int, reasons.Reason] = {}  # by the ticket's serial
        self._passed_over: dict[Lane, reasons.Reason] = {}
        self._times: list[float] = []
        # Each of these spares the gangs that follow a search with a known answer.
        self._powerless: dict[object, tuple[str, ...]] = {}  # with the budgets that are to blame
        self._too_big: set[int] = set()
        self._contested: Pool = frozenset()  # nodes that an earlier gang is gathering from
        self._closed: dict[tuple[str, str], Ceiling] = {}  # room that an earlier gang is saving up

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
        if at_ceiling := self._ceiling(ticket):
            return at_ceiling
        answer = self._admission.attempt(
            ticket,
            ticket.gang in self._order.apart,
            self._explaining,
        )
        if not isinstance(answer, Start):
            return reasons.NoRoom(answer)
        self._starts.append(answer)
        self._accounts.charge(ticket.lane)
        self._note_borrower(ticket, answer.plan)
        return None

    def make_room(self, ticket: Ticket, blocked: Blocked) -> Blocked | reasons.Evicting:
        """Evict the least that would really start the gang, and keep the freed chips for it."""
        lane, waiting, earlier = ticket.lane, ticket.waiting, self._earlier.get(ticket.gang)
        under_way = earlier if earlier and earlier.hold.reason == "preemption" else None
        if not waiting.vetted or not (under_way or self._may_evict(ticket, blocked)):
            return blocked
        request = waiting.request
        if under_way and reservations.will_do(
            under_way, what_if(self._room.request(ticket)), self._room, self._policy
        ):
            return self._await_victims(ticket, under_way)
        grounds = self._evictions.yielding.to(lane, earlier.borrowers if earlier else ())
        queue = self._accounts.queue_of(lane)
        key = ticket.gang if earlier else (waiting.signature, request.priority, queue, lane.served)
        if not (grounds or under_way) or key in self._powerless:
            return (
                replace(blocked, budgets=names) if (names := self._powerless.get(key)) else blocked
            )
        self._powerless[key] = ()
        if not self._effort.allows(ticket.gang):
            return self._await_victims(ticket, under_way) if under_way else blocked
        if (nodes := self._evictions.nodes_for(ticket, grounds)) is None:
            return blocked
        if not (found := self._evictions.search(ticket, nodes, grounds)):
            self._effort.in_vain(ticket.gang)
            if self._explaining:
                self._powerless[key] = self._evictions.blocking_budgets(ticket, nodes, grounds)
            return replace(blocked, budgets=self._powerless[key])
        del self._powerless[key]
        self._effort.succeeded()
        orders = self._evictions.order(ticket, found.victims, grounds)
        self._orders += orders
        self._awaited[ticket.gang] += len(orders)
        self._transaction.evict({uid for order in orders for uid in order.pods})
        kept = None if found.victims else under_way
        shared = self._accounts.tree.defined
        return self._await_victims(
            ticket,
            reservations.for_preemption(request, found.plan, kept, shared, self._policy, self._now),
        )

    def reserve(self, ticket: Ticket, blocked: Blocked) -> Blocked:
        """Keep chips for the gang as they come free, unless an earlier one is gathering them."""
        gang, waiting, earlier = ticket.gang, ticket.waiting, self._earlier.get(ticket.gang)
        if ticket.lane.chips <= 1 or not waiting.vetted or self._policy.reserve_after == math.inf:
            return blocked
        if isinstance(blocked, reasons.AtCeiling):
            self._save_up(ticket, blocked)
            return blocked
        if blocked.refusal.permanent or waiting.signature in self._too_big:
            return blocked
        pool, start = self._lanes.pool_of(ticket.lane), waiting.since + self._policy.reserve_after
        if pool is self._contested or pool <= self._contested:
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
                self._snapshot.running,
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
        for ticket in self._order.tickets(lambda _: False):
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
        orders = tuple(order for order in self._orders if order.beneficiary in preempting)
        resting = self._effort.resting
        memory = Memory(kept, orders, self._paused, resting, self._evictions.turns, self._use())
        times = [
            *self._times,
            *(reservation.hold.until for reservation in kept.values()),
            *self._paused.values(),
            *resting.values(),
            self._admission.due,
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

    def _ceiling(self, ticket: Ticket) -> reasons.AtCeiling | None:
        """A gang that is coming back had its room already, even if the ceiling has since fallen."""
        lane, accounts = ticket.lane, self._accounts
        if not accounts.tree.defined or ticket.gang in self._snapshot.holds:
            return None
        queue, shares = accounts.queue_of(lane), accounts[lane.resource]
        if ceiling := shares.exceeded(queue, lane.chips):
            return reasons.AtCeiling(ceiling, lane.chips)
        for name in accounts.tree.lineage[queue]:
            if ceiling := self._closed.get((lane.resource, name)):
                return reasons.AtCeiling(ceiling, lane.chips, behind=True)
            if shares.used[name] + lane.chips <= shares.guarantee[name]:
                break
        return None

    def _save_up(self, ticket: Ticket, blocked: reasons.AtCeiling) -> None:
        """Once a gang has waited long under a ceiling, smaller ones stop taking the room."""
        ceiling, key = blocked.ceiling, (ticket.lane.resource, blocked.ceiling.queue)
        start = ticket.waiting.since + self._policy.hold_seconds
        if key in self._closed or ticket.lane.chips > ceiling.chips:
            return
        if self._now < start:
            self._times.append(start)
        elif self._now < (end := start + self._policy.longest_reservation):
            lasting = self._accounts.held_for_good(ceiling.queue, ticket.lane.resource)
            if ticket.lane.chips <= ceiling.chips - lasting:
                self._closed[key] = ceiling
                self._times.append(end)

    def _may_evict(self, ticket: Ticket, blocked: Blocked) -> bool:
        if isinstance(blocked, reasons.AtCeiling):
            hopeless = blocked.behind or blocked.chips > blocked.ceiling.chips
        else:
            hopeless = blocked.refusal.permanent
        # Until the gang may displace them, promised chips would make eviction look needed.
        early = self._admission.is_patient(ticket.waiting)
        paused = ticket.gang in self._paused
        return ticket.waiting.may_preempt and not (hopeless or early or paused)

    def _await_victims(self, ticket: Ticket, reservation: Reservation) -> reasons.Evicting:
        self._reservations[ticket.gang] = reservation
        self._transaction.reserve(reservation.hold)
        self._accounts.charge(ticket.lane)
        self._charged.add(ticket.gang)
        return reasons.Evicting(self._awaited[ticket.gang])

    def _note_borrower(self, ticket: Ticket, plan: Plan) -> None:
        for lender in self._room.lenders(plan) if self._room.gathered else ():
            known = self._reservations[lender]
            self._reservations[lender] = replace(known, borrowers=(*known.borrowers, ticket.gang))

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
