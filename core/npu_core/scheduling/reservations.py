"""Which chips to keep for the first waiting gang, as other jobs release them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from npu_core.nodes import Node, settled
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy
from npu_core.placement.search.clearing import VictimSearch, fewest
from npu_core.plans import Plan, Refusal, Request

# Chips already held count for a little less, so that a hold does not wander among equals.
KEPT_DISCOUNT = 0.9
# A pod without NPUs matters only if it uses up the node's CPU or memory.
CHIPLESS_COST = 0.1


def held_chips(plan: Plan) -> Mapping[str, int]:
    held: dict[str, int] = {}
    for placement in plan.placements:
        if placement.chips:
            held[placement.node] = held.get(placement.node, 0) | placement.chips
    return held


def accumulate(
    request: Request, nodes: Mapping[str, Node], policy: Policy, kept: Mapping[str, int]
) -> Mapping[str, int] | None:
    """Node -> chips, busy ones included. None if even an emptied cluster would refuse the job."""
    nodes = {name: settled(node) for name, node in nodes.items()}
    result = plan(request, nodes, policy)
    if isinstance(result, Plan):
        return held_chips(result)
    if result.permanent:
        return None
    clearing = VictimSearch(
        request, nodes, policy, lambda t: None if t.job == request.job else t.key
    )
    costs = {
        tenant.key: (tenant.chips.bit_count() or CHIPLESS_COST)
        * (KEPT_DISCOUNT if tenant.chips & kept.get(name, 0) else 1)
        for name, node in nodes.items()
        for tenant in node.tenants
    }
    steps = clearing.steps(costs.__getitem__)

    @cache
    def after(count: int) -> Plan | Refusal:
        leaving: dict[str, set[str]] = {}
        for step in steps[:count]:
            leaving.setdefault(step.node, set()).update(step.units)
        cleared = {name: clearing.without(name, units) for name, units in leaving.items()}
        # Nodes that are free already come first, or they would be lost to smaller jobs.
        wary = replace(request, avoid=request.avoid.union(cleared))
        return plan(wary, {**nodes, **cleared}, policy)

    count = fewest(len(steps), lambda count: isinstance(after(count), Plan))
    result = result if count is None else after(count)
    return held_chips(result) if isinstance(result, Plan) else None
