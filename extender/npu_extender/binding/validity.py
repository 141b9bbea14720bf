"""Checks that what was claimed a moment ago can still be given."""

from npu_cluster.cache.mirror import Mirror
from npu_core.placement.planner import may_share
from npu_extender.binding.assumptions import Slot


def lapsed(slot: Slot, mirror: Mirror) -> str | None:
    """Why the member can no longer have its place, if it cannot."""
    placement, request = slot.placement, slot.assumption.request
    shape, chips = placement.member.shape, placement.chips
    node = mirror.nodes().get(placement.node)
    if not node or not node.ready:
        return f"node {placement.node} is gone or not Ready"
    pod = mirror.gangs.pods.get(slot.pod)
    tolerations = (pod.shape if pod else shape).tolerations
    for taint in node.taints:
        if not any(toleration.tolerates(taint) for toleration in tolerations):
            return f"node {node.name} now has the taint {taint.key}"
    if not chips:
        return None
    if node.withheld:
        return f"node {node.name} is withheld: {node.withheld}"
    if node.room.get(shape.resource, 0) < 0:  # the room already counts this pod
        return f"node {node.name} now offers fewer NPUs"
    if chips & node.unhealthy:
        return f"a chip of node {node.name} has become unhealthy"
    if chips & (node.network_unhealthy or 0) & ~slot.unlinked and request.npu_pods > 1:
        return f"a chip of node {node.name} has lost its network"
    others = (t for t in node.tenants if t.key != placement.member.key)
    if any(t.chips & chips and not may_share(placement, t) for t in others):
        return f"a chip of node {node.name} has been taken"
    # The cycle reserves around what has been promised. The operator cannot know of that.
    for hold in (h for h in node.holds if h is mirror.inventory.holds.get(h.job)):
        barred = hold.bars(request.job, request.priority, request.created)
        if barred and hold.chips[node.name] & chips:
            return f"node {node.name} is now held for another job"
    return None
