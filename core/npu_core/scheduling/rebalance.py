"""Moves that win back whole rings and nodes.

Every move raises one bounded total, the worth of what is wholly free less the jobs on pressured
nodes. So on a quiet cluster the moves run out, and none is ever undone.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

from npu_core.nodes import Node
from npu_core.placement.hardware.chips import whole_groups
from npu_core.placement.hardware.selection import build_of, own_kind
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Plan
from npu_core.scheduling.decisions import Move
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.requests import restart_request, what_if
from npu_core.snapshot import MoveRequest, Transaction


def fragmentation(nodes: Mapping[str, Node], policy: PlacementPolicy) -> float:
    """The share of free chips that are not in wholly free nodes. Reserved ones are not free."""
    free = whole = 0
    for node in nodes.values():
        if _available(node):
            count = max(0, node.free.bit_count() - policy.reserved_npus)
            free += count
            whole += count if node.free == node.chips else 0
    return 1 - whole / free if free else 0.0


def _available(node: Node) -> bool:
    return node.ready and not (node.withheld or node.cordoned)


def _unreserved(node: Node) -> int:
    """Chips kept for a waiting job count as free: making a node whole for it is a gain."""
    free = node.free
    for reservation in node.reservations:
        if reservation.purpose != "waiting":
            free &= ~reservation.chips.get(node.name, 0)
    return free


def _is_whole(node: Node) -> bool:
    return bool(node.chips) and _unreserved(node) == node.chips


def best_move(
    requests: Iterable[MoveRequest],
    transaction: Transaction,
    policy: SchedulingPolicy,
    busy: Set[str],
) -> Move | None:
    """The move that gains most, of those that touch no `busy` node and gain enough.

    A move gains at most what leaving its nodes does. So gangs are tried in the order of that
    bound, and few need planning.
    """
    search, best, best_gain = _Search(transaction, policy, busy), None, 0.0
    bounds = ((search.most_to_gain(request), request) for request in requests)
    for bound, request in sorted(bounds, key=lambda each: (-each[0], each[1].gang.id)):
        if bound < policy.rebalance.min_gain or bound <= best_gain:
            break
        for avoid in (frozenset(pod.node for pod in request.pods), frozenset[str]()):
            move = search.attempt(request, avoid)
            gain = sum(move.gains.values()) if move else 0.0
            if gain > best_gain and gain >= policy.rebalance.min_gain:
                best, best_gain = move, gain
    return best


class _Search:
    def __init__(self, transaction: Transaction, policy: SchedulingPolicy, busy: Set[str]) -> None:
        self._transaction, self._policy = transaction, policy
        self._before = nodes = dict(transaction.nodes)
        self._closed = frozenset(busy) | {n for n, node in nodes.items() if not _available(node)}
        self._no_target = self._closed | {name for name, node in nodes.items() if node.pressured}
        self._whole = Counter(n.super_pod for n in nodes.values() if _is_whole(n) and _available(n))

    def most_to_gain(self, request: MoveRequest) -> float:
        if any(pod.node in self._closed or pod.node not in self._before for pod in request.pods):
            return 0.0
        # Whole nodes only trade places, unless super-pods or pressure tell them apart.
        homes = ((pod, self._before[pod.node]) for pod in request.pods)
        if all(n.super_pod < 0 and not n.pressured and pod.chips == n.chips for pod, n in homes):
            return 0.0
        with self._transaction.what_if():
            self._transaction.remove(request.pods)
            return sum(self._gains(request, ()).values())

    def attempt(self, asked: MoveRequest, avoid: frozenset[str]) -> Move | None:
        transaction, request = self._transaction, restart_request(asked.gang, asked.pods)
        request = replace(what_if(request, self._no_target), avoid=avoid)
        with transaction.what_if():
            transaction.remove(asked.pods)
            answer = plan(request, transaction.nodes, self._policy.placement)
            if not isinstance(answer, Plan):
                return None
            transaction.assume(request, answer)
            gains = self._gains(asked, (each.node for each in answer.placements))
        return Move(asked, asked.pods, answer, gains=gains)

    def _gains(self, request: MoveRequest, targets: Iterable[str]) -> dict[str, float]:
        """What the transaction's nodes are worth now, less what they were worth before."""
        weights, sources, rings = self._policy.rebalance, {pod.node for pod in request.pods}, 0
        whole: Counter[int] = Counter()
        for name in sources.union(targets):
            before, after = self._before[name], self._transaction.nodes[name]
            rings += self._rings(after) - self._rings(before)
            whole[after.super_pod] += _is_whole(after) - _is_whole(before)
        size = weights.block_nodes
        blocks = sum(
            (self._whole[super_pod] + more) // size - self._whole[super_pod] // size
            for super_pod, more in whole.items()
            if super_pod >= 0
        )
        return {
            "ring": weights.ring * rings,
            "node": weights.node * sum(whole.values()),
            "superPodBlock": weights.super_pod_block * blocks,
            "relief": weights.relief * sum(self._before[name].pressured for name in sources),
            "restart": -weights.restart * sum(pod.chips.bit_count() for pod in request.pods),
        }

    def _rings(self, node: Node) -> int:
        kind = own_kind(build_of(node), self._policy.placement.profiles)
        return whole_groups(kind, _unreserved(node)) if kind and kind.group_size else 0
