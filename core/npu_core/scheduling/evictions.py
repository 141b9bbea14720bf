"""Makes room for a gang: chooses the victims, and orders them out."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from npu_core.nodes import Node, settled
from npu_core.orders import EvictionOrder
from npu_core.placement.planner import judged_by_signature, plan, stands_alone
from npu_core.plans import Plan, Request
from npu_core.scheduling.accounts import Accounts
from npu_core.scheduling.effort import quick
from npu_core.scheduling.lanes import Lane, Ticket
from npu_core.scheduling.memory import Memory, Turn
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.room import Room
from npu_core.scheduling.victims import Preemption, Terms, candidates, choose_victims
from npu_core.scheduling.yielding import BORROWED, OVERRAN, RECLAIMED, YIELDED, Grounds, Yielding
from npu_core.snapshot import Snapshot


class Evictions:
    def __init__(
        self,
        snapshot: Snapshot,
        memory: Memory,
        room: Room,
        accounts: Accounts,
        policy: SchedulingPolicy,
        now: float,
    ) -> None:
        self._snapshot, self._room, self._accounts = snapshot, room, accounts
        self._policy, self._now = policy, now
        self._budgets = snapshot.budgets
        self.turns = memory.turns
        self.yielding = Yielding(snapshot, accounts, memory.turns, policy, now)

    def nodes_for(self, ticket: Ticket, grounds: Mapping[str, Grounds]) -> dict[str, Node] | None:
        """The nodes to search, once what is leaving has left. None if no search could succeed."""
        names = self._room.if_stopped(ticket, grounds)
        if names is None:
            return None
        # Under a ceiling, a victim can help from anywhere.
        request = ticket.waiting.request
        local = stands_alone(request) and judged_by_signature(request)
        local = local and self._within(ticket.lane, ())
        nodes = self._room.view(ticket, names if local else None)
        return {name: settled(node) for name, node in nodes.items()}

    def search(
        self,
        ticket: Ticket,
        nodes: Mapping[str, Node],
        grounds: Mapping[str, Grounds],
    ) -> Preemption | None:
        """With no victims if what is already leaving makes room enough."""
        return self._search(ticket, nodes, grounds, self._budgets)

    def blocking_budgets(
        self,
        ticket: Ticket,
        nodes: Mapping[str, Node],
        grounds: Mapping[str, Grounds],
    ) -> tuple[str, ...]:
        """After a search in vain, the disruption budgets without which it would have succeeded."""
        running = self._snapshot.running
        names = {name for victim in grounds for name in running[victim].budgets}
        if not names:
            return ()
        found = self._search(ticket, nodes, grounds, dict.fromkeys(names, 2**31))
        spent: Counter[str] = Counter()
        for victim in found.victims if found else ():
            spent.update(running[victim].budgets)
        return tuple(sorted(name for name in spent if spent[name] > self._budgets.get(name, 0)))

    def order(
        self, ticket: Ticket, victims: Iterable[str], grounds: Mapping[str, Grounds]
    ) -> list[EvictionOrder]:
        orders, until = [], self._now + self._policy.order_seconds
        for victim in map(self._snapshot.running.__getitem__, victims):
            assert victim.gang
            cause = grounds[victim.id].cause
            orders.append(EvictionOrder(victim.gang.id, victim.pods, cause, until, ticket.gang))
            if victim.budgets:
                self._budgets = Counter(self._budgets) - Counter(victim.budgets)
            if self._accounts.tree.defined:
                queue = self.yielding.queue_of(victim)
                self._accounts[victim.resource].charge(queue, -victim.chips)
            if cause in (YIELDED, OVERRAN) and grounds[victim.id] is not BORROWED:
                self._end_turn(victim.id, Turn(self.yielding.served(victim), self._now))
        return orders

    def _end_turn(self, gang: str, turn: Turn) -> None:
        """Forget the gangs that are gone, allowing each the time to have its pods made again."""
        waiting = {each.gang.id for each in self._snapshot.waiting}
        recently = self._now - self._policy.order_seconds - self._policy.hold_seconds
        self.turns = {
            other: each
            for other, each in self.turns.items()
            if other in waiting or other in self._snapshot.running or each.ended > recently
        } | {gang: turn}

    def _search(
        self,
        ticket: Ticket,
        nodes: Mapping[str, Node],
        grounds: Mapping[str, Grounds],
        budgets: Mapping[str, int],
    ) -> Preemption | None:
        policy = quick(self._policy.placement)
        lane, request = ticket.lane, what_if(self._room.request(ticket))
        if self._within(lane, ()) and isinstance(answer := plan(request, nodes, policy), Plan):
            return Preemption((), answer)
        allowed = {victim: self._snapshot.running[victim] for victim in grounds}
        reclaimed = {victim for victim, each in grounds.items() if each.cause == RECLAIMED}
        terms = Terms(
            ranks={victim: each.rank for victim, each in grounds.items()},
            rationed=reclaimed,
            permits=lambda victims: (
                not reclaimed or self.yielding.may_reclaim(lane, reclaimed.intersection(victims))
            ),
            suffices=lambda victims: self._within(lane, victims),
            least_npus=int(lane.chips) if reclaimed else 0,
        )
        running = candidates(request, nodes, allowed)
        return choose_victims(request, nodes, running, budgets, policy, terms)

    def _within(self, lane: Lane, victims: Collection[str]) -> bool:
        """Whether the gang is under its queue's ceilings once the victims have gone."""
        if not self._accounts.tree.defined:
            return True
        freed = self.yielding.chips_by_queue(lane, victims)
        queue = self._accounts.queue_of(lane)
        return not self._accounts[lane.resource].exceeded(queue, lane.chips, freed)


def what_if(request: Request, closed: frozenset[str] = frozenset()) -> Request:
    """kube-scheduler offers no full node, which says nothing about that node once it is emptied."""
    if all(member.refused == closed for member in request.members):
        return request
    return replace(request, members=tuple(replace(m, refused=closed) for m in request.members))
