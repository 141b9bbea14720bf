"""Who has how many chips, kept up to date as nodes change."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

from npu_core.nodes import UNITS_PER_SHARED_CHIP, Node, Tenant, chips_of
from npu_core.scheduling.queues import keys
from npu_core.shapes import DYNAMIC_VNPU


class Holding(NamedTuple):
    key: str  # see `queues.keys`
    queue: str  # empty for pods that do not say which queue admitted them
    leaving: bool


class Sort(NamedTuple):
    """Nodes of one sort are alike to every account."""

    resource: str
    kind: str
    pools: tuple[str, ...]


class Allocations:
    """Counts the tenants of nodes. `Accounts` adds what is reserved for gangs that are away.

    Amounts are in hundredths of a chip, so that shares of chips add up exactly.
    """

    def __init__(self, extras: Iterable[str] = ()) -> None:
        """`extras` names those of CPU, memory and users that are counted too."""
        self.extras = set(extras)
        self.capacity: dict[str, int] = {}  # by resource or pool
        self.node_size: dict[str, int] = {}  # likewise: the most that one node has had
        self.sorts: dict[Sort, int] = {}  # how many nodes there are of each
        self.last_start: dict[tuple[str, str], float] = {}  # by key and queue
        self.by_queue: dict[Holding, int] = {}
        self.unattributed: dict[tuple[str, Holding], int] = {}  # by gang, if the queue is empty
        self._by_gang: dict[tuple[str, Holding], int] = {}
        self.nodes: dict[str, Node] = {}

    def of(self, gang_id: str, holding: Holding) -> float:
        """The gang's chips in that queue, or in no recorded one."""
        unattributed = self.unattributed.get((gang_id, holding._replace(queue="")), 0)
        return (self._by_gang.get((gang_id, holding), 0) + unattributed) / UNITS_PER_SHARED_CHIP

    def keys_on(self, name: str) -> tuple[str, ...]:
        """The resource and the pools that the node's chips count in."""
        return _keys_on(self.nodes[name]) if name in self.nodes else ()

    def by_key(self, chips: Iterable[tuple[str, float]]) -> dict[str, float]:
        """Sums amounts that are given by node, for each resource and pool."""
        sums: dict[str, float] = {}
        for name, count in chips:
            for key in self.keys_on(name):
                sums[key] = sums.get(key, 0) + count
        return sums

    def update(self, name: str, node: Node | None) -> None:
        if before := self.nodes.pop(name, None):
            self._count(before, -1)
        if node:
            self.nodes[name] = node
            self._count(node, 1)

    def copy(self) -> "Allocations":
        other = Allocations()
        vars(other).update({name: table.copy() for name, table in vars(self).items()})
        return other

    def brought_up_to(self, nodes: Mapping[str, Node], extras: Set[str]) -> "Allocations":
        """A copy that counts these nodes, and these extras."""
        other = self.copy() if extras == self.extras else Allocations(extras)
        for name in [name for name, node in nodes.items() if other.nodes.get(name) is not node]:
            other.update(name, nodes[name])
        for name in other.nodes.keys() - nodes.keys():
            other.update(name, None)
        return other

    def _count(self, node: Node, sign: int) -> None:
        capacity, (_, *pools) = usable_capacity(node), _keys_on(node)
        for key in (node.resource, *pools):
            self.capacity[key] = self.capacity.get(key, 0) + sign * capacity
            self.node_size[key] = max(self.node_size.get(key, 1), capacity)
        if pools:
            _add(self.sorts, Sort(node.resource, node.kind, node.pools), sign)
        for tenant in node.tenants:
            # A node that is down cannot confirm that a pod has ended, however long ago it did.
            if tenant.terminating and not node.ready:
                continue
            if resource := tenant.shape.resource:
                unit = 1 if node.soft_shared else UNITS_PER_SHARED_CHIP
                counted = [resource, *pools]
                if keys.USERS in self.extras:
                    user = tenant.user or tenant.namespace
                    counted += [keys.of_user(key, user) for key in counted]
                for key in counted:
                    self._charge(tenant, key, sign * tenant.shape.count * unit)
            for name, amount in tenant.shape.requests if self.extras else ():
                if name in self.extras and (resource or tenant.queue):
                    self._charge(tenant, name, sign * amount * UNITS_PER_SHARED_CHIP)

    def _charge(self, tenant: Tenant, key: str, units: int) -> None:
        holding = Holding(key, tenant.queue, tenant.terminating)
        _add(self._by_gang if tenant.queue else self.unattributed, (tenant.job, holding), units)
        if tenant.queue:
            _add(self.by_queue, holding, units)
            account = key, tenant.queue
            self.last_start[account] = max(self.last_start.get(account, 0.0), tenant.started)


def _keys_on(node: Node) -> tuple[str, ...]:
    """A pool's amounts are whole chips, so AI cores do not count in it."""
    return (node.resource,) if node.resource == DYNAMIC_VNPU else (node.resource, *node.pools)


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
