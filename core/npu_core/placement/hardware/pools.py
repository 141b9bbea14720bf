"""Pools are named sets of nodes: those that a site defines, and one for each hardware kind."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from npu_core.nodes import Node
from npu_core.placement.hardware.selection import build_of, own_kind
from npu_core.placement.policy import PlacementPolicy


def with_pools(node: Node, policy: PlacementPolicy) -> Node:
    """The node with its `kind` and its `pools` filled in."""
    if not node.resource:
        return node
    kind = own_kind(build_of(node), policy.profiles)
    labels = node.labels.items()
    defined = (name for name, selector in policy.pools.items() if selector.items() <= labels)
    if not kind:
        return replace(node, pools=tuple(defined))
    return replace(node, kind=kind.name, pools=(kind.name, *defined))


def kinds_of(names: Iterable[str], nodes: Mapping[str, Node]) -> tuple[str, ...]:
    """The hardware kinds of these nodes, as far as they are known."""
    return tuple(sorted({nodes[name].kind for name in names if name in nodes} - {""}))
