"""The annotations that a pod gets with its Binding."""

import orjson

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode import annotations as keys
from npu_cluster.decode.device_infos import DeviceInfo, read_device_infos
from npu_cluster.decode.machines import Machine
from npu_core.masks import ids_of
from npu_core.nodes import Node
from npu_core.placement.hardware.profiles import ANY_NPU
from npu_core.plans import Placement
from npu_core.recovery.incomplete import GANG_BIND
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Pod
from npu_extender.assumptions import Slot

CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"
NPU_CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-npu-configuration"


def binding_annotations(
    slot: Slot, pod: Pod, cache: ClusterCache, stamp: int, batch: str
) -> dict[str, str]:
    placement, resource = slot.placement, pod.shape.resource
    shares = {name: round(share, 4) for name, share in placement.shares.items()}
    annotations = {
        **placement.annotations,
        keys.FORMAT: keys.FORMAT_VERSION,
        keys.SHARES: orjson.dumps(shares).decode(),
    }
    if batch:
        annotations[GANG_BIND] = batch
    request, rank = slot.assumption.request, placement.member.rank
    annotations |= queue_annotation(pod, request.queue)
    if request.user or keys.ADMITTED_FOR in pod.annotations:
        annotations[keys.ADMITTED_FOR] = request.user
    if keys.SAFE_TO_EVICT not in pod.annotations and _loses_work_if_evicted(slot, pod, cache):
        annotations[keys.SAFE_TO_EVICT] = "false"
    if not resource:
        return annotations
    node, machine = cache.nodes()[placement.node], cache.inventory.machines[placement.node]
    annotations |= chip_annotations(placement, pod, node, machine)
    annotations |= {
        keys.PREDICATE_TIME: str(stamp),
        keys.KIND: placement.kind,
        "distributed-job": "true" if request.npu_pods > 1 else "false",
    }
    if rank >= 0:
        annotations[keys.RANK] = str(rank)
    if placement.block >= 0:
        annotations[keys.BLOCK] = annotations["super-pod-rank"] = str(placement.block)
        annotations["super-pod-id"] = str(node.super_pod)
    if (state := cache.states.by_gang.get(request.job)) and state.in_place(rank, node.name):
        annotations["reschedule-in-place"] = "true"
    return annotations


def queue_annotation(pod: Pod, queue: str) -> dict[str, str]:
    """What a pod says of its queue itself must not stand."""
    return {keys.ADMITTED_TO: queue} if queue or keys.ADMITTED_TO in pod.annotations else {}


def _loses_work_if_evicted(slot: Slot, pod: Pod, cache: ClusterCache) -> bool:
    """A service's single pods are left to Cluster Autoscaler and their disruption budget."""
    if slot.assumption.planned:
        return True
    return bool(pod.shape.resource) and not cache.gangs.is_endless(pod)


def chip_annotations(
    placement: Placement, pod: Pod, node: Node, machine: Machine
) -> dict[str, str]:
    """What the device plugin mounts, and what Ascend Operator builds the rank table from."""
    resource, chips = pod.shape.resource, placement.chips
    physical = keys.write_chips(resource, chips, placement.template)
    annotations = {resource: physical}
    if machine.logical_ids:
        annotations[resource] = ",".join(f"npu-{chip}" for chip in machine.logical(chips))
    # The device plugin writes the rest itself, except for a pod that takes the whole node.
    # Where chips have two ids we always do, so that no reader mistakes one for the other.
    whole_node = chips == node.chips
    cut = resource == DYNAMIC_VNPU or node.soft_shared
    if cut or not (whole_node or machine.logical_ids):
        return annotations
    infos = read_device_infos(machine.device_infos)
    if not infos.keys() >= set(ids_of(chips)):
        return annotations  # an older plugin, which publishes none and annotates every pod
    configuration = {
        "pod_name": pod.name,
        # Older releases read the address here. Pods that share a node need distinct ids.
        "server_id": machine.address if whole_node else pod.uid,
        "server_ip": machine.address,
        "host_ip": machine.address,
        "super_pod_id": node.super_pod,
        "rack_id": max(node.rack, 0),  # as Huawei's scheduler writes it where there is no rack
        "server_index": machine.server_index,
        "devices": [_device(chip, infos[chip]) for chip in ids_of(chips)],
    }
    key = NPU_CONFIGURATION if resource == ANY_NPU else CONFIGURATION
    return annotations | {keys.REAL: physical, key: orjson.dumps(configuration).decode()}


def _device(chip: int, info: DeviceInfo) -> dict[str, object]:
    return {
        "device_id": str(chip),
        "device_ip": info.address,
        "super_device_id": str(info.super_device_id),
        **({"levelList": info.levels} if info.levels else {}),
    }
