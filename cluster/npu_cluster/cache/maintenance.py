"""A drain is stored on its Node and a move or a restart on a pod, so none needs a process."""

from collections.abc import Iterable

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.nodes import drain_due
from npu_cluster.kube.api import NODES, Api
from npu_core.nodes import CORDON, DRAIN_LABEL
from npu_core.orders import MOVED, RESTARTED
from npu_core.workloads import Gang, Pod

# Written in the same request as the cordon, so that `undrain` never lifts someone else's.
CORDONED_LABEL = "npusched.io/cordoned"
MOVE = "npusched.io/move"  # on a pod, with the pod's own UID, so that no template can carry it
RESTART = "npusched.io/restart"  # likewise, and then the nodes to avoid, all joined by commas


def is_asked_to_move(pod: Pod) -> bool:
    return pod.annotations.get(MOVE) == pod.uid and bool(pod.node) and pod.live


def asked_of(pod: Pod) -> str | None:
    """The cause of what the pod's annotations ask for: its gang's restart, or its own move."""
    if pod.annotations.get(RESTART, "").partition(",")[0] == pod.uid and pod.node and pod.live:
        return RESTARTED
    return MOVED if is_asked_to_move(pod) else None


def nodes_to_avoid(pod: Pod) -> list[str]:
    uid, *nodes = pod.annotations.get(RESTART, "").split(",")
    return nodes if uid == pod.uid else []


def drain_time(cache: ClusterCache, node: str) -> float | None:
    machine = cache.inventory.machines.get(node)
    return drain_due(machine) if machine else None


def is_cordoned(cache: ClusterCache, node: str) -> bool:
    machine = cache.inventory.machines.get(node)
    return bool(machine and any(taint.key == CORDON for taint in machine.taints))


def gangs_on(cache: ClusterCache, nodes: Iterable[str]) -> list[Gang]:
    """Those of our gangs that have a pod there which has not ended."""
    gangs = cache.gangs
    ids = {gangs.gang_id_of[p.uid] for node in nodes for p in gangs.pods_on(node) if not p.finished}
    return [gangs[gang_id] for gang_id in sorted(ids) if cache.workloads.ours(gangs[gang_id])]


async def set_drain(api: Api, cache: ClusterCache, node: str, due: float | None) -> None:
    """Plan a drain, begin it if it is due, or with None end it."""
    ours = CORDONED_LABEL in cache.inventory.machines[node].labels
    labels = {DRAIN_LABEL: None if due is None else str(int(due))}
    spec: dict[str, bool | None] = {}
    if due is not None and due <= api.clock.now():
        if not is_cordoned(cache, node):
            labels[CORDONED_LABEL], spec["unschedulable"] = "true", True
    elif ours:
        labels[CORDONED_LABEL] = spec["unschedulable"] = None
    await api.patch(NODES, "", node, {"metadata": {"labels": labels}, "spec": spec})
