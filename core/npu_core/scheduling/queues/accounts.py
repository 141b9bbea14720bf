"""What each queue uses and asks for, for each kind of chip."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple

from npu_core.nodes import UNITS_PER_SHARED_CHIP, Reservation, workload_of
from npu_core.plans import Refusal
from npu_core.scheduling.allocations import Allocations, Holding
from npu_core.scheduling.queues.shares import Counts, RecentUse, Shares, Use
from npu_core.scheduling.queues.tree import DEFAULT, QueueTree
from npu_core.shapes import HOST_RESOURCES
from npu_core.snapshot import Running, Snapshot, Waiting

ByKind = dict[str, dict[str, float]]  # resource -> queue -> chips


def _by_kind() -> ByKind:
    return defaultdict(lambda: defaultdict(float))


class _Unfilled(NamedTuple):
    """The part of a gang's allocation that only its reservation holds."""

    reservation: Reservation
    resource: str
    queue: str
    chips: float
    leaving: float  # of those, the chips that its own leaving pods still have


class Accounts:
    """The accounts of one decision, which charges them as it goes.

    A gang counts for its pods, or for its reservation's amount if that is more. Leaving pods count
    only against ceilings.
    """

    def __init__(
        self,
        allocations: Allocations,
        tree: QueueTree,
        charged: Mapping[str, str],
        reservations: Iterable[Reservation],
        recent: RecentUse | None = None,
    ) -> None:
        self.allocations, self.tree, self._charged = allocations, tree, charged
        self._recent = recent or RecentUse()
        self._shares: dict[str, Shares] = {}
        self._refusals: dict[tuple[str, str], Refusal | None] = {}
        self._unfilled: dict[str, dict[tuple[str, str], _Unfilled]] = {}  # by workload
        self.used, self._leaving, self._wanted = _by_kind(), _by_kind(), _by_kind()
        unattributed = (
            (holding._replace(queue=charged.get(gang, DEFAULT)), units)
            for (gang, holding), units in allocations.unattributed.items()
        )
        for holding, units in chain(allocations.by_queue.items(), unattributed):
            table = self._leaving if holding.leaving else self.used
            queue = tree.existing(holding.queue)
            table[holding.resource][queue] += units / UNITS_PER_SHARED_CHIP
        for reservation in reservations:
            self.reserve(reservation)

    def __getitem__(self, resource: str) -> Shares:
        if resource not in self._shares:
            tables = self.used, self._leaving, self._wanted, self._recent.mean
            capacity = self.allocations.capacity.get(resource, 0)
            node_size = self.allocations.node_size.get(resource, 1)
            counts = Counts(capacity, node_size, *(table.get(resource, {}) for table in tables))
            self._shares[resource] = Shares(self.tree, resource, counts)
        return self._shares[resource]

    @property
    def resources(self) -> list[str]:
        return sorted(filter(None, self.allocations.capacity))

    def current_use(self) -> Use:
        """For `RecentUse`. It is empty if no queue is defined."""
        return {
            resource: {queue: round(chips, 6) for queue, chips in queues.items() if chips > 1e-6}
            for resource, queues in self.used.items()
            if self.tree.defined and resource not in HOST_RESOURCES
            if any(chips > 1e-6 for chips in queues.values())
        }

    def queue_of(self, waiting: Waiting) -> str:
        return self.tree.charged(waiting.queue, waiting.gang.namespace)

    def queue_of_running(self, running: Running) -> str:
        gang = running.gang
        known = self._charged.get(gang.id if gang else running.id)
        return known or self.tree.charged(running.queue, gang.namespace if gang else "")

    def refusal(self, named: str, namespace: str) -> Refusal | None:
        """Why gangs of the namespace cannot start in the queue that they name."""
        if self.tree.defined and (named, namespace) not in self._refusals:
            queue = self.tree.resolve(named, namespace)
            self._refusals[named, namespace] = self.tree.refusal(queue, namespace)
        return self._refusals.get((named, namespace))

    def reservation_for(self, gang_id: str) -> Reservation | None:
        """The reservation that the gang may use. Its own comes before a sibling's."""
        serving = [each.reservation for each in self._serving(gang_id)]
        return min(serving, key=lambda each: each.holder != gang_id, default=None)

    def paid_for(self, gang_id: str, resource: str, queue: str) -> tuple[float, float]:
        """The chips that the queue already counts for the gang's absent pods.

        The second figure is how many of those its leaving pods still have.
        """
        found = self._serving(gang_id, (resource, queue))
        return sum(each.chips for each in found), sum(each.leaving for each in found)

    def asked(self, waiting: Waiting) -> dict[str, float]:
        """The gang's chips, and its CPU and memory if some queue has a ceiling for those."""
        host = self.tree.limited(waiting.host) if self.tree.host_limits else {}
        return {waiting.resource: waiting.chips, **host}

    def extra(self, waiting: Waiting) -> float:
        """How many more chips its queue would use if the gang started."""
        paid, _ = self.paid_for(waiting.gang.id, waiting.resource, self.queue_of(waiting))
        return max(waiting.chips - paid, 0)

    def want(self, waiting: Waiting, gangs: int) -> None:
        """Note the demand of so many gangs like this one. Call it before asking for shares."""
        if not (waiting.cannot_start or self.refusal(waiting.queue, waiting.gang.namespace)):
            chips = waiting.chips * (gangs - 1) + self.extra(waiting)
            self._wanted[waiting.resource][self.queue_of(waiting)] += chips

    def want_spares(self, kept: Reservation, nodes: int) -> None:
        """Likewise, for the spare nodes that a gang lacks."""
        queue = self.tree.charged(kept.queue, kept.holder.partition("/")[0])
        self._wanted[kept.resource][queue] += nodes * self.allocations.node_size.get(
            kept.resource, 0
        )

    def start(self, waiting: Waiting) -> None:
        """Charge for a gang that starts. It fills its reservations first."""
        if not self.tree.defined:
            return
        queue = self.queue_of(waiting)
        for resource, left in self.asked(waiting).items():
            self.charge(resource, queue, left)
            for each in self._serving(waiting.gang.id, (resource, queue)):
                chips, left = max(each.chips - left, 0), max(left - each.chips, 0)
                self._set(each._replace(chips=chips, leaving=min(each.leaving, chips)))

    def reserve(self, reservation: Reservation) -> None:
        """Charge for what the reservation's amounts add to its holder's pods."""
        holder = reservation.holder
        queue = self.tree.charged(reservation.queue, holder.partition("/")[0])
        if reservation.purpose == "spare":  # these come on top of its pods
            self.charge(reservation.resource, queue, reservation.amount)
            return
        known = {each.resource: each for each in self._held_by(holder)}
        self.release(holder)
        for resource, amount in self.tree.limited(reservation.amounts).items():
            staying, leaving = (
                self.allocations.of(holder, Holding(resource, queue, each))
                for each in (False, True)
            )
            kept, chips, earlier = reservation, max(amount - staying, 0), known.get(resource)
            if earlier and earlier.reservation.is_allocation and not reservation.is_allocation:
                kept, chips = earlier.reservation, max(chips, earlier.chips)
            self._set(_Unfilled(kept, resource, queue, chips, min(leaving, chips)))

    def release(self, holder: str) -> None:
        for each in self._held_by(holder):
            self._drop(holder, each.resource)

    def charge(self, resource: str, queue: str, chips: float, leaving: float = 0) -> None:
        if chips or leaving:
            self.used[resource][queue] += chips
            self._leaving[resource][queue] += leaving
            if shares := self._shares.get(resource):
                shares.charge(queue, chips, leaving)

    def _set(self, unfilled: _Unfilled) -> None:
        holder, resource = unfilled.reservation.holder, unfilled.resource
        self._drop(holder, resource)
        self._unfilled.setdefault(workload_of(holder), {})[holder, resource] = unfilled
        self.charge(resource, unfilled.queue, unfilled.chips, -unfilled.leaving)

    def _drop(self, holder: str, resource: str) -> None:
        if known := self._unfilled.get(workload_of(holder), {}).pop((holder, resource), None):
            self.charge(resource, known.queue, -known.chips, known.leaving)

    def _held_by(self, holder: str) -> list[_Unfilled]:
        table = self._unfilled.get(workload_of(holder), {})
        return [each for (gang, _), each in table.items() if gang == holder]

    def _serving(self, gang_id: str, account: tuple[str, str] | None = None) -> list[_Unfilled]:
        return [
            each
            for each in self._unfilled.get(workload_of(gang_id), {}).values()
            if each.reservation.serves(gang_id)
            if account in (None, (each.resource, each.queue))
        ]


def accounts_of(snapshot: Snapshot, recent: RecentUse | None = None) -> Accounts:
    """For showing, so they are counted even if no queue is defined."""
    allocations = snapshot.allocations.brought_up_to(snapshot.nodes, snapshot.queues.host_limits)
    returning = snapshot.returning.values()
    accounts = Accounts(allocations, snapshot.queues, snapshot.charged, returning, recent)
    for waiting in snapshot.waiting:
        accounts.want(waiting, 1)
    return accounts
