"""The nodes as one gang may use them, with quick answers that spare the planner most calls."""

import math
from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import islice

from npu_core.nodes import Node, Reservation
from npu_core.placement.filters.kubernetes import lack_of_room, mismatch
from npu_core.placement.filters.member_classes import reserved_from
from npu_core.placement.filters.queues import closed_by_queue, is_confined
from npu_core.placement.planner import judged_by_signature, node_signature, stands_alone
from npu_core.placement.topology.reserve import is_idle_in_super_pod
from npu_core.plans import Plan, Request
from npu_core.scheduling.classes import QueuedGang
from npu_core.scheduling.reservations.lending import as_occupied, may_borrow
from npu_core.snapshot import Transaction


def is_local(queued: QueuedGang) -> bool:
    """Whether only the nodes that its pods could take bear on its plan."""
    request = queued.waiting.request
    all_npu = 0 < queued.alike.pods == len(request.members)
    ruled = request.options.tor_affinity or request.options.service
    return all_npu and not ruled and judged_by_signature(request)


class FreeChipIndex:
    """Groups the transaction's nodes by their free chips.

    Chips that a waiting gang has gathered are noted here and not on the nodes, because some gangs
    may borrow them.
    """

    def __init__(self, transaction: Transaction, now: float) -> None:
        self.transaction, self.nodes, self._now = transaction, transaction.nodes, now
        self._requests: dict[int, Request] = {}
        self.gathered: dict[str, Reservation] = {}  # by node; no two gangs gather from one
        self._alike: dict[Hashable, dict[str, Node]] | None = None  # the nodes with a free chip
        self._keys: dict[str, Hashable] = {}
        self._seen = 0

    def request(self, queued: QueuedGang) -> Request:
        """What the gang asks for, with the terms on which it may borrow."""
        if queued.serial not in self._requests:
            self.narrow(queued, queued.waiting.request)
        return self._requests[queued.serial]

    def narrow(self, queued: QueuedGang, request: Request) -> None:
        """From now on the gang asks for this, which may leave it fewer nodes."""
        gang = queued.waiting.gang
        if gang.time_limit or gang.preemptible:
            ends = self._now + (gang.time_limit or math.inf)
            request = replace(request, ends=ends, borrows=gang.preemptible)
        self._requests[queued.serial] = request

    def gather(self, reservation: Reservation) -> None:
        self.gathered |= dict.fromkeys(reservation.chips, reservation)
        self._index(reservation.chips)

    def lender(self, plan: Plan) -> str | None:
        """The gang whose gathered chips the plan borrows."""
        for name, chips in plan.chips.items():
            if (gathered := self.gathered.get(name)) and gathered.chips[name] & chips:
                return gathered.holder
        return None

    def view(
        self, queued: QueuedGang, names: Iterable[str] | None = None, borrowing: bool = True
    ) -> dict[str, Node]:
        """These nodes, or all, with the gathered chips that the gang may not use reserved."""
        nodes = dict(self.nodes) if names is None else {name: self.nodes[name] for name in names}
        for name, gathered in self.gathered.items():
            if name in nodes and not (borrowing and self._lends(gathered, queued)):
                kept = (*nodes[name].reservations, replace(gathered, needed=0.0))
                nodes[name] = replace(nodes[name], reservations=kept)
        return nodes

    def may_fit(self, queued: QueuedGang) -> bool:
        """False only if there are too few free chips, counted node by node."""
        alike = queued.alike
        if not alike.smallest:
            return True
        seats = 0
        for nodes in self._groups():
            node = next(iter(nodes.values()))
            seats += self._seats(queued, node, node.free) * len(nodes)
            if seats >= alike.pods:
                return True
        return False

    def shortlist(self, queued: QueuedGang, spare_nodes: int) -> list[str] | None:
        """For a lone pod, one node of each sort that has the chips. None if all must be seen."""
        request = self.request(queued)
        if not (queued.alike.smallest and stands_alone(request) and judged_by_signature(request)):
            return None
        member = request.members[0]
        names: list[str] = []
        for nodes in self._groups():
            node = next(iter(nodes.values()))
            if self._seats(queued, node, node.free):
                suitable = (
                    name
                    for name, each in nodes.items()
                    if name not in member.refused
                    if not (mismatch(member.shape, each) or lack_of_room(member.shape, each))
                )
                # The planner must see whether a super-pod has more idle nodes than its spares.
                names += islice(suitable, 1 + spare_nodes * is_idle_in_super_pod(node))
        return names

    def if_stopped(self, queued: QueuedGang, gangs: Container[str]) -> list[str] | None:
        """The nodes with chips enough for a pod once these gangs have left. None if too few.

        Gathered chips do not count, because no gang is evicted so that another can borrow.
        """
        alike, names, seats = queued.alike, [], 0
        for each in self.nodes.values():
            node = as_occupied(each, queued.gang)
            free = node.free | node.draining
            for tenant in node.tenants:
                if tenant.job in gangs or tenant.key in gangs or tenant.terminating:
                    free |= tenant.chips
            if reservation := self.gathered.get(node.name):
                free &= ~reservation.chips[node.name]
            if here := self._seats(queued, node, free) if alike.smallest else 1:
                names.append(node.name)
                seats += here
        return names if seats >= alike.pods else None

    def _seats(self, queued: QueuedGang, node: Node, free: int) -> int:
        alike = queued.alike
        if free.bit_count() < alike.smallest or node.resource != alike.sample.resource:
            return 0
        request = self.request(queued)
        if is_confined(request.options) and closed_by_queue(request.options, node):
            return 0
        if node.reservations:
            free &= ~reserved_from(request, node)
        if (reservation := self.gathered.get(node.name)) and not self._lends(reservation, queued):
            free &= ~reservation.chips[node.name]
        return free.bit_count() // alike.smallest

    def _lends(self, gathered: Reservation, queued: QueuedGang) -> bool:
        return may_borrow(queued.waiting.gang, gathered, self._now)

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
                reservation = self.gathered.get(name)
                kept = (reservation.holder, reservation.chips[name]) if reservation else None
                self._keys[name] = key = node_signature(node), node.taints, node.soft_shared, kept
                self._alike.setdefault(key, {})[name] = node
