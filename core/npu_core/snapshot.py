"""The cluster at one moment, and the changes that one decision tries out on it."""

import math
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from enum import Enum

from npu_core.nodes import Hold, Node, occupy, vacate
from npu_core.plans import Plan, Request
from npu_core.scheduling.queues import QueueTree
from npu_core.scheduling.reasons import Reason
from npu_core.workloads import Gang


@dataclass(frozen=True, slots=True)
class Waiting:
    """A gang with pods that have no place yet."""

    gang: Gang
    request: Request
    signature: int  # equal for requests that the same nodes would refuse alike
    since: float  # when the last of the pods that it asks for appeared
    obstacle: Reason | None = None  # what stops it, however many chips are free
    # kube-scheduler has looked at every member and objects to nothing that eviction cannot cure.
    vetted: bool = True
    may_preempt: bool = True
    not_before: float = 0.0  # the end of its back-off after a crash


class Lifetime(Enum):
    FINITE = "finite"  # a batch job
    UNKNOWN = "unknown"  # a bare pod may be a job or a server
    ENDLESS = "endless"  # a service, whose pods are replaced for as long as it exists


@dataclass(frozen=True, slots=True)
class Running:
    """Bound pods that would be stopped together: a gang, or one pod that is in no gang of ours."""

    id: str  # the gang's id, or the UID of the one pod
    priority: int = 0
    created: float = 0.0
    budgets: Mapping[str, int] = field(default_factory=dict)  # disruption budget -> pods covered
    gang: Gang | None = None
    pods: tuple[str, ...] = ()
    chips: float = 0  # as its queue is charged for them
    started: float = 0.0
    lifetime: Lifetime = Lifetime.FINITE
    evictable: bool = True
    resource: str = ""
    ends: float = math.inf  # by its time limit
    preemptible: bool = False


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Nothing in it changes afterwards, so a decision may take its time, in any thread."""

    nodes: Mapping[str, Node]
    waiting: Collection[Waiting] = ()
    running: Mapping[str, Running] = field(default_factory=dict)
    holds: Mapping[str, Hold] = field(default_factory=dict)  # the operator's, by gang
    budgets: Mapping[str, int] = field(default_factory=dict)  # pods that each still lets go
    tentative: Set[str] = frozenset()  # gangs that were promised chips for pods yet to appear
    queues: QueueTree = field(default_factory=QueueTree)
    # The queue of each gang that has chips or was promised some. Empty if no queue is defined.
    charged: Mapping[str, str] = field(default_factory=dict)


class Transaction:
    """A working copy of a snapshot's nodes."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.nodes = dict(snapshot.nodes)
        self.touched: list[str] = []  # the node of every change, also of those rolled back
        self._undo: list[Node] = []

    def checkpoint(self) -> int:
        return len(self._undo)

    def roll_back(self, checkpoint: int = 0) -> None:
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

    def evict(self, pods: Set[str]) -> set[str]:
        """Mark these pods as leaving. Returns those of them that are still on a node."""
        found: set[str] = set()
        for node in list(self.nodes.values()) if pods else ():
            if here := {tenant.key for tenant in node.tenants if tenant.key in pods}:
                found |= here
                if all(t.terminating for t in node.tenants if t.key in here):
                    continue
                marked = (
                    replace(t, terminating=True) if t.key in here else t for t in node.tenants
                )
                self._put(replace(node, tenants=tuple(marked)))
        return found

    def reserve(self, hold: Hold) -> None:
        for node in self._under(hold):
            self._put(replace(node, holds=(*node.holds, hold)))

    def release(self, hold: Hold) -> None:
        for node in (each for each in self._under(hold) if each.holds):
            kept = tuple(h for h in node.holds if (h.job, h.reason) != (hold.job, hold.reason))
            if len(kept) < len(node.holds):
                self._put(replace(node, holds=kept))

    def _under(self, hold: Hold) -> Iterable[Node]:
        return (self.nodes[name] for name in hold.chips if name in self.nodes)

    def _put(self, node: Node) -> None:
        self._undo.append(self.nodes[node.name])
        self.touched.append(node.name)
        self.nodes[node.name] = node
