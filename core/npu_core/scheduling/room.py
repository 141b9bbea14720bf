"""The nodes as one gang may use them, with quick answers that spare the planner most calls."""

from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import islice

from npu_core.nodes import Hold, Node
from npu_core.placement.filters.kubernetes import lack_of_room, mismatch
from npu_core.placement.filters.member_classes import held_from
from npu_core.placement.planner import judged_by_signature, node_signature, stands_alone
from npu_core.plans import Plan, Request
from npu_core.scheduling.lanes import Ticket
from npu_core.snapshot import Transaction


class Room:
    """Chips gathered for a waiting gang are noted here and not on the nodes, since they are lent.

    A preemptible gang may borrow them at any time, and another if it ends before they are needed.
    """

    def __init__(self, transaction: Transaction, now: float) -> None:
        self.transaction, self.nodes, self._now = transaction, transaction.nodes, now
        self._requests: dict[int, Request] = {}
        self.gathered: dict[str, Hold] = {}  # by node; no two gangs gather from one
        self._alike: dict[Hashable, dict[str, Node]] | None = None  # the nodes with a free chip
        self._keys: dict[str, Hashable] = {}
        self._seen = 0

    def request(self, ticket: Ticket) -> Request:
        """What the gang asks for, with the time by which it would have ended."""
        request, limit = ticket.waiting.request, ticket.waiting.gang.time_limit
        if limit and ticket.serial not in self._requests:
            self._requests[ticket.serial] = replace(request, ends=self._now + limit)
        return self._requests.get(ticket.serial, request)

    def gather(self, hold: Hold) -> None:
        self.gathered |= dict.fromkeys(hold.chips, hold)
        self._index(hold.chips)

    def lender(self, plan: Plan) -> str | None:
        """The gang whose gathered chips the plan borrows."""
        holds = ((each, self.gathered.get(each.node)) for each in plan.placements)
        return next((h.job for each, h in holds if h and h.chips[each.node] & each.chips), None)

    def view(
        self, ticket: Ticket, names: Iterable[str] | None = None, borrowing: bool = True
    ) -> dict[str, Node]:
        """These nodes, or all, with the holds on them that the gang must respect."""
        nodes = dict(self.nodes) if names is None else {name: self.nodes[name] for name in names}
        for name, hold in self.gathered.items():
            if name in nodes and (not borrowing or self._bars(hold, ticket)):
                firm = hold if borrowing else replace(hold, needed=0.0)
                nodes[name] = replace(nodes[name], holds=(*nodes[name].holds, firm))
        return nodes

    def may_fit(self, ticket: Ticket) -> bool:
        """False only if there are too few free chips, counted node by node."""
        lane = ticket.lane
        if not lane.smallest:
            return True
        seats = 0
        for nodes in self._groups():
            node = next(iter(nodes.values()))
            seats += self._seats(ticket, node, node.free) * len(nodes)
            if seats >= lane.pods:
                return True
        return False

    def shortlist(self, ticket: Ticket) -> list[str] | None:
        """For a lone pod, one node of each sort that has the chips. None if all must be seen."""
        request = ticket.waiting.request
        if not (ticket.lane.smallest and stands_alone(request) and judged_by_signature(request)):
            return None
        member = request.members[0]
        names: list[str] = []
        for nodes in self._groups():
            node = next(iter(nodes.values()))
            if self._seats(ticket, node, node.free):
                suitable = (
                    name
                    for name, each in nodes.items()
                    if name not in member.refused
                    if not (mismatch(member.shape, each) or lack_of_room(member.shape, each))
                )
                names += islice(suitable, 1)
        return names

    def if_stopped(self, ticket: Ticket, gangs: Container[str]) -> list[str] | None:
        """The nodes with chips enough for a pod once these gangs have left. None if too few.

        Nobody is evicted for the sake of a loan, so gathered chips do not count.
        """
        lane, names, seats = ticket.lane, [], 0
        for node in self.nodes.values():
            free = node.free | node.draining
            for tenant in node.tenants:
                if tenant.job in gangs or tenant.terminating:
                    free |= tenant.chips
            if hold := self.gathered.get(node.name):
                free &= ~hold.chips[node.name]
            if here := self._seats(ticket, node, free) if lane.smallest else 1:
                names.append(node.name)
                seats += here
        return names if seats >= lane.pods else None

    def _seats(self, ticket: Ticket, node: Node, free: int) -> int:
        lane = ticket.lane
        if free.bit_count() < lane.smallest or node.resource != lane.resource:
            return 0
        if node.holds:
            free &= ~held_from(self.request(ticket), node)
        if (hold := self.gathered.get(node.name)) and self._bars(hold, ticket):
            free &= ~hold.chips[node.name]
        return free.bit_count() // lane.smallest

    def _bars(self, hold: Hold, ticket: Ticket) -> bool:
        gang = ticket.waiting.gang
        in_time = gang.time_limit and self._now + gang.time_limit <= hold.needed
        return not (in_time or gang.preemptible)

    def _groups(self) -> Iterable[Mapping[str, Node]]:
        if self._alike is None:
            self._alike = {}
            self._index([name for name, node in self.nodes.items() if node.free])
        elif self._seen < len(self.transaction.touched):
            self._index(self.transaction.touched[self._seen :])
        self._seen = len(self.transaction.touched)
        return self._alike.values()

    def _index(self, names: Iterable[str]) -> None:
        if self._alike is None:
            return
        for name in names:
            if (key := self._keys.pop(name, None)) is not None:
                del self._alike[key][name]
                if not self._alike[key]:
                    del self._alike[key]
            if (node := self.nodes[name]).free:
                hold = self.gathered.get(name)
                kept = (hold.job, hold.chips[name]) if hold else None
                self._keys[name] = key = node_signature(node), node.taints, node.soft_shared, kept
                self._alike.setdefault(key, {})[name] = node
