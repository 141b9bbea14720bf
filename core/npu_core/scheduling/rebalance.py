"""Moves that win back whole rings and nodes.

Every move raises one bounded total, the worth of what is wholly free less the jobs on pressured
nodes. So on a quiet cluster the moves run out, and none is ever undone.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from npu_core.nodes import Node, occupy, vacate
from npu_core.placement.filters.kubernetes import CORDON
from npu_core.placement.hardware.chips import whole_groups
from npu_core.placement.hardware.selection import build_of, own_kind
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy, RebalancePolicy
from npu_core.plans import Plan, Request

__all__ = ["Move", "RebalancePolicy", "fragmentation", "propose"]


@dataclass(frozen=True, slots=True)
class Move:
    job: str
    plan: Plan
    sources: tuple[str, ...]
    parts: Mapping[str, float]  # ring, node, superPodBlock, relief and (negative) restart

    @property
    def gain(self) -> float:
        return sum(self.parts.values())

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(sorted({placement.node for placement in self.plan.placements}))

    @property
    def groups(self) -> Mapping[str, tuple[str, ...]]:
        """For `Hold.groups`, so that max-per-node counts the pods on their way."""
        groups: dict[str, tuple[str, ...]] = {}
        for placement in self.plan.placements:
            if group := placement.member.shape.group:
                groups[placement.node] = (*groups.get(placement.node, ()), group.name)
        return groups


def fragmentation(nodes: Mapping[str, Node], policy: Policy) -> float:
    """The share of free chips that are not in wholly free nodes. Reserved ones are not free."""
    free = whole = 0
    for node in nodes.values():
        if _available(node):
            count = max(0, node.free.bit_count() - policy.reserved_npus)
            free += count
            whole += count if node.free == node.chips else 0
    return 1 - whole / free if free else 0.0


def propose(
    movable: Sequence[Request],
    nodes: Mapping[str, Node],
    policy: Policy,
    rebalance: RebalancePolicy,
    busy: frozenset[str],
) -> tuple[Move, ...]:
    """At most `max_concurrent_moves`, best first, on separate nodes. `enabled` is not read."""
    moves: list[Move] = []
    while len(moves) < rebalance.max_concurrent_moves:
        found = _Round(nodes, policy, rebalance, busy).best(movable)
        if found is None:
            break
        move, changed = found
        moves.append(move)
        nodes, busy = {**nodes, **changed}, busy.union(changed)
    return tuple(moves)


def _available(node: Node) -> bool:
    return node.ready and not node.withheld and all(taint.key != CORDON for taint in node.taints)


def _unheld(node: Node) -> int:
    """Chips kept for a waiting job count as free: making a node whole for it is a gain."""
    free = node.free
    for hold in node.holds:
        if hold.reason != "waiting":
            free &= ~hold.chips.get(node.name, 0)
    return free


def _is_whole(node: Node) -> bool:
    return bool(node.chips) and _unheld(node) == node.chips


class _Round:
    def __init__(
        self,
        nodes: Mapping[str, Node],
        policy: Policy,
        rules: RebalancePolicy,
        busy: frozenset[str],
    ) -> None:
        self._nodes, self._policy, self._rules = nodes, policy, rules
        self._closed = busy | {name for name, node in nodes.items() if not _available(node)}
        self._no_target = self._closed | {name for name, node in nodes.items() if node.pressured}
        self._whole = Counter(n.super_pod for n in nodes.values() if _is_whole(n) and _available(n))
        self._where = {(t.job, t.key): name for name, node in nodes.items() for t in node.tenants}

    def best(self, movable: Iterable[Request]) -> tuple[Move, dict[str, Node]] | None:
        """A move gains at most what leaving does, so few jobs need planning."""
        hopes = []
        for request in movable:
            if left := self._left(request):
                hopes.append((sum(self._parts(request, left, left).values()), request, left))
        best: tuple[Move, dict[str, Node]] | None = None
        for hope, request, left in sorted(hopes, key=lambda each: (-each[0], each[1].job)):
            if hope < self._rules.min_gain or (best and hope <= best[0].gain):
                break
            for avoid in (frozenset(left), frozenset()):
                found = self._try(request, left, avoid)
                if found and (best is None or found[0].gain > best[0].gain):
                    best = found
        return best

    def _left(self, request: Request) -> dict[str, Node] | None:
        """The job's nodes without it, if it may move and that could help."""
        names = {self._where.get((request.job, member.key), "") for member in request.members}
        if "" in names or names & self._closed:
            return None
        keys = {member.key for member in request.members}
        before = [self._nodes[name] for name in sorted(names)]
        ours = {
            n.name: [t for t in n.tenants if t.job == request.job and t.key in keys] for n in before
        }
        # Whole nodes only trade places, unless super-pods or pressure tell them apart.
        if all(
            node.super_pod < 0 and not node.pressured and ours[node.name][0].chips == node.chips
            for node in before
        ):
            return None
        return {node.name: vacate(node, ours[node.name]) for node in before}

    def _try(
        self, request: Request, left: dict[str, Node], avoid: frozenset[str]
    ) -> tuple[Move, dict[str, Node]] | None:
        members = tuple(replace(member, refused=self._no_target) for member in request.members)
        nodes = {**self._nodes, **left}
        result = plan(
            replace(request, members=members, layout={}, avoid=avoid), nodes, self._policy
        )
        if not isinstance(result, Plan):
            return None
        changed = dict(left)
        for each in result.placements:
            changed[each.node] = occupy(
                changed.get(each.node, nodes[each.node]), [request.tenant(each)]
            )
        pairs = zip(result.placements, request.members, strict=True)
        result = replace(result, placements=tuple(replace(p, member=m) for p, m in pairs))
        move = Move(request.job, result, tuple(left), self._parts(request, left, changed))
        return (move, changed) if move.gain >= self._rules.min_gain and move.gain > 0 else None

    def _parts(
        self, request: Request, sources: Iterable[str], changed: Mapping[str, Node]
    ) -> dict[str, float]:
        rules, rings = self._rules, 0
        whole: Counter[int] = Counter()
        for name, after in changed.items():
            before = self._nodes[name]
            rings += self._rings(after) - self._rings(before)
            whole[after.super_pod] += _is_whole(after) - _is_whole(before)
        blocks = sum(
            (self._whole[pod] + more) // rules.block_nodes - self._whole[pod] // rules.block_nodes
            for pod, more in whole.items()
            if pod >= 0
        )
        keys = {member.key for member in request.members}
        tenants = (t for name in sources for t in self._nodes[name].tenants if t.key in keys)
        return {
            "ring": rules.ring * rings,
            "node": rules.node * sum(whole.values()),
            "superPodBlock": rules.super_pod_block * blocks,
            "relief": rules.relief * sum(self._nodes[name].pressured for name in sources),
            "restart": -rules.restart * sum(tenant.chips.bit_count() for tenant in tenants),
        }

    def _rings(self, node: Node) -> int:
        kind = own_kind(build_of(node), self._policy.kinds)
        return whole_groups(kind, _unheld(node)) if kind and kind.group_size else 0
