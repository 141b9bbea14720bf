"""Charges a queue for the booked chips that stand idle."""

from collections.abc import Callable, Mapping

from npu_core.nodes import Node, Reservation
from npu_core.plans import Plan
from npu_core.scheduling.allocations import Allocations

Charge = Callable[[str, str, float], None]  # takes a key, a queue and a number of chips


class IdleBooked:
    """The chips of bookings that have begun, as far as no gang uses, borrows or returns to them."""

    def __init__(self, allocations: Allocations, charge: Charge) -> None:
        self._allocations, self._charge = allocations, charge
        self._idle: dict[str, tuple[str, int]] = {}  # by node: the queue, and a mask
        self.nodes_of: dict[str, set[str]] = {}  # by queue, whether they are idle or not

    def add(self, booking: Reservation) -> None:
        if not booking.has_begun:
            return
        self.nodes_of.setdefault(booking.queue, set()).update(booking.chips)
        for node in filter(None, map(self._allocations.nodes.get, booking.chips)):
            self._set(node.name, booking.queue, _idle_on(node))

    def fill(self, chips: Mapping[str, int]) -> None:
        """These chips are now charged to some gang."""
        for name in chips.keys() & self._idle.keys() if self._idle else ():
            queue, idle = self._idle[name]
            self._set(name, queue, idle & ~chips[name])

    def credit(self, queue: str, key: str, plan: Plan | None = None) -> int:
        """What the queue's ceilings overlook for a gang of its own with this plan, or at best.

        A gang that keeps to the booked nodes must only fit beside the queue's other gangs.
        """
        if not (booked := self.nodes_of.get(queue)):
            return 0
        taken = (
            plan.chips if plan and not plan.chips.keys() <= booked else dict.fromkeys(booked, -1)
        )
        return sum(
            (self._idle[name][1] & taken[name]).bit_count()
            for name in booked & taken.keys() & self._idle.keys()
            if key in self._allocations.keys_on(name)
        )

    def _set(self, name: str, queue: str, idle: int) -> None:
        _, before = self._idle.get(name, (queue, 0))
        self._idle[name] = queue, idle
        for key in self._allocations.keys_on(name):
            self._charge(key, queue, idle.bit_count() - before.bit_count())


def _idle_on(node: Node) -> int:
    idle = 0 if node.withheld or node.cordoned else node.free | node.draining
    for each in node.reservations:
        if each.is_allocation or each.purpose == "preemption":
            idle &= ~each.chips[node.name]
    return idle
