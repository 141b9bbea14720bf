"""Who has how many chips, kept up to date as nodes change."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

from npu_core.nodes import UNITS_PER_SHARED_CHIP, Node, Tenant, chips_of
from npu_core.shapes import DYNAMIC_VNPU


class Holding(NamedTuple):
    resource: str
    queue: str  # empty for pods that do not say which queue admitted them
    leaving: bool


class Allocations:
    """Counts the tenants of nodes. `Accounts` adds what is reserved for gangs that are away.

    Amounts are in hundredths of a chip, so that shares of chips add up exactly.
    """

    def __init__(self, host: Iterable[str] = ()) -> None:
        """`host` names those of CPU and memory that are counted too."""
        self.host = set(host)
        self.capacity: dict[str, int] = {}  # by resource
        self.node_size: dict[str, int] = {}  # by resource: the most that one node has had
        self.last_start: dict[tuple[str, str], float] = {}  # by resource and queue
        self.by_queue: dict[Holding, int] = {}
        self.unattributed: dict[tuple[str, Holding], int] = {}  # by gang, if the queue is empty
        self._by_gang: dict[tuple[str, Holding], int] = {}
        self._nodes: dict[str, Node] = {}

    def of(self, gang_id: str, holding: Holding) -> float:
        """The gang's chips in that queue, or in no recorded one."""
        unattributed = self.unattributed.get((gang_id, holding._replace(queue="")), 0)
        return (self._by_gang.get((gang_id, holding), 0) + unattributed) / UNITS_PER_SHARED_CHIP

    def update(self, name: str, node: Node | None) -> None:
        if before := self._nodes.pop(name, None):
            self._count(before, -1)
        if node:
            self._nodes[name] = node
            self._count(node, 1)

    def copy(self) -> "Allocations":
        other = Allocations()
        vars(other).update({name: table.copy() for name, table in vars(self).items()})
        return other

    def brought_up_to(self, nodes: Mapping[str, Node], host: Set[str]) -> "Allocations":
        """A copy that counts these nodes, and these of CPU and memory."""
        other = self.copy() if host == self.host else Allocations(host)
        for name in [name for name, node in nodes.items() if other._nodes.get(name) is not node]:
            other.update(name, nodes[name])
        for name in other._nodes.keys() - nodes.keys():
            other.update(name, None)
        return other

    def _count(self, node: Node, sign: int) -> None:
        capacity = usable_capacity(node)
        self.capacity[node.resource] = self.capacity.get(node.resource, 0) + sign * capacity
        self.node_size[node.resource] = max(self.node_size.get(node.resource, 1), capacity)
        for tenant in node.tenants:
            # A node that is down cannot confirm that a pod has ended, however long ago it did.
            if tenant.terminating and not node.ready:
                continue
            if resource := tenant.shape.resource:
                unit = 1 if node.soft_shared else UNITS_PER_SHARED_CHIP
                self._charge(tenant, resource, sign * tenant.shape.count * unit)
            for name, amount in tenant.shape.requests if self.host else ():
                if name in self.host and (resource or tenant.queue):
                    self._charge(tenant, name, sign * amount * UNITS_PER_SHARED_CHIP)

    def _charge(self, tenant: Tenant, resource: str, units: int) -> None:
        holding = Holding(resource, tenant.queue, tenant.terminating)
        _add(self._by_gang if tenant.queue else self.unattributed, (tenant.job, holding), units)
        if tenant.queue:
            _add(self.by_queue, holding, units)
            key = resource, tenant.queue
            self.last_start[key] = max(self.last_start.get(key, 0.0), tenant.started)


def _add(table: dict[Any, int], key: object, units: int) -> None:
    if total := table.pop(key, 0) + units:
        table[key] = total


def usable_capacity(node: Node) -> int:
    """What pods use or could use there: AI cores on a dynamic vNPU node, and otherwise chips."""
    if node.resource == DYNAMIC_VNPU:
        taken = sum(t.shape.count for t in node.tenants if t.shape.resource == DYNAMIC_VNPU)
        return taken + (0 if node.withheld or node.cordoned else node.room.get(DYNAMIC_VNPU, 0))
    usable = chips_of(node.tenants) if node.withheld or node.cordoned else node.chips
    return (usable & node.chips & ~node.unhealthy).bit_count()
