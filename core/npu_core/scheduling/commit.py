"""Whether an answer that was given for a node still holds, now that the node has changed."""

from dataclasses import fields
from operator import attrgetter

from npu_core.nodes import Node
from npu_core.placement.filters.kubernetes import mismatch
from npu_core.placement.filters.queues import outside_pools
from npu_core.placement.planner import may_share
from npu_core.plans import Placement, Request

# Everything but use and load, so that a field which is added later counts without being listed.
_condition = attrgetter(
    *(f.name for f in fields(Node) if f.name not in ("free", "room", "tenants", "load"))
)


def has_opened(before: Node, after: Node) -> bool:
    """Whether a pod that the node could not take before might fit now."""
    return (
        bool(after.free & ~before.free)
        or _condition(before) != _condition(after)
        or any(amount > before.room.get(name, 0) for name, amount in after.room.items())
    )


def why_lapsed(
    request: Request, placement: Placement, planned_on: Node, node: Node | None, *, assumed: bool
) -> str | None:
    """Why a member can no longer have the place that was planned for it, if it cannot.

    Once the member is `assumed` it is a tenant of the node, and later plans have allowed for it.
    """
    shape, name = placement.member.shape, placement.node
    if not node or not node.ready:
        return f"node {name} is gone or not Ready"
    confined = shape.resource and not shape.checks_node
    if rejection := mismatch(shape, node) or (confined and outside_pools(request.options, node)):
        return f"node {name} no longer suits it: {rejection.text}"
    for taint in node.taints:
        if not any(toleration.tolerates(taint) for toleration in shape.tolerations):
            return f"node {name} now has the taint {taint.key}"
    known = {tenant.key for tenant in planned_on.tenants}
    arrivals = planned_on.free & ~node.free or any(t.key not in known for t in node.tenants)
    if arrivals and not assumed:
        return f"node {name} has been given other pods"
    for resource, amount in shape.requests:
        had = planned_on.room.get(resource, 0) >= amount
        if had and node.room.get(resource, 0) < (0 if assumed else amount):
            return f"node {name} now offers less {resource}"
    if not placement.chips:
        return None
    return _why_chips_lapsed(request, placement, planned_on, node, assumed)


def _why_chips_lapsed(
    request: Request, placement: Placement, planned_on: Node, node: Node, assumed: bool
) -> str | None:
    chips, name = placement.chips, node.name
    if node.withheld_from(placement.member.shape):
        return f"node {name} is withheld: {node.withheld}"
    if chips & node.unhealthy:
        return f"a chip of node {name} has become unhealthy"
    unlinked = (node.network_unhealthy or 0) & ~(planned_on.network_unhealthy or 0)
    if chips & unlinked and request.npu_pods > 1:
        return f"a chip of node {name} has lost its network"
    others = (t for t in node.tenants if assumed and t.key != placement.member.key)
    if any(t.chips & chips and not may_share(placement, t) for t in others):
        return f"a chip of node {name} has been taken"
    # The cycle makes its own reservations around what has been promised. Others cannot.
    for each in () if node.untested else node.reservations:
        if each.is_allocation and not each.serves(request.job) and each.chips[name] & chips:
            return f"node {name} is now reserved for another job"
    return None
