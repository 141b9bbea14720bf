"""Our estimate of kube-scheduler's own filters, for nodes that it has not offered."""

from npu_core.nodes import CORDON, SCALING_DOWN, Node
from npu_core.placement.hardware.selection import ACCELERATOR_TYPE
from npu_core.placement.reasons import NodeRejection, Why
from npu_core.shapes import NodeTerms, Requirement, Shape, term_matches


def mismatch(shape: Shape, node: Node) -> NodeRejection | None:
    """Why the pod was never meant for this node."""
    return not_selected(shape, node) or (_out_of_reach(shape, node) if shape.volumes else None)


def not_selected(shape: Shape, node: Node) -> NodeRejection | None:
    """Why the pod's node selector or node affinity rules the node out."""
    labels = node.labels
    for key, value in shape.selector:
        if labels.get(key) != value:
            if key != ACCELERATOR_TYPE:
                return Why.SELECTOR.of(f"{key}={value}")
            return Why.OTHER_TYPE.of(value, labels[key]) if key in labels else Why.NO_TYPE.of(value)
    return Why.NODE_AFFINITY.of() if shape.affinity and not _is_in(shape.affinity, node) else None


def preference(shape: Shape, node: Node) -> float:
    """The part of the weight of the pod's preferred node affinity that the node has."""
    if not shape.preferred:
        return 0.0
    met = (weight for weight, term in shape.preferred if _is_in((term,), node))
    return sum(met) / sum(weight for weight, _ in shape.preferred)


def _is_in(terms: NodeTerms, node: Node) -> bool:
    return any(term_matches(term, node.name, node.labels) for term in terms)


def _out_of_reach(shape: Shape, node: Node) -> NodeRejection | None:
    for rule in shape.volume_rules:
        if _is_in(rule.terms, node) or (rule.free and rule.free.count_on(node.name, node.labels)):
            continue
        if rule.free and not rule.terms:
            return Why.NO_VOLUME.of(rule.free.storage_class)
        match rule.terms:
            case ((Requirement(key, "In", values), *_), *_):
                return Why.VOLUME.of(key, ", ".join(values))
        return Why.VOLUME_ELSEWHERE.of()
    return None


def _lack_of_volumes(shape: Shape, node: Node) -> NodeRejection | None:
    """No volume serves two claims, so the pods that are planned for a node use its volumes up."""
    for rule in shape.volume_rules:
        if (free := rule.free) and not rule.shared and not _is_in(rule.terms, node):
            shapes = (shape, *(tenant.shape for tenant in node.tenants))
            others = (other for each in shapes for other in each.volume_rules if not other.shared)
            if sum(other.free == free for other in others) > free.count_on(node.name, node.labels):
                return Why.NO_VOLUME.of(free.storage_class)
    return None


def taint_rejection(shape: Shape, node: Node) -> NodeRejection | None:
    """Why the node is closed to the pod for now."""
    if not node.ready:
        return Why.NOT_READY.of()
    for taint in node.taints:
        if taint.effect == "PreferNoSchedule":
            continue
        if taint.key == SCALING_DOWN:
            return Why.SCALING_DOWN.of()
        if not any(toleration.tolerates(taint) for toleration in shape.tolerations):
            return Why.CORDONED.of() if taint.key == CORDON else Why.TAINT.of(taint.key)
    return None


def lack_of_room(shape: Shape, node: Node) -> NodeRejection | None:
    room = node.room
    for resource, amount in shape.requests:
        if amount and room.get(resource, 0) < amount:
            return Why.ROOM.of(resource)
    return _lack_of_volumes(shape, node) if shape.volumes else None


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
