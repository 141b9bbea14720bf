"""Our estimate of kube-scheduler's own filters, for nodes that it has not offered."""

from npu_core.nodes import CORDON, Node
from npu_core.placement.hardware.selection import ACCELERATOR_TYPE
from npu_core.placement.reasons import NodeRejection, Why
from npu_core.shapes import Shape


def mismatch(shape: Shape, node: Node) -> NodeRejection | None:
    """Why the pod was never meant for this node."""
    labels = node.labels
    for key, value in shape.selector:
        if labels.get(key) != value:
            if key != ACCELERATOR_TYPE:
                return Why.SELECTOR.of(f"{key}={value}")
            return Why.OTHER_TYPE.of(value, labels[key]) if key in labels else Why.NO_TYPE.of(value)
    if shape.affinity:
        named = {"metadata.name": node.name}
        for term in shape.affinity:
            if term and all(r.matches(named if r.key in named else labels) for r in term):
                return None
        return Why.NODE_AFFINITY.of()
    return None


def taint_rejection(shape: Shape, node: Node) -> NodeRejection | None:
    """Why the node is closed to the pod for now."""
    if not node.ready:
        return Why.NOT_READY.of()
    for taint in node.taints:
        if taint.effect == "PreferNoSchedule":
            continue
        if not any(toleration.tolerates(taint) for toleration in shape.tolerations):
            return Why.CORDONED.of() if taint.key == CORDON else Why.TAINT.of(taint.key)
    return None


def lack_of_room(shape: Shape, node: Node) -> NodeRejection | None:
    room = node.room
    for resource, amount in shape.requests:
        if amount and room.get(resource, 0) < amount:
            return Why.ROOM.of(resource)
    return None


def clashing_port(one: Shape, other: Shape) -> int | None:
    if not other.host_ports:
        return None
    clashes = (ours for ours in one.host_ports if any(map(ours.clashes, other.host_ports)))
    return next((each.port for each in clashes), None)


def port_in_use(shape: Shape, node: Node) -> NodeRejection | None:
    for tenant in node.tenants:
        if port := clashing_port(shape, tenant.shape):
            return Why.HOST_PORT.of(port)
    return None
