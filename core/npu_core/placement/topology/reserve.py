"""Keeps jobs that have no blocks off the last idle nodes of each super-pod."""

from collections import defaultdict
from collections.abc import Iterable

from npu_core.nodes import Node
from npu_core.placement.hardware.selection import build_of, own_kind
from npu_core.placement.policy import PlacementPolicy


def is_idle_in_super_pod(node: Node) -> bool:
    return node.super_pod >= 0 and 0 < node.free == node.chips


def reserve_nodes(nodes: Iterable[Node], pods: int, policy: PlacementPolicy) -> frozenset[str]:
    """The idle nodes that so many pods should take last, to leave each super-pod its spares."""
    idle: dict[int, list[Node]] = defaultdict(list)
    for node in filter(is_idle_in_super_pod, nodes if policy.spare_nodes else ()):
        if not (node.withheld or node.reservations or node.cordoned):
            idle[node.super_pod].append(node)
    found: list[str] = []
    for members in idle.values():
        if len(members) - pods < policy.spare_nodes:
            kind = own_kind(build_of(members[0]), policy.profiles)
            members.sort(key=lambda node: (node.suspect, node.fault_score, node.name))
            if not (kind and kind.rack_nodes):
                found += (node.name for node in members[-policy.spare_nodes :])
    return frozenset(found)
