"""Chooses the nodes of a booking, replaces those that break, and says when it cannot be honoured.

`npusched reserve` and every cycle ask the same function.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from npu_core.nodes import SCALING_DOWN, Node, Reservation, booked
from npu_core.options import quoted
from npu_core.placement.reasons import counted
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.snapshot import Running, running_with
from npu_core.steering import Booking
from npu_core.text import utc

NAMED = 3


class Choice(NamedTuple):
    nodes: tuple[str, ...]
    risk: str = ""  # why they may not all be there for the booking. It names no job


class BookingNodes:
    """Chooses for one booking after another. Each keeps its nodes from the others."""

    def __init__(
        self,
        nodes: Mapping[str, Node],
        running: Mapping[str, Running],
        tree: QueueTree,
        bookings: Iterable[Booking],
        earlier: Mapping[str, Reservation],
        now: float,
    ) -> None:
        self._nodes, self._running, self._tree, self._now = nodes, running, tree, now
        self.chosen: dict[Booking, Collection[str]] = {}
        for each in bookings:
            kept = earlier.get(each.name)
            same = kept and (kept.since, kept.until, kept.queue) == (
                each.start,
                each.end,
                each.queue,
            )
            self.chosen[each] = kept.chips.keys() if kept and same else each.nodes

    def choose(self, booking: Booking, *, replacing: bool = True) -> Choice:
        """A node that cannot be replaced stays, since it may come right."""
        kept = sorted(self.chosen.pop(booking, booking.nodes))
        faults = {name: self._fault(booking, name, kept=True) for name in kept}
        sound = [name for name in kept if not faults[name]]
        refused: Counter[str] = Counter()
        if replacing and (lacking := max(booking.count - len(sound), 0)):
            offered = {n: self._fault(booking, n) for n in self._alike(booking) if n not in faults}
            refused.update(filter(None, offered.values()))
            usable = [name for name, fault in offered.items() if not fault]
            sound += self._best(usable, sound, lacking)[:lacking]
        unsound = [name for name in kept if faults[name]][: max(booking.count - len(sound), 0)]
        self.chosen[booking] = nodes = tuple(sorted((*sound, *unsound)))
        if not self._tree.is_leaf(booking.queue):
            return Choice(nodes, f"Queue {quoted(booking.queue)} does not take jobs.")
        if len(sound) >= booking.count:
            return Choice(nodes)
        causes = [f"{name} is {faults[name]}" for name in unsound[:NAMED]]
        causes += (
            f"{counted(n, 'other')} {'is' if n == 1 else 'are'} {why}"
            for why, n in refused.most_common(NAMED)
        )
        can_be_had = f"{len(sound) or 'None'} of its {counted(booking.count, 'node')} can be had"
        return Choice(
            nodes, f"{can_be_had}: {'; '.join(causes) or 'the cluster has no more like them'}."
        )

    def reservation(self, booking: Booking) -> Reservation:
        present = filter(None, map(self._nodes.get, self.chosen[booking]))
        chips = {node.name: node.chips for node in present}
        return booked(booking.name, booking.queue, chips, booking.start, booking.end, self._now)

    def _alike(self, booking: Booking) -> list[str]:
        return [
            name
            for name, node in self._nodes.items()
            if booking.pool in node.pools and booking.super_pod in (-1, node.super_pod)
        ]

    def _best(self, usable: Sequence[str], sound: Iterable[str], lacking: int) -> list[str]:
        """Those that no other booking wants, that keep it in one super-pod, and that are idle."""
        shared = {name for nodes in self.chosen.values() for name in nodes}
        ours = {self._nodes[name].super_pod for name in sound}
        sizes = Counter(self._nodes[name].super_pod for name in usable)

        def cost(name: str) -> tuple[object, ...]:
            node = self._nodes[name]
            size, wanted = sizes[node.super_pod], name in shared or bool(node.reservations)
            near = node.super_pod not in ours, size < lacking, abs(size - lacking), node.super_pod
            return near, node.suspect, wanted, -node.free.bit_count(), node.fault_score, name

        return sorted(usable, key=cost)

    def _fault(self, booking: Booking, name: str, kept: bool = False) -> str | None:
        """What the node is, if that is not sound and free for the whole period."""
        if not (node := self._nodes.get(name)) or not node.chips:
            return "without NPUs" if node else "gone"
        if not node.ready or node.unhealthy or node.network_unhealthy:
            return "faulty"
        if node.withheld or node.cordoned or any(t.key == SCALING_DOWN for t in node.taints):
            return "closed to new jobs"
        pools = (each.pools for each in self._tree.above(booking.queue) if each.pools)
        if any(set(each).isdisjoint(node.pools) for each in pools):
            return "outside the queue's pools"
        for other, nodes in self.chosen.items():
            if name in nodes and other.overlaps(booking):
                return "booked already"
        for each in node.reservations:
            if each.is_drain and each.since < booking.end:
                return f"to be drained at {utc(each.since)}"
            if each.purpose == "spare":
                return "a job's spare"
            if each.purpose == "preemption" and not kept:
                return "being freed for a job"
        staying = any(not self._makes_way(each, booking, kept) for each in self._gangs_on(node))
        return f"used by a job that may run past {utc(booking.start)}" if staying else None

    def _gangs_on(self, node: Node) -> list[Running]:
        pods = (tenant for tenant in node.tenants if tenant.chips and not tenant.terminating)
        away = (self._running.get(each.holder) for each in node.reservations if each.is_allocation)
        return [*(running_with(tenant, self._running) for tenant in pods), *filter(None, away)]

    def _makes_way(self, running: Running, booking: Booking, kept: bool) -> bool:
        """Whether the gang will have ended, can be evicted, or is what the booking is for."""
        if not running.gang:
            return kept  # it is being bound, and so was admitted with the booking in place
        if kept and running.gang.options.queue == booking.queue:
            return True
        if running.ends <= max(booking.start, self._now):
            return running.evictable or running.ends > self._now
        return running.preemptible and running.evictable
