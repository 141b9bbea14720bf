"""Makes room for a gang: chooses the victims, and orders them out."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from heapq import nsmallest

from npu_core.nodes import settled
from npu_core.orders import EvictionOrder
from npu_core.placement.filters.member_classes import held_from
from npu_core.placement.planner import judged_by_signature, plan, stands_alone
from npu_core.plans import Plan, Request
from npu_core.scheduling import reservations
from npu_core.scheduling.accounts import Accounts
from npu_core.scheduling.effort import Effort, quick
from npu_core.scheduling.lanes import Lane, Ticket
from npu_core.scheduling.memory import Memory, Reservation, Turn
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.room import Room
from npu_core.scheduling.victims import Preemption, Terms, candidates, choose_victims
from npu_core.scheduling.yielding import BORROWED, OVERRAN, RECLAIMED, YIELDED, Grounds, Yielding
from npu_core.snapshot import Snapshot

LIKELY_NODES = 12  # searched first, with two more for each pod

Budgets = tuple[str, ...]  # the disruption budgets that stand in the way, if any do


class Evictions:
    def __init__(
        self,
        snapshot: Snapshot,
        memory: Memory,
        room: Room,
        accounts: Accounts,
        effort: Effort,
        policy: SchedulingPolicy,
        now: float,
    ) -> None:
        self._snapshot, self._room, self._accounts = snapshot, room, accounts
        self._effort, self._policy, self._now = effort, policy, now
        self._budgets = snapshot.budgets
        self._in_vain: dict[object, Budgets] = {}  # spares like gangs the same search
        self.orders: list[EvictionOrder] = []
        self.turns = self._earlier_turns = memory.turns
        self.yielding = Yielding(snapshot, accounts, memory.turns, policy, now)

    def resume(self, orders: Iterable[EvictionOrder]) -> None:
        """Keep the orders of earlier cycles that are still to be carried out."""
        standing = [order for order in orders if order.until > self._now]
        present = self._room.transaction.evict({uid for order in standing for uid in order.pods})
        self.orders = [order for order in standing if not present.isdisjoint(order.pods)]

    def make_room(
        self, ticket: Ticket, earlier: Reservation | None, borrowers: Collection[str], explain: bool
    ) -> Reservation | Budgets:
        """The chips that will come free for the gang, once any victims are ordered out."""
        lane, request = ticket.lane, ticket.waiting.request
        under_way = earlier if earlier and earlier.hold.reason == "preemption" else None
        if under_way and self._will_do(ticket, under_way):
            return under_way
        alike = (
            ticket.waiting.signature,
            request.priority,
            self._accounts.queue_of(lane),
            lane.served,
        )
        if (key := ticket.gang if earlier or borrowers else alike) in self._in_vain:
            return self._in_vain[key]
        if not self._effort.allows(ticket.gang):
            return under_way or ()
        grounds = self.yielding.to(lane, borrowers)
        if not (grounds or under_way):
            return self._in_vain.setdefault(key, ())
        if (names := self._room.if_stopped(ticket, grounds)) is None:
            if any(each.cause == RECLAIMED for each in grounds.values()):
                self._effort.in_vain(ticket.gang)  # every queue may ask, and each has to count anew
            return self._in_vain.setdefault(key, ())
        if not (found := self._search(ticket, names, grounds, self._budgets)):
            self._effort.in_vain(ticket.gang)
            budgets = self._blocking_budgets(ticket, names, grounds) if explain else ()
            return self._in_vain.setdefault(key, budgets)
        self._effort.succeeded()
        self._order(ticket, found.victims, grounds)
        kept, shared = None if found.victims else under_way, self._accounts.tree.defined
        return reservations.for_preemption(
            request, found.plan, kept, shared, self._policy, self._now
        )

    def _will_do(self, ticket: Ticket, reservation: Reservation) -> bool:
        """Whether the chips that are being freed for the gang will still start it."""
        if not reservation.hold.chips.keys() <= self._room.nodes.keys():
            return False
        nodes = {name: settled(self._room.nodes[name]) for name in reservation.hold.chips}
        request = what_if(self._room.request(ticket))
        for name, chips in reservation.hold.chips.items():
            if chips & (~nodes[name].free | held_from(request, nodes[name])):
                return False
        return isinstance(plan(request, nodes, quick(self._policy.placement)), Plan)

    def _search(
        self,
        ticket: Ticket,
        roomy: list[str],
        grounds: Mapping[str, Grounds],
        budgets: Mapping[str, int],
    ) -> Preemption | None:
        """Try the likeliest of the `roomy` nodes first, unless other nodes bear on the answer."""
        lane, request = ticket.lane, ticket.waiting.request
        options = request.options
        local = judged_by_signature(request) and not (options.tor_affinity or options.service)
        # Under a ceiling, a victim can help from anywhere.
        if not (local and lane.pods == len(request.members) and self._fits(lane)):
            return self._search_among(ticket, None, grounds, budgets)
        if len(roomy) > (enough := LIKELY_NODES + 2 * lane.pods):
            likely = nsmallest(enough, roomy, key=partial(self._price, lane, grounds))
            if found := self._search_among(ticket, likely, grounds, budgets):
                return found
        return self._search_among(
            ticket, roomy if stands_alone(request) else None, grounds, budgets
        )

    def _price(
        self, lane: Lane, grounds: Mapping[str, Grounds], name: str
    ) -> tuple[tuple[int, ...], float, float]:
        """Roughly what room for one pod costs there: the highest rank, the chips and the age."""
        node, offers = self._room.nodes[name], []
        missing = lane.smallest - (node.free | node.draining).bit_count()
        for tenant in node.tenants:
            if tenant.terminating:
                missing -= tenant.chips.bit_count()
            elif tenant.chips and (found := grounds.get(tenant.job)):
                victim = self._snapshot.running[tenant.job]
                chips = max(victim.chips, lane.chips if found.cause == RECLAIMED else 0)
                cost = chips / min(lane.pods, len(victim.pods) or 1)
                offers.append((found.rank, cost, -victim.created, tenant.chips.bit_count()))
        rank: tuple[int, ...] = ()
        total = age = 0.0
        for offer in sorted(offers):
            if missing > 0:
                rank, total, age, missing = offer[0], total + offer[1], offer[2], missing - offer[3]
        return rank, total, age

    def _search_among(
        self,
        ticket: Ticket,
        names: list[str] | None,
        grounds: Mapping[str, Grounds],
        budgets: Mapping[str, int],
    ) -> Preemption | None:
        """With no victims if what is already leaving makes room enough."""
        lane, request = ticket.lane, what_if(self._room.request(ticket))
        policy, view = (
            quick(self._policy.placement),
            self._room.view(ticket, names, borrowing=False),
        )
        nodes = {name: settled(node) for name, node in view.items()}
        if self._fits(lane) and isinstance(answer := plan(request, nodes, policy), Plan):
            return Preemption((), answer)
        running = candidates(request, nodes, self._snapshot.running)
        running = {victim: each for victim, each in running.items() if victim in grounds}
        reclaimed = {victim for victim in running if grounds[victim].cause == RECLAIMED}
        terms = Terms(
            ranks={victim: grounds[victim].rank for victim in running},
            rationed=reclaimed,
            permits=lambda some: self.yielding.may_reclaim(lane, reclaimed.intersection(some)),
            suffices=lambda some: self._fits(lane, some),
            least_npus=int(lane.chips) if reclaimed else 0,
        )
        return choose_victims(request, nodes, running, budgets, policy, terms)

    def _blocking_budgets(
        self, ticket: Ticket, roomy: list[str], grounds: Mapping[str, Grounds]
    ) -> Budgets:
        running = self._snapshot.running
        if not (names := {name for victim in grounds for name in running[victim].budgets}):
            return ()
        found = self._search(ticket, roomy, grounds, dict.fromkeys(names, 2**31))
        spent: Counter[str] = Counter()
        for victim in found.victims if found else ():
            spent.update(running[victim].budgets)
        return tuple(sorted(name for name in spent if spent[name] > self._budgets.get(name, 0)))

    def _fits(self, lane: Lane, victims: Collection[str] = ()) -> bool:
        """Whether the gang is under its queue's ceilings once the victims have gone."""
        if not self._accounts.tree.defined:
            return True
        freed = self.yielding.chips_by_queue(lane, victims)
        queue = self._accounts.queue_of(lane)
        return not self._accounts[lane.resource].exceeded(queue, lane.chips, freed)

    def _order(
        self, ticket: Ticket, victims: Iterable[str], grounds: Mapping[str, Grounds]
    ) -> None:
        pods: set[str] = set()
        until = self._now + self._policy.order_seconds
        for victim in map(self._snapshot.running.__getitem__, victims):
            assert victim.gang
            cause = grounds[victim.id].cause
            self.orders.append(
                EvictionOrder(victim.gang.id, victim.pods, cause, until, ticket.gang)
            )
            pods.update(victim.pods)
            if victim.budgets:
                self._budgets = Counter(self._budgets) - Counter(victim.budgets)
            if self._accounts.tree.defined:
                queue = self.yielding.queue_of(victim)
                self._accounts[victim.resource].charge(queue, -victim.chips)
            if cause in (YIELDED, OVERRAN) and grounds[victim.id] is not BORROWED:
                self._end_turn(victim.id, Turn(self.yielding.served(victim), self._now))
        self._room.transaction.evict(pods)

    def _end_turn(self, gang: str, turn: Turn) -> None:
        """Forget the gangs that are gone, allowing each the time to have its pods made again."""
        if self.turns is self._earlier_turns:
            known = {*self._snapshot.running, *(each.gang.id for each in self._snapshot.waiting)}
            recently = self._now - self._policy.order_seconds - self._policy.hold_seconds
            self.turns = {g: t for g, t in self.turns.items() if g in known or t.ended > recently}
        self.turns = {**self.turns, gang: turn}


def what_if(request: Request, closed: frozenset[str] = frozenset()) -> Request:
    """kube-scheduler offers no full node, which says nothing about that node once it is emptied."""
    if all(member.refused == closed for member in request.members):
        return request
    return replace(request, members=tuple(replace(m, refused=closed) for m in request.members))
