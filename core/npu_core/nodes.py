"""A node as the planner sees it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, Literal, TypeVar

from npu_core.shapes import Shape, Taint

T = TypeVar("T")
Purpose = Literal[
    "recovery",  # the gang restarts after a fault
    "replacement",  # it has lost a pod, and its controller will make another
    "move",  # it was stopped in order to start on these chips
    "preemption",  # other gangs are being evicted from them
    "waiting",  # it is first in line, and gathers them as they come free
    "spare",  # it runs, and would restart on them. Preemptible gangs may use them meanwhile
    "booking",  # the nodes are its `queue`'s from `needed` on. A drain is a booking for nobody
]
CORDON = "node.kubernetes.io/unschedulable"
SCALING_DOWN = "ToBeDeletedByClusterAutoscaler"  # a taint that no toleration makes harmless
DRAIN_LABEL = "npusched.io/drain"  # its value is when the node must be empty, in Unix seconds
SUSPECT = "npusched.io/suspect"  # an annotation, whose value is the reason
SOFT_SHARE_LABEL = "huawei.com/scheduler.chip1softsharedev.enable"
UNITS_PER_SHARED_CHIP = 100


@dataclass(frozen=True, slots=True)
class Reservation:
    """Chips that are kept for its holder until a deadline: for one gang, or for a booking."""

    holder: str
    purpose: Purpose
    until: float
    chips: Mapping[str, int] = field(default_factory=dict)  # node -> mask
    priority: int = 2**31  # a gang of higher priority may take them, unless `is_allocation`
    layout: Mapping[int, str] = field(default_factory=dict)  # rank -> node to put it on
    avoid: tuple[str, ...] = ()  # nodes to choose last
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # node -> movers' groups
    needed: float = 0.0  # a gang that will have ended by then may borrow the chips
    since: float = 0.0
    busy: int = 0  # how many of the chips are still in use; a fall shows progress
    # The holder counts against this queue for at least `amount`, however few pods it has.
    queue: str = ""
    resource: str = ""
    amount: float = 0.0
    host: Mapping[str, float] = field(default_factory=dict)  # likewise, of CPU and memory

    @property
    def amounts(self) -> dict[str, float]:
        return {self.resource: self.amount, **self.host}

    @property
    def is_allocation(self) -> bool:
        """Whether the holder was admitted earlier, and is coming back."""
        return self.purpose in ("recovery", "replacement", "move")

    @property
    def is_drain(self) -> bool:
        return self.purpose == "booking" and not self.queue

    @property
    def has_begun(self) -> bool:
        """Whether it is a booking whose period has come. `since` is when that is."""
        return self.purpose == "booking" and not self.needed

    def serves(self, gang_id: str) -> bool:
        """Whether the gang may use it. In a rollout, any replica may be the one that follows."""
        if self.purpose in ("replacement", "spare"):
            return workload_of(gang_id) == workload_of(self.holder)
        return gang_id == self.holder

    def bars(self, gang_id: str, priority: int) -> bool:
        return not self.serves(gang_id) and (self.is_allocation or priority <= self.priority)


def booked(
    name: str, queue: str, chips: Mapping[str, int], start: float, end: float, now: float
) -> Reservation:
    needed = start if now < start else 0.0
    return Reservation(name, "booking", end, chips, needed=needed, since=start, queue=queue)


def workload_of(gang_id: str) -> str:
    return gang_id.partition(":")[0]


@dataclass(frozen=True, slots=True)
class Tenant:
    """A bound pod that has not finished, or one that is about to be bound."""

    key: str
    job: str  # the id of its gang
    shape: Shape
    chips: int = 0  # for a dynamic vNPU or a soft share, the chip that it has a part of
    template: str = ""  # the dynamic vNPU template, such as `vir02`; empty for whole chips
    namespace: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # Huawei's and ours only
    terminating: bool = False
    queue: str = ""  # that admitted it, if queues were defined then
    user: str = ""  # for whom it was admitted, unless that is its namespace
    started: float = 0.0
    stops_by: float = 0.0  # if it is terminating: when its kubelet kills it


@dataclass(frozen=True, slots=True)
class Switch:
    """A node's place under its top-of-rack switch."""

    ip: str
    position: int
    width: int  # nodes per switch
    single_layer: bool = False


@dataclass(frozen=True, slots=True)
class HyperNode:
    """One of the Volcano HyperNodes that a node lies in. Higher tiers span more nodes."""

    name: str
    tier: int
    tier_name: str = ""


@dataclass(frozen=True, slots=True)
class Node:
    """Chip sets are masks. `free` already leaves out used, unhealthy and quarantined chips.

    On a dynamic vNPU node, `resource` is DYNAMIC_VNPU. There and on a soft-share node, `free`
    holds the chips that nobody has a part of.
    """

    name: str
    resource: str = ""
    chips: int = 0
    free: int = 0
    unhealthy: int = 0  # quarantined chips too
    network_unhealthy: int | None = 0  # None: the device plugin does not publish the list
    draining: int = 0  # their pods are gone, but the containers may still run
    sub_healthy: bool = False
    withheld: str = ""  # why it takes no new NPU pod
    ready: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()  # a cordon appears here
    room: Mapping[str, int] = field(default_factory=dict)  # allocatable less tenants' requests
    super_pod: int = -1  # as reported: any negative id means none
    switch: Switch | None = None
    load: float | None = None  # measured use from 0 to 1, if fresh
    tenants: tuple[Tenant, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    rack: int = -1  # unique only within its super-pod
    hyper_nodes: tuple[HyperNode, ...] = ()  # lowest tier first
    undescribed: bool = False  # its `baseDeviceInfos` is there, but gives no rank table entry
    fault_score: int = 0  # the points in its record; 0 is best
    suspect: bool = False  # marked so by hand, or its network is slow: it is used last
    untested: bool = False  # it is withheld only until it passes the node check
    kind: str = ""  # of its hardware, if that is known
    pools: tuple[str, ...] = ()  # its kind, then the site's pools that it is in
    # What `once_per_node` has worked out. A changed copy of the node starts without it.
    derived: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def withheld_from(self, shape: Shape) -> str:
        return "" if self.untested and shape.checks_node else self.withheld

    @property
    def soft_shared(self) -> bool:
        return self.labels.get(SOFT_SHARE_LABEL) == "true"

    @property
    def cordoned(self) -> bool:
        return any(taint.key == CORDON for taint in self.taints)

    @property
    def pressured(self) -> bool:
        return any(label.startswith("npusched.io/pressure-") for label in self.labels)


def once_per_node(work_out: Callable[[Node], T]) -> Callable[[Node], T]:
    """Keep the function's result with the node, since most nodes outlast many cycles."""
    name = work_out.__name__

    @wraps(work_out)
    def remembered(node: Node) -> T:
        if name not in node.derived:
            node.derived[name] = work_out(node)
        result: T = node.derived[name]
        return result

    return remembered


def chips_of(tenants: Iterable[Tenant]) -> int:
    chips = 0
    for tenant in tenants:
        chips |= tenant.chips
    return chips


def room_after(room: Mapping[str, int], tenants: Iterable[Tenant]) -> dict[str, int]:
    left = dict(room)
    for tenant in tenants:
        for resource, amount in tenant.shape.requests:
            left[resource] = left.get(resource, 0) - amount
    return left


def occupy(node: Node, tenants: Iterable[Tenant]) -> Node:
    added = tuple(tenants)
    free, room = node.free & ~chips_of(added), room_after(node.room, added)
    return replace(node, free=free, room=room, tenants=node.tenants + added)


def vacate(node: Node, tenants: Iterable[Tenant]) -> Node:
    """The node as it will be once these tenants have gone."""
    leaving = {tenant.key for tenant in tenants}
    staying = tuple(tenant for tenant in node.tenants if tenant.key not in leaving)
    room, freed = dict(node.room), 0
    for tenant in node.tenants:
        if tenant.key in leaving:
            freed |= tenant.chips
            for resource, amount in tenant.shape.requests:
                room[resource] = room.get(resource, 0) + amount
    freed &= ~chips_of(staying)
    return replace(node, free=node.free | freed & ~node.unhealthy, room=room, tenants=staying)


def settled(node: Node) -> Node:
    """The node once everything that is already leaving has left."""
    leaving = [tenant for tenant in node.tenants if tenant.terminating]
    if not leaving and not node.draining:
        return node
    return vacate(
        replace(node, free=node.free | node.draining & ~chips_of(node.tenants), draining=0), leaving
    )
