"""Our estimate of kube-scheduler's own filters, for nodes that it has not offered."""

from functools import lru_cache

from npu_core.nodes import Node
from npu_core.options import quoted
from npu_core.placement.filters.verdicts import NodeRejection
from npu_core.placement.hardware.selection import ACCELERATOR_TYPE
from npu_core.shapes import Shape

CORDON = "node.kubernetes.io/unschedulable"

NOT_READY = NodeRejection("not-ready", "node is not Ready")
CORDONED = NodeRejection("cordoned", "node is cordoned")
NODE_AFFINITY = NodeRejection("selector", "node affinity does not match")


def mismatch(shape: Shape, node: Node) -> NodeRejection | None:
    """Why the pod was never meant for this node."""
    labels = node.labels
    for key, value in shape.selector:
        if labels.get(key) != value:
            return _selector_bar(key, value, labels.get(key) if key == ACCELERATOR_TYPE else None)
    if shape.affinity:
        named = {"metadata.name": node.name}
        for term in shape.affinity:
            if term and all(r.matches(named if r.key in named else labels) for r in term):
                return None
        return NODE_AFFINITY
    return None


def taint_rejection(shape: Shape, node: Node) -> NodeRejection | None:
    """Why the node is closed to the pod for now."""
    if not node.ready:
        return NOT_READY
    for taint in node.taints:
        if taint.effect == "PreferNoSchedule":
            continue
        if not any(toleration.tolerates(taint) for toleration in shape.tolerations):
            return _taint_bar(taint.key)
    return None


def lack_of_room(shape: Shape, node: Node) -> NodeRejection | None:
    room = node.room
    for resource, amount in shape.requests:
        if amount and room.get(resource, 0) < amount:
            return _room_bar(resource)
    return None


@lru_cache(maxsize=1024)
def _selector_bar(key: str, wanted: str, found: str | None) -> NodeRejection:
    if key != ACCELERATOR_TYPE:
        return NodeRejection("selector", f"node lacks label {quoted(f'{key}={wanted}')}")
    has = "none" if found is None else quoted(found)
    return NodeRejection(
        "accelerator-type", f"the job asks for {key} {quoted(wanted)}, the node has {has}"
    )


@lru_cache(maxsize=1024)
def _taint_bar(key: str) -> NodeRejection:
    if key == CORDON:
        return CORDONED
    return NodeRejection("taint", f"taint {quoted(key)} is not tolerated")


@lru_cache(maxsize=1024)
def _room_bar(resource: str) -> NodeRejection:
    return NodeRejection("room", f"too little {quoted(resource)} is left")
