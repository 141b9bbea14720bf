"""The device plugin's `Allocate`, which is told a count but never which pod is asking."""

import re

from npu_sandbox.agent.node import Node, Pod
from npu_sandbox.agent.reports import text

CONSUMED = str(2**64 - 1)
REAL = "huawei.com/AscendReal"
CLASH = "sandbox.npusched.io/clash"
CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"
NPU_CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-npu-configuration"


class AdmissionError(Exception):
    """The pod ends Failed, with reason UnexpectedAdmissionError."""


class NoCandidate(AdmissionError):
    """The plugin looks again for a while before it gives up."""


def named_chips(node: Node, value: str) -> dict[int, int]:
    """AI cores by chip, from an annotation; empty if it is malformed."""
    hardware = node.hardware
    if hardware.dynamic_vnpu and (cut := re.fullmatch(r"(\d+)-vir(\d+)\w*", value)):
        return {int(cut[1]): int(cut[2])}
    if cut := re.fullmatch(rf"{hardware.kind}-(\d+)c-\d+-(\d+)(_\d+)?", value):
        return {int(cut[2]): int(cut[1])}
    ids = [name.removeprefix(f"{hardware.kind}-") for name in value.split(",")]
    if not all(map(str.isdecimal, ids)):
        return {}
    # The annotation holds logical ids, which differ from physical ones only in a rack.
    return {node.chips.start + int(each): hardware.units for each in ids}


def allocate(node: Node, pod: Pod) -> tuple[dict[int, int], list[Pod]]:
    """The chips that `pod` gets, and the pods whose `predicate-time` that consumed."""
    if pod.requests and not node.serves:
        raise AdmissionError("no healthy devices present; cannot allocate unhealthy devices")
    winners = []
    chips: dict[int, int] = {}
    for count in pod.requests:
        if count == len(node.chips) and not node.hardware.shares_chips:
            chips |= dict.fromkeys(node.chips, node.hardware.cores)
        elif node.spec.kubelet_picks and node.hardware.resource not in pod.annotations:
            free = sorted(node.free() - chips.keys())
            if len(free) < count:
                raise AdmissionError(f"requested {count} devices, available {len(free)}")
            chips |= dict.fromkeys(free[:count], node.hardware.cores)
        else:
            winner = _oldest_candidate(node, count)
            winner.consumed = True
            winners.append(winner)
            chips |= _wanted(node, winner)
    if unknown := chips.keys() - set(node.chips):
        raise AdmissionError(f"{node.hardware.kind}-{min(unknown)} does not exist")
    return chips, winners


def _wanted(node: Node, pod: Pod) -> dict[int, int]:
    chips = named_chips(node, pod.annotations.get(node.hardware.resource, ""))
    return dict.fromkeys(chips, pod.quota("aicoreQuota")) if node.hardware.soft_share else chips


def _oldest_candidate(node: Node, count: int) -> Pod:
    def size(pod: Pod) -> int:
        chips = _wanted(node, pod)
        return sum(chips.values()) if node.hardware.shares_chips else len(chips)

    def stamp(pod: Pod) -> int:
        value = pod.annotations.get("predicate-time", "")
        return int(value if value.isdecimal() else CONSUMED)

    candidates = [
        pod
        for pod in node.pods.values()
        if not (pod.consumed or pod.finished or pod.terminating)
        and pod.limit
        and size(pod) == count
    ]
    if not candidates:
        raise NoCandidate("not get valid pod")
    return min(candidates, key=stamp)


def clash(node: Node, chips: dict[int, int]) -> dict[str, str]:
    """An annotation for the checker, if a chip is still in use. The real plugin checks nothing."""
    used = node.cores_in_use(lingering=True)
    for chip, cores in chips.items():
        if used.get(chip, 0) + cores > node.hardware.units:
            return {CLASH: f"{node.hardware.kind}-{chip} was open in another container"}
    return {}


def plugin_annotations(node: Node, pod: Pod) -> dict[str, str]:
    """Nothing is written over a scheduler's own `AscendReal`, as in the real plugin."""
    if not pod.holds or REAL in pod.annotations:
        return {}
    hardware = node.hardware
    names = ",".join(
        f"{hardware.kind}-{chip}"
        if cores == hardware.cores or hardware.soft_share
        else f"{hardware.kind}-{cores}c-{100 + 16 * chip}-{chip}"
        + ("" if hardware.trains else "_0")
        for chip, cores in sorted(pod.holds.items())
    )
    written = {REAL: names, "huawei.com/kltDev": names}
    if hardware.trains or "infer-card-type" in hardware.labels:
        devices = [
            {"device_id": str(chip), "device_ip": node.chip_ip(chip)}
            | ({"super_device_id": str(node.super_device_id(chip))} if hardware.super_pod else {})
            | ({"levelList": node.levels(chip)} if hardware.is_950 else {})
            for chip in sorted(pod.holds)
        ]
        server = {
            "pod_name": pod.name,
            "server_id": pod.uid if node.spec.newest or hardware.is_950 else node.ip,
            "server_ip": node.ip,
            "host_ip": node.ip,
            "super_pod_id": node.super_pod,
            "rack_id": node.rack,
            "server_index": str(node.spec.server_index if node.super_pod >= 0 else -1),
        }
        written[NPU_CONFIGURATION if hardware.is_950 else CONFIGURATION] = text(
            {**server, "devices": devices}
        )
    return written
