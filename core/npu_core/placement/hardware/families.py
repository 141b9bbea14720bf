"""The ranks of one collective cannot talk across chip families, such as 910B and A3."""

from collections import Counter
from collections.abc import Iterable, Mapping

from npu_core.nodes import Node
from npu_core.placement.hardware.profiles import ASCEND_910
from npu_core.placement.hardware.selection import build_of, is_guessed, own_kind
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Placement, Request
from npu_core.shapes import Shape


def family_of(node: Node, policy: PlacementPolicy) -> str:
    """Empty if its labels leave that open. Such a node goes with any other."""
    build = build_of(node)
    if build.family or is_guessed(build, policy.profiles):
        return build.family
    return kind.family if (kind := own_kind(build, policy.profiles)) else ""


def is_tied(shape: Shape, request: Request) -> bool:
    """Only this resource stands for several families."""
    return shape.resource == ASCEND_910 and request.is_distributed(shape.count)


def families_of(
    placements: Iterable[Placement],
    request: Request,
    nodes: Mapping[str, Node],
    policy: PlacementPolicy,
) -> list[str]:
    """Those that these ranks are on, commonest first. None if its roles choose their own nodes."""
    tied = [each for each in placements if is_tied(each.member.shape, request)]
    shapes = (each.shape for each in (*request.members, *(p.member for p in tied)))
    if len({(each.selector, each.affinity) for each in shapes if is_tied(each, request)}) != 1:
        return []
    found = Counter(family_of(nodes[each.node], policy) for each in tied if each.node in nodes)
    return [family for family, _ in found.most_common() if family]
