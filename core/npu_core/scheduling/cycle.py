"""The scheduling cycle: the only code that decides who goes next.

The extender acts on its decisions. The CLI and the simulator call it too, so what they say is
what a cluster would do.
"""

from collections import Counter
from dataclasses import replace

from npu_core.nodes import Node, settled
from npu_core.orders import EvictionOrder
from npu_core.placement.planner import plan
from npu_core.plans import Plan, Refusal, Request
from npu_core.recovery.state import PREEMPTED
from npu_core.scheduling import reasons, reservations
from npu_core.scheduling.decisions import Decisions, Start, Wait
from npu_core.scheduling.effort import Effort, quick
from npu_core.scheduling.eligibility import too_early
from npu_core.scheduling.memory import Memory, Reservation
from npu_core.scheduling.order import in_order
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.pools import Pool, Pools
from npu_core.scheduling.victims import Preemption, candidates, choose_victims
from npu_core.snapshot import Snapshot, Transaction, Waiting

# How long a complete gang leaves chips to one whose pods may still be arriving.
PATIENCE_SECONDS = 1.0


def cycle(snapshot: Snapshot, memory: Memory, policy: SchedulingPolicy, now: float) -> Decisions:
    work = _Cycle(snapshot, memory, policy, now)
    for waiting in in_order(snapshot):  # 1. order
        if obstacle := work.obstacle(waiting):
            work.wait(waiting, obstacle)
        elif refusal := work.admit(waiting):  # 2. admit
            reason = (
                work.make_room(waiting, refusal)  # 3. make room
                or work.reserve(waiting, refusal)  # 4. reserve
            )
            work.wait(waiting, reason)  # 5. explain
    return work.decisions()


class _Cycle:
    def __init__(
        self, snapshot: Snapshot, memory: Memory, policy: SchedulingPolicy, now: float
    ) -> None:
        self._snapshot, self._policy, self._now = snapshot, policy, now
        self._quick = quick(policy.placement)
        self._transaction = transaction = Transaction(snapshot)
        self._pools = Pools(snapshot.nodes, policy.placement)
        self._effort = Effort(memory.resting, now)
        self._starts: list[Start] = []
        self._waits: list[Wait] = []
        self._times: list[float] = []
        self._tentative = set(snapshot.tentative)
        self._budgets = Counter(snapshot.budgets)
        self._lowest_priority: int | None = None
        # Each of these spares the gangs that follow a search with a known answer.
        self._refusals: dict[object, Refusal] = {}
        self._powerless: set[object] = set()
        self._too_big: set[object] = set()
        self._contested: Pool = frozenset()  # nodes that an earlier gang is gathering from

        self._earlier, self._paused = reservations.still_standing(memory, snapshot, policy, now)
        self._reservations: dict[str, Reservation] = {}
        # A waiting gang's chips are kept only from those behind it, so they are reserved anew in
        # its turn. Chips that were freed for a gang are kept from everyone of its priority too.
        for reservation in memory.reservations.values():
            transaction.release(reservation.hold)
        preempting = {g for g, r in self._earlier.items() if r.hold.reason == "preemption"}
        for gang in preempting:
            transaction.reserve(self._earlier[gang].hold)
        orders = [o for o in memory.orders if o.until > now and o.beneficiary in preempting]
        present = transaction.evict({uid for order in orders for uid in order.pods})
        self._orders = [order for order in orders if not present.isdisjoint(order.pods)]

    def obstacle(self, waiting: Waiting) -> reasons.Reason | None:
        """Nothing is planned, evicted or kept for a gang that something else stops."""
        gang = waiting.gang.id
        if waiting.not_before > self._now:
            self._times.append(waiting.not_before)
        hold, nodes = self._snapshot.holds.get(gang), self._snapshot.nodes
        return waiting.obstacle or too_early(waiting.not_before, hold, nodes, self._now)

    def admit(self, waiting: Waiting) -> Refusal | None:
        """Start the gang if it fits, or say why it does not."""
        gang, key = waiting.gang.id, self._question(waiting)
        if earlier := self._earlier.get(gang):
            self._transaction.release(earlier.hold)
        answer = self._refusals.get(key) or self._plan(waiting.request)
        if isinstance(answer, Plan):
            self._start(Start(waiting, answer))
            return None
        self._refusals[key] = answer
        patient = self._now < waiting.since + PATIENCE_SECONDS
        if self._tentative and not answer.permanent and patient:
            self._times.append(waiting.since + PATIENCE_SECONDS)
        elif self._tentative and not answer.permanent and (start := self._displace(waiting)):
            self._start(start)
            return None
        return answer

    def make_room(self, waiting: Waiting, refusal: Refusal) -> reasons.Reason | None:
        """Evict the least that would really start the gang, and keep the freed chips for it."""
        gang, key = waiting.gang.id, self._question(waiting)
        earlier = self._earlier.get(gang)
        under_way = earlier is not None and earlier.hold.reason == "preemption"
        if not waiting.vetted or not (under_way or self._may_evict(waiting, refusal)):
            return None
        if not (found := self._search_victims(waiting)):
            self._powerless.add(key)
            return None
        for victim in (self._snapshot.running[each] for each in found.victims):
            assert victim.gang
            until = self._now + self._policy.order_seconds
            self._orders.append(EvictionOrder(victim.gang.id, victim.pods, PREEMPTED, until, gang))
            self._budgets -= Counter(victim.budgets)
        self._transaction.evict({uid for order in self._orders for uid in order.pods})
        kept = earlier if under_way and not found.victims else None
        self._keep(reservations.for_preemption(waiting, found.plan, kept, self._policy, self._now))
        return reasons.Evicting(sum(order.beneficiary == gang for order in self._orders))

    def reserve(self, waiting: Waiting, refusal: Refusal) -> reasons.Reason:
        """Keep chips for the gang as they come free, unless an earlier one is gathering them."""
        gang, request, key = waiting.gang.id, waiting.request, self._question(waiting)
        earlier, start = self._earlier.get(gang), waiting.since + self._policy.reserve_after
        several = sum(member.shape.count for member in request.members) > 1
        if refusal.permanent or not several or not waiting.vetted or key in self._too_big:
            return reasons.NoRoom(refusal)
        pool = self._pools.of(request)
        if pool <= self._contested:
            self._too_big.add(key)
        elif gang in self._paused:
            self._contested |= pool  # the pause is for gangs that fit now, not for the next in line
        elif not earlier and self._now < start:
            self._times.append(start)
        elif earlier or self._effort.allows(gang):
            found = reservations.for_waiting(
                _what_if(request, self._contested),
                self._transaction.nodes,
                self._snapshot.running,
                earlier,
                replace(self._policy, placement=self._quick),
                self._now,
            )
            if found:
                self._contested |= pool
                self._keep(found)
                return reasons.NoRoom(refusal, found.hold)
            self._too_big.add(key)
            self._effort.in_vain(gang)
        return reasons.NoRoom(refusal)

    def wait(self, waiting: Waiting, reason: reasons.Reason) -> None:
        earlier = self._earlier.get(waiting.gang.id)
        if earlier and waiting.gang.id not in self._reservations:
            self._transaction.release(earlier.hold)
            self._refusals.clear()
        in_line = isinstance(reason, reasons.NoRoom | reasons.Evicting)
        in_line = in_line and not reasons.is_permanent(reason)
        ahead = self._pools.join(self._pools.of(waiting.request)) if in_line else 0
        self._waits.append(Wait(waiting, reason, ahead))

    def decisions(self) -> Decisions:
        preempting = {g for g, r in self._reservations.items() if r.hold.reason == "preemption"}
        orders = tuple(order for order in self._orders if order.beneficiary in preempting)
        memory = Memory(self._reservations, orders, self._paused, self._effort.resting)
        times = [
            *self._times,
            *(reservation.hold.until for reservation in self._reservations.values()),
            *self._paused.values(),
            *memory.resting.values(),
        ]
        due = self._now if self._effort.cut_short else min(times, default=None)
        return Decisions(self._starts, self._waits, memory, due)

    def _question(self, waiting: Waiting) -> object:
        """Equal for gangs that would get the same answer, given the holds that each may pass."""
        gang, request = waiting.gang.id, waiting.request
        if gang in self._snapshot.holds or gang in self._earlier:
            return gang
        holds = self._snapshot.holds.values()
        barring = sum(hold.bars(gang, request.priority, request.created) for hold in holds)
        return waiting.signature, request.priority, barring

    def _plan(self, request: Request) -> Plan | Refusal:
        answer = plan(request, self._transaction.nodes, self._quick)
        if isinstance(answer, Refusal) and answer.gave_up and self._effort.allows(request.job):
            answer = plan(request, self._transaction.nodes, self._policy.placement)
            if isinstance(answer, Refusal):
                self._effort.in_vain(request.job, exhausted=answer.gave_up)
        return answer

    def _start(self, start: Start) -> None:
        self._transaction.assume(start.waiting.request, start.plan)
        self._starts.append(start)
        if start.displaces or start.waiting.gang.id in self._earlier:
            self._refusals.clear()  # it may have left chips that were out of reach before

    def _displace(self, waiting: Waiting) -> Start | None:
        """Take the chips promised to incomplete gangs, if that starts this one."""
        transaction, before = self._transaction, self._transaction.checkpoint()
        transaction.forget(self._tentative)
        answer = self._plan(waiting.request)
        transaction.roll_back(before)
        if isinstance(answer, Refusal):
            return None
        used = (transaction.nodes[placement.node] for placement in answer.placements)
        displaced = self._tentative & {tenant.job for node in used for tenant in node.tenants}
        transaction.forget(displaced)
        self._tentative -= displaced
        return Start(waiting, answer, displaced)

    def _may_evict(self, waiting: Waiting, refusal: Refusal) -> bool:
        if not (self._policy.preemption and waiting.may_preempt):
            return False
        if self._lowest_priority is None:
            priorities = (each.priority for each in self._snapshot.running.values())
            self._lowest_priority = min(priorities, default=2**31)
        gang = waiting.gang.id
        hopeless = refusal.permanent or self._question(waiting) in self._powerless
        # Until the gang may displace them, promised chips would make eviction look needed.
        early = bool(self._tentative) and self._now < waiting.since + PATIENCE_SECONDS
        if hopeless or early or gang in self._paused:
            return False
        return self._lowest_priority < waiting.request.priority and self._effort.allows(gang)

    def _search_victims(self, waiting: Waiting) -> Preemption | None:
        """With no victims if what is already leaving makes room enough."""
        request = _what_if(waiting.request)
        nodes: dict[str, Node] = {n: settled(node) for n, node in self._transaction.nodes.items()}
        if isinstance(answer := plan(request, nodes, self._quick), Plan):
            return Preemption((), answer)
        running = candidates(request, nodes, self._snapshot.running)
        found = choose_victims(request, nodes, running, self._budgets, self._quick)
        if not found:
            self._effort.in_vain(waiting.gang.id)
        return found

    def _keep(self, reservation: Reservation) -> None:
        self._reservations[reservation.hold.job] = reservation
        self._transaction.reserve(reservation.hold)


def _what_if(request: Request, closed: Pool = frozenset()) -> Request:
    """kube-scheduler offers no full node, which says nothing about that node once it is emptied."""
    return replace(request, members=tuple(replace(m, refused=closed) for m in request.members))
