"""The cluster at one moment, and the changes that one decision tries out on it."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum

from npu_core.nodes import Node, Reservation, Tenant, occupy, settled, vacate
from npu_core.plans import Plan, Request
from npu_core.scheduling.allocations import Allocations
from npu_core.scheduling.disruption import Budgets, CannotStop
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.scheduling.reasons import Reason
from npu_core.shapes import host_amounts
from npu_core.steering import Booking, Pause
from npu_core.workloads import Gang, Pod, chips_for


@dataclass(frozen=True, slots=True)
class Waiting:
    """A gang with pods that have no place yet."""

    gang: Gang
    request: Request
    signature: int  # equal for requests that the same nodes would refuse alike
    since: float  # when the last of the pods that it asks for appeared
    cannot_start: Reason | None = None  # what stops it, however many chips are free
    # kube-scheduler has looked at every member and objects to nothing that eviction cannot cure.
    vetted: bool = True
    may_preempt: bool = True
    not_before: float = 0.0  # the end of its back-off after a crash
    admitted_to: str = ""  # its queue, if it is joining its own pods or coming back
    doubted: bool = False  # a rule that we do not model may keep it from the nodes that we plan
    pause: Pause | None = None  # it holds unless the gang has an allocation
    top: float = 0.0  # when an administrator put it first in line
    resource: str = field(init=False)
    chips: float = field(init=False)  # as its queue would be charged for them

    def __post_init__(self) -> None:
        shapes = [member.shape for member in self.request.members if member.shape.resource]
        resource, options = shapes[0].resource if shapes else "", self.request.options
        chips = sum(chips_for(shape, options) for shape in shapes if shape.resource == resource)
        object.__setattr__(self, "resource", resource)
        object.__setattr__(self, "chips", chips)

    @property
    def host(self) -> dict[str, float]:
        return host_amounts(member.shape for member in self.request.members)

    @property
    def queue(self) -> str:
        """As it is named. `QueueTree` turns that into a queue."""
        return self.admitted_to or self.gang.queue


class Lifetime(Enum):
    FINITE = "finite"  # a batch job
    UNKNOWN = "unknown"  # a bare pod may be a job or a server
    ENDLESS = "endless"  # a service, whose pods are replaced for as long as it exists


@dataclass(frozen=True, slots=True)
class Running:
    """What one eviction would take: a gang's pods and reserved chips, or one independent pod."""

    id: str  # the gang's id, or the UID of the one pod
    priority: int = 0
    created: float = 0.0
    budgets: Mapping[str, int] = field(default_factory=dict)  # what it costs disruption budgets
    gang: Gang | None = None
    pods: tuple[str, ...] = ()  # none while the gang restarts
    chips: float = 0  # as its queue is charged for them
    started: float = 0.0
    lifetime: Lifetime = Lifetime.FINITE
    evictable: bool = True
    resource: str = ""
    ends: float = math.inf  # by its time limit
    preemptible: bool = False
    queue: str = ""  # as it is named
    ready: bool = True  # False for a service's pod that does not serve
    host: Mapping[str, float] = field(default_factory=dict)  # its CPU and memory
    loss: float = 1.0  # what it loses by an eviction, for each chip, against a batch job
    may_move: bool = False  # it can be restarted elsewhere now
    last_move: float = 0.0

    def amount_of(self, resource: str) -> float:
        return self.chips if resource == self.resource else self.host.get(resource, 0)


_UNKNOWN = Running("", lifetime=Lifetime.UNKNOWN)


def running_with(tenant: Tenant, running: Mapping[str, Running]) -> Running:
    """What is evicted together with the tenant. It has no `id` if the tenant is yet to be bound."""
    return running.get(tenant.job) or running.get(tenant.key) or _UNKNOWN


@dataclass(frozen=True, slots=True)
class MoveRequest:
    """Asks the cycle to restart a gang elsewhere, or at another size."""

    gang: Gang
    cause: str
    pods: tuple[Pod, ...] = ()  # those that must leave their nodes
    cannot_stop: CannotStop | None = None
    closed: frozenset[str] = frozenset()  # nodes that no pod may go to
    sizes: range = range(0)  # for an elastic gang: it gets the largest that fits
    beneficiary: Gang | None = None  # for which its node is cleared
    asked_on: str = ""  # the UID of the pod whose annotation asks for it


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Nothing in it changes afterwards, so a decision may take its time, in any thread."""

    nodes: Mapping[str, Node]
    waiting: Collection[Waiting] = ()
    running: Mapping[str, Running] = field(default_factory=dict)
    # The reservations of gangs that are coming back, by holder. The cycle's are in its memory.
    returning: Mapping[str, Reservation] = field(default_factory=dict)
    budgets: Budgets = field(default_factory=Budgets)
    tentative: Set[str] = frozenset()  # gangs that were promised chips for pods yet to appear
    queues: QueueTree = field(default_factory=QueueTree)
    # The queue of each gang whose pods do not say which one admitted them.
    charged: Mapping[str, str] = field(default_factory=dict)
    # An earlier count of the nodes' tenants. Only nodes that differ from it are counted again.
    allocations: Allocations = field(default_factory=Allocations)
    moves: Sequence[MoveRequest] = ()
    with_spares: Mapping[str, Gang] = field(default_factory=dict)  # the gangs that ask for some
    bookings: Sequence[Booking] = ()
    idle: Set[str] = frozenset()  # the gangs that are past their queue's `idleTimeout`


class Transaction:
    """A working copy of a snapshot's nodes."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.nodes = dict(snapshot.nodes)
        self.touched: list[str] = []  # the node of every change, also of those undone
        self._undo: list[Node] = []

    @contextmanager
    def what_if(self) -> Iterator[None]:
        """Undo the changes that are made inside the block."""
        checkpoint = len(self._undo)
        yield
        while len(self._undo) > checkpoint:
            node = self._undo.pop()
            self.nodes[node.name] = node
            self.touched.append(node.name)

    def assume(self, request: Request, plan: Plan) -> None:
        for placement in plan.placements:
            self._put(occupy(self.nodes[placement.node], [request.tenant(placement)]))

    def forget(self, gangs: Set[str]) -> None:
        """Take back what was promised to these gangs."""
        for node in list(self.nodes.values()):
            if leaving := [tenant for tenant in node.tenants if tenant.job in gangs]:
                self._put(vacate(node, leaving))

    def remove(self, pods: Collection[Pod]) -> None:
        uids = {pod.uid for pod in pods}
        for node in self._on({pod.node for pod in pods}):
            self._put(vacate(node, [tenant for tenant in node.tenants if tenant.key in uids]))

    def evict(self, pods: Set[str]) -> set[str]:
        """Mark these pods as leaving. Returns those of them that are still on a node."""
        found: set[str] = set()
        for node in list(self.nodes.values()) if pods else ():
            if here := {tenant.key for tenant in node.tenants if tenant.key in pods}:
                found |= here
                marked = (
                    replace(t, terminating=True) if t.key in here else t for t in node.tenants
                )
                self._put(replace(node, tenants=tuple(marked)))
        return found

    def settle(self) -> None:
        """Let everything that is leaving leave."""
        for node in list(self.nodes.values()):
            if (after := settled(node)) is not node:
                self._put(after)

    def reserve(self, reservation: Reservation) -> None:
        for node in self._on(reservation.chips):
            self._put(replace(node, reservations=(*node.reservations, reservation)))

    def release(self, reservation: Reservation) -> None:
        key = reservation.holder, reservation.purpose
        for node in self._on(reservation.chips):
            kept = tuple(each for each in node.reservations if (each.holder, each.purpose) != key)
            if len(kept) < len(node.reservations):
                self._put(replace(node, reservations=kept))

    def revoke(self, reservation: Reservation) -> None:
        """Mark an evicted gang's reserved chips as leaving. They are free once it has let go."""
        self.release(reservation)
        for node in self._on(reservation.chips):
            idle = node.free & reservation.chips[node.name]
            self._put(replace(node, free=node.free & ~idle, draining=node.draining | idle))

    def _on(self, names: Iterable[str]) -> Iterable[Node]:
        return (self.nodes[name] for name in names if name in self.nodes)

    def _put(self, node: Node) -> None:
        self._undo.append(self.nodes[node.name])
        self.touched.append(node.name)
        self.nodes[node.name] = node
