"""What Huawei's components and the kubelet would publish about a node."""

import hashlib
from datetime import UTC, datetime

import orjson

from npu_sandbox.agent.node import Node
from npu_sandbox.client import Json

SIMULATED = "sandbox.npusched.io/simulated"

_CHIP_FAULTS = {
    "chip": ("CardUnhealthy", "SeparateNPU", "80E3A201"),
    "chip-network": ("CardNetworkUnhealthy", "PreSeparateNPU", "81078603"),
    "chip-subhealth": ("CardUnhealthy", "SubHealthFault", "81A3880C"),
    "chip-preseparate": ("CardUnhealthy", "PreSeparateNPU", "8118043C"),
    "chip-recovering": ("CardUnhealthy", "RestartNPU", "8C03A000"),
    "chip-hang": ("CardUnhealthy", "NotHandleFault", "200001002"),
}


def text(value: object) -> str:
    return orjson.dumps(value).decode()


def timestamp(layout: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return datetime.now(UTC).strftime(layout)


def node_object(node: Node) -> Json:
    spec, hardware = node.spec, node.hardware
    labels: dict[str, str | None] = {
        SIMULATED: "true",
        "kubernetes.io/hostname": node.name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "arm64",
        "host-arch": "huawei-arm",
        "workerselector": "dls-worker-node",
        "nodeDEnable": "on" if spec.noded else None,
    }
    annotations = {}
    if hardware.kind:
        labels["accelerator"] = f"huawei-{hardware.kind}"
        labels["servertype"] = f"{hardware.server_type}-{hardware.cores}"
        labels["node.kubernetes.io/npu.chip.name"] = hardware.chip_name
        labels["huawei.com/driver.version"] = "25.2.0"
        annotations["baseDeviceInfos"] = text(
            {
                f"{hardware.kind}-{chip}": {
                    "IP": node.chip_ip(chip),
                    "SuperDeviceID": node.super_device_id(chip),
                }
                | ({"DeviceID": logical, "levelList": node.levels(chip)} if hardware.is_950 else {})
                for logical, chip in enumerate(node.chips)
            }
        )
    if hardware.trains:
        labels["mind-cluster/npu-chip-memory"] = f"{hardware.memory_gb}G"
    if hardware.racked:
        labels["huawei.com/topotree.rackid"] = annotations["rackID"] = str(node.rack)
    if hardware.is_950:
        labels["huawei.com/topotree.serverid"] = str(spec.server_index)
    if hardware.super_pod and (spec.newest or hardware.is_950):
        labels["huawei.com/topotree.superpodid"] = str(node.super_pod)
        annotations |= {"superPodID": str(node.super_pod), "serverIndex": str(spec.server_index)}
    labels |= hardware.labels
    labels |= spec.labels
    metadata = {
        "name": node.name,
        "labels": {key: value for key, value in labels.items() if value is not None},
        "annotations": annotations | spec.annotations,
    }
    status = node_status(node) | {"addresses": [{"type": "InternalIP", "address": node.ip}]}
    status["nodeInfo"] = {"kubeletVersion": "v1.34.3", "bootID": f"boot-{node.number}"}
    status["conditions"] = [ready_condition(node)]
    return {"metadata": metadata, "spec": {"taints": spec.taints}, "status": status}


def node_status(node: Node) -> Json:
    spec, hardware = node.spec, node.hardware

    def resources(chips: int) -> dict[str, str]:
        counts = {hardware.resource: hardware.units if hardware.shares_chips else 1}
        if hardware.static_vnpus:
            counts = {f"{hardware.resource}-{cut}": n for cut, n in hardware.static_vnpus.items()}
        npus = {name: str(n * chips) for name, n in counts.items() if hardware.kind}
        host = {"cpu": spec.cpu, "memory": spec.memory, "ephemeral-storage": "4Ti"}
        return {**host, "pods": str(spec.pods), **npus}

    present = 0 if node.has("plugin") else len(node.chips)
    healthy = max(present - len(node.unhealthy()), 0)
    return {"capacity": resources(present), "allocatable": resources(healthy)}


def readiness(node: Node) -> str:
    return "Unknown" if node.has("dead") else "False" if node.has("not-ready") else "True"


def ready_condition(node: Node) -> Json:
    status, now = readiness(node), timestamp()
    reason = {"True": "KubeletReady", "False": "KubeletNotReady"}.get(status, "NodeStatusUnknown")
    times = {"lastHeartbeatTime": now, "lastTransitionTime": now}
    return {"type": "Ready", "status": status, "reason": reason, **times}


def device_list(node: Node) -> dict[str, str]:
    key = f"huawei.com/{node.hardware.kind}"
    lists = {"": set() if node.hardware.static_vnpus else node.free()}
    if not node.spec.free_list:
        lists.clear()
    lists["-Unhealthy"] = node.unhealthy()
    if node.hardware.trains:
        lists["-NetworkUnhealthy"] = node.faulty("chip-network")
        lists["-Recovering"] = node.faulty("chip-recovering")
    faults = [
        _chip_fault(f"{node.hardware.kind}-{chip}", *_CHIP_FAULTS[kind], since)
        for (kind, chip), since in node.faults.items()
        if chip is not None
    ]
    listed = {key + suffix: ",".join(node.names(chips)) for suffix, chips in lists.items()}
    return dict(sorted({**listed, f"{key}-Fault": text(faults)}.items()))


def _chip_fault(name: str, kind: str, level: str, code: str, since: float) -> Json:
    return {
        "fault_type": kind,
        "npu_name": name,
        "large_model_fault_level": level,
        "fault_level": level,
        "fault_handling": level,
        "fault_code": code,
        "fault_time_and_level_map": {code: {"fault_time": int(since * 1000), "fault_level": level}},
    }


def position(node: Node) -> Json:
    index = node.spec.server_index if node.super_pod >= 0 else node.super_pod
    rack = {"RackID": node.rack} if node.hardware.racked else {}
    return {"SuperPodID": node.super_pod, "ServerIndex": index, **rack}


def switch_info(node: Node, now: int) -> Json | None:
    level, status = "NotHandle", "Healthy"
    if node.has("switch"):
        level, status = "Separate", "UnHealthy"
    elif node.has("switch-subhealth"):
        level, status = "PreSeparate", "SubHealthy"
    elif not node.hardware.super_pod or node.hardware.is_950:
        return None
    codes = [] if status == "Healthy" else [text({"AssembledFaultCode": "[0x00f1ff09,155913]"})]
    return {"FaultCode": codes, "FaultLevel": level, "UpdateTime": now, "NodeStatus": status}


def node_info(node: Node) -> Json | None:
    """None where NodeD would publish nothing."""
    if node.has("node"):
        level, status = "SeparateFault", "UnHealthy"
    elif node.has("node-preseparate"):
        level, status = "PreSeparateFault", "PreSeparate"
    elif node.spec.newest or not node.spec.noded:
        return None
    else:
        return {"FaultDevList": [], "NodeStatus": "Healthy"}
    fault = {"DeviceType": "CPU", "DeviceId": 1, "FaultCode": ["0000001D"], "FaultLevel": level}
    return {"FaultDevList": [fault], "NodeStatus": status}


def check_code(value: Json) -> str:
    return hashlib.sha256(orjson.dumps(value)).hexdigest()


def device_data(node: Node, now: int) -> dict[str, str] | None:
    if not node.hardware.kind:
        return None
    info = {"DeviceList": device_list(node), "UpdateTime": now}
    report = {"DeviceInfo": info, **position(node), "CheckCode": check_code(info)}
    data = {"DeviceInfoCfg": text(report), "ManuallySeparateNPU": "", "UpgradeFaultReason": "{}"}
    if switch := switch_info(node, now):
        data["SwitchInfoCfg"] = text(switch)
    return data


def noded_data(node: Node, now: int) -> dict[str, str] | None:
    if not (info := node_info(node)):
        return None
    return {
        "NodeInfo": text({"NodeInfo": info, "CheckCode": check_code(info)}),
        "updateTime": datetime.fromtimestamp(now, UTC).isoformat(),
    }


def clusterd_data(nodes: list[Node], shape: str, size: int, now: int) -> dict[str, str]:
    """ClusterD's shards, by ConfigMap name."""
    entries: dict[str, list[tuple[str, Json]]] = {"device": [], "node": [], "switch": []}
    for node in nodes:
        device = {"DeviceList": device_list(node), "UpdateTime": now, **position(node)}
        parts = (device if node.hardware.kind else None, node_info(node), switch_info(node, now))
        for topic, part in zip(entries, parts, strict=True):
            if part:
                name = f"mindx-dl-{topic}info-{node.name}"
                entries[topic].append((name, part | {"CmName": name}))
    shards = {}
    for topic, found in entries.items():
        if topic == "node" and shape == "newest":
            shards["cluster-info-node-cm"] = text(dict(found))
            continue
        step = size if topic == "device" else 2 * size
        for start in range(0, max(len(found), 1), step):
            shards[f"cluster-info-{topic}-{start // step}"] = text(
                dict(found[start : start + step])
            )
    return shards
