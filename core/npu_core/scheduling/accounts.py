"""What each queue uses and asks for in a snapshot, for each kind of chip."""

from collections import defaultdict
from collections.abc import Iterable

from npu_core.nodes import UNITS_PER_SHARED_CHIP, Node, Tenant
from npu_core.placement.policy import Policy
from npu_core.plans import Refusal
from npu_core.scheduling.lanes import Lane, Lanes
from npu_core.scheduling.pools import Pools
from npu_core.scheduling.queues import DEFAULT
from npu_core.scheduling.shares import RecentUse, Shares
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.snapshot import Lifetime, Snapshot

ByKind = dict[str, dict[str, float]]  # resource -> queue -> chips


def _by_kind() -> ByKind:
    return defaultdict(lambda: defaultdict(float))


class Accounts:
    """Pods that are leaving count for nothing, and those that have been promised chips in full."""

    def __init__(self, snapshot: Snapshot, recent: RecentUse) -> None:
        self.tree, self._snapshot, self._recent = snapshot.queues, snapshot, recent
        self._shares: dict[str, Shares] = {}
        self._refusals: dict[tuple[str, str], Refusal | None] = {}
        self._capacity: dict[str, int] = defaultdict(int)
        self._wanted, self.used = _by_kind(), _by_kind()

    def count(self, nodes: Iterable[Node], lanes: Iterable[Lane]) -> None:
        for node in nodes:
            self._capacity[node.resource] += capacity_of(node)
            for tenant in node.tenants:
                if tenant.shape.resource and not tenant.terminating:
                    queue = self._snapshot.charged.get(tenant.job, DEFAULT)
                    self.used[tenant.shape.resource][queue] += use_of(tenant, node)
        for lane in lanes:
            if not (lane.sample.obstacle or self.refusal(lane)):
                self._wanted[lane.resource][self.queue_of(lane)] += lane.chips * len(lane.tickets)

    def __getitem__(self, resource: str) -> Shares:
        if resource not in self._shares:
            self._shares[resource] = Shares(
                self.tree,
                resource,
                self._capacity[resource],
                self.used.get(resource, {}),
                self._wanted.get(resource, {}),
                self._recent.mean.get(resource, {}),
            )
        return self._shares[resource]

    @property
    def resources(self) -> list[str]:
        return sorted(filter(None, self._capacity))

    def queue_of(self, lane: Lane) -> str:
        return self.tree.charged(lane.sample.gang.queue, lane.sample.gang.namespace)

    def refusal(self, lane: Lane) -> Refusal | None:
        """Why the lane's gangs cannot start in the queue that they name."""
        if not self.tree.defined:
            return None
        named, namespace = key = lane.sample.gang.queue, lane.sample.gang.namespace
        if key not in self._refusals:
            self._refusals[key] = self.tree.refusal(self.tree.resolve(named, namespace), namespace)
        return self._refusals[key]

    def charge(self, lane: Lane, gangs: int = 1) -> None:
        if self.tree.defined:
            self[lane.resource].charge(self.queue_of(lane), gangs * lane.chips)

    def held_for_good(self, queue: str, resource: str) -> float:
        """The chips of services in the queue and below it, which waiting will not free."""
        return sum(
            running.chips
            for running in self._snapshot.running.values()
            if running.lifetime is Lifetime.ENDLESS and running.resource == resource
            if queue in self.tree.lineage[self._snapshot.charged.get(running.id, DEFAULT)]
        )


def accounts_of(snapshot: Snapshot, recent: RecentUse) -> Accounts:
    """For showing, so they are counted even if no queue is defined."""
    accounts, line = Accounts(snapshot, recent), Lanes(snapshot.waiting, {}, Pools({}, Policy()))
    accounts.count(snapshot.nodes.values(), line.lanes.values())
    return accounts


def capacity_of(node: Node) -> int:
    """In the unit that pods ask for: AI cores on a dynamic vNPU node, else usable chips."""
    if node.resource == DYNAMIC_VNPU:
        taken = sum(t.shape.count for t in node.tenants if t.shape.resource == DYNAMIC_VNPU)
        return node.room.get(DYNAMIC_VNPU, 0) + taken
    usable = node.chips & ~node.unhealthy
    if node.withheld:
        usable &= ~node.free
    return usable.bit_count()


def use_of(tenant: Tenant, node: Node) -> float:
    return tenant.shape.count / UNITS_PER_SHARED_CHIP if node.soft_shared else tenant.shape.count
