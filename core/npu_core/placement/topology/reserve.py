"""Keeps jobs that have no blocks off the last idle nodes of each super-pod."""

from collections import defaultdict
from collections.abc import Iterable

from npu_core.nodes import Node
from npu_core.placement.hardware.selection import build_of, own_kind
from npu_core.placement.policy import PlacementPolicy


def is_idle_in_super_pod(node: Node) -> bool:
    return node.super_pod >= 0 and 0 < node.free == node.chips


class Reserve:
    """The idle nodes that so many pods should take last, to leave each super-pod its spares."""

    def __init__(self, nodes: Iterable[Node], pods: int, policy: PlacementPolicy) -> None:
        self._pods, self._policy = pods, policy
        self._members: dict[int, list[Node]] = defaultdict(list)
        for node in nodes if pods and policy.spare_nodes else ():
            self._members[node.super_pod].append(node)
        self._kept: dict[int, set[str]] = {}  # for the super-pods that were asked about

    def __contains__(self, node: Node) -> bool:
        if node.super_pod not in self._kept:
            self._kept[node.super_pod] = self._kept_among(self._members[node.super_pod])
        return node.name in self._kept[node.super_pod]

    def _kept_among(self, members: Iterable[Node]) -> set[str]:
        idle = [
            node
            for node in filter(is_idle_in_super_pod, members)
            if not (node.withheld or node.reservations or node.cordoned)
        ]
        if not idle or len(idle) - self._pods >= self._policy.spare_nodes:
            return set()
        if (kind := own_kind(build_of(idle[0]), self._policy.profiles)) and kind.rack_nodes:
            return set()
        idle.sort(key=lambda node: (node.suspect, node.fault_score, node.name))
        return {node.name for node in idle[-self._policy.spare_nodes :]}
