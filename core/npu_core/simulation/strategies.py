"""The schedulers compared: ours, and two baselines that share none of its choices."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from npu_core.masks import ids_of, mask_of
from npu_core.nodes import Node
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy
from npu_core.plans import Placement, Plan, Request

RINGS = (0x0F, 0xF0)
# The reference's order of preference: request -> free chips in the ring, best first.
RING_ORDER = {1: (1, 3, 2, 4), 2: (2, 4, 3), 4: (4,), 8: (8,)}

Place = Callable[[Request, Mapping[str, Node]], Plan | None]
Preference = Callable[[Request, Node, int], tuple[int, ...]]


@dataclass(frozen=True, slots=True)
class Strategy:
    name: str
    place: Place
    recovery_hold: Literal["none", "chips", "nodes"] = "none"
    accumulates: Policy | None = None  # None: nothing is held for a waiting job


def ours(policy: Policy) -> Strategy:
    def place(request: Request, nodes: Mapping[str, Node]) -> Plan | None:
        result = plan(request, nodes, policy)
        return result if isinstance(result, Plan) else None

    return Strategy("npusched", place, "chips", policy)


def _reference(request: Request, node: Node, gap: int) -> tuple[int, ...]:
    ring = RING_ORDER[request.members[0].shape.count].index(gap.bit_count())
    return node.name in request.avoid, node.unhealthy.bit_count(), ring, node.free.bit_count()


def _by_preference(prefer: Preference, request: Request, nodes: Mapping[str, Node]) -> Plan | None:
    count, options = request.members[0].shape.count, []
    for node in nodes.values():
        if any(hold.job != request.job for hold in node.holds):
            continue
        gaps = [node.free] if count > 4 else [node.free & ring for ring in RINGS]
        usable = [gap for gap in gaps if gap.bit_count() >= count]
        if usable:
            best = min(usable, key=partial(prefer, request, node))
            options.append((prefer(request, node, best), node.name, best))
    if len(options) < len(request.members):
        return None
    pairs = zip(request.members, sorted(options), strict=False)
    return Plan(
        tuple(Placement(m, name, mask_of(ids_of(gap)[:count])) for m, (_, name, gap) in pairs)
    )


FIRST_FIT = Strategy("first-fit", partial(_by_preference, lambda request, node, gap: ()))
REFERENCE = Strategy("reference", partial(_by_preference, _reference), "nodes")
