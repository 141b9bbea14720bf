"""The annotations that a pod gets with its Binding."""

import orjson

from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode import annotations as keys
from npu_cluster.decode.machines import Machine
from npu_core.masks import chip_names, ids_of
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Slot

CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"


def binding_annotations(
    slot: Slot, pod: Pod, mirror: Mirror, stamp: int, batch: str
) -> dict[str, str]:
    placement, resource = slot.placement, pod.shape.resource
    shares = {name: round(share, 4) for name, share in placement.shares.items()}
    annotations = {
        **placement.annotations,
        keys.FORMAT: keys.FORMAT_VERSION,
        keys.SHARES: orjson.dumps(shares).decode(),
    }
    if batch:
        annotations[keys.GANG_BIND] = batch
    if not resource:
        return annotations
    node = mirror.nodes()[placement.node]
    annotations |= {
        resource: keys.write_chips(resource, placement.chips, placement.template),
        keys.PREDICATE_TIME: str(stamp),
        keys.KIND: placement.kind,
        "distributed-job": "true" if slot.claim.request.npu_pods > 1 else "false",
    }
    if placement.member.rank >= 0:
        annotations[keys.RANK] = str(placement.member.rank)
    if placement.block >= 0:
        annotations[keys.BLOCK] = annotations["super-pod-rank"] = str(placement.block)
        annotations["super-pod-id"] = str(node.super_pod)
    if placement.chips == node.chips and resource != DYNAMIC_VNPU:
        machine = mirror.inventory.machines[node.name]
        # `AscendReal` without the configuration would block the rank table for good.
        if configuration := _configuration(pod, machine, placement.chips, node.super_pod):
            annotations |= {keys.REAL: annotations[resource], CONFIGURATION: configuration}
    return annotations


def _configuration(pod: Pod, machine: Machine, chips: int, super_pod: int) -> str:
    try:
        infos = orjson.loads(machine.device_infos)
        devices = [
            {
                "device_id": str(chip),
                "device_ip": infos[name]["IP"],
                "super_device_id": str(infos[name].get("SuperDeviceID", 0)),
            }
            for chip, name in zip(ids_of(chips), chip_names(machine.resource, chips), strict=True)
        ]
    except (ValueError, LookupError, TypeError):
        return ""  # the device plugin will write both
    server = {"pod_name": pod.name, "server_id": machine.address, "super_pod_id": super_pod}
    return orjson.dumps(server | {"devices": devices}).decode()
