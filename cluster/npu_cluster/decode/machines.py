"""Turns a Node object's JSON into the little that is kept of it."""

import re
import sys
from collections.abc import Mapping, Set
from dataclasses import dataclass

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.device_infos import DEVICE_INFOS, read_device_infos
from npu_cluster.decode.objects import amount, conditions, dig
from npu_cluster.kube.api import Json
from npu_cluster.kube.deep_json import is_too_deep
from npu_core.masks import ids_of, mask_of
from npu_core.nodes import CORDON, SUSPECT
from npu_core.placement.hardware.profiles import ANY_NPU
from npu_core.placement.hardware.vnpu import CHIP_NAME
from npu_core.shapes import DYNAMIC_VNPU, Taint

# Some older kubelets give a pod that is deleted by force its whole grace period.
_OBEYS_FORCE = (1, 34)


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    address: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]
    resource: str  # the NPU resource it advertises, if any
    capacity: int  # in units of the resource, which are not always chips
    device_infos: str  # the annotation baseDeviceInfos, if present
    chips: int  # those that it lists
    advertises: bool  # whole chips or static vNPUs
    ready: bool
    logical_ids: Mapping[int, int] | None  # by physical id; None where the two are the same
    server_index: str
    condemned: bool  # by ClusterD, after a failed stress test
    suspect: str | None  # why someone has marked it so
    scale_down_disabled: str | None  # Cluster Autoscaler's annotation
    guarded: bool  # we have set that annotation
    too_deep: bool  # part of the Node was too deeply nested to be read
    silent: bool  # its kubelet has stopped reporting
    boot_id: str
    obeys_force: bool  # its kubelet kills a pod that is deleted by force within seconds

    @property
    def lacks_logical_ids(self) -> bool:
        """Whether some chip cannot be named to the device plugin."""
        ids = self.logical_ids
        return ids is not None and not 0 < len(set(ids.values())) == self.chips.bit_count()

    def logical(self, chips: int) -> list[int]:
        return [(self.logical_ids or {}).get(chip, chip) for chip in ids_of(chips)]

    def physical(self, logical: int) -> int:
        if self.logical_ids is None:
            return logical
        return mask_of(chip for chip, alias in self.logical_ids.items() if logical >> alias & 1)


def read_machine(item: Json, npu_resources: Set[str]) -> Machine:
    meta, spec, status = item["metadata"], item.get("spec") or {}, item.get("status") or {}
    allocatable = _amounts(status.get("allocatable"))
    capacity = allocatable | _amounts(status.get("capacity"))
    offered = [name for name, count in capacity.items() if count and name in npu_resources]
    resource = DYNAMIC_VNPU if DYNAMIC_VNPU in offered else next(iter(offered), "")
    taints = [
        Taint(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in spec.get("taints") or ()
        if taint["effect"] != "PreferNoSchedule"
    ]
    if spec.get("unschedulable"):
        taints.append(Taint(CORDON))
    condition = conditions(item).get("Ready")
    ready = condition is None or condition.get("status") == "True"
    addresses = (a["address"] for a in status.get("addresses") or () if a["type"] == "InternalIP")
    labels, annotations = meta.get("labels") or {}, meta.get("annotations") or {}
    device_infos = annotations.get(DEVICE_INFOS) or ""
    infos = read_device_infos(device_infos) if device_infos else {}
    logical_ids = {chip: i.logical_id for chip, i in infos.items() if i.logical_id is not None}
    two_ids = resource == ANY_NPU and (
        logical_ids or labels.get(CHIP_NAME, "").startswith("Ascend950")
    )
    release = re.findall(r"[0-9]{1,4}", dig(status, "nodeInfo", "kubeletVersion") or "")
    return Machine(
        name=meta["name"],
        address=next(addresses, ""),
        labels={sys.intern(k): sys.intern(v) for k, v in labels.items()},
        taints=tuple(dict.fromkeys(taints)),
        allocatable=allocatable,
        resource=resource,
        capacity=capacity.get(resource, 0),
        device_infos=device_infos,
        chips=mask_of(infos),
        advertises=bool(resource)
        or any(count and name.startswith("huawei.com/Ascend") for name, count in capacity.items()),
        ready=ready,
        logical_ids=logical_ids if two_ids else None,
        server_index=annotations.get("serverIndex", ""),
        condemned=annotations.get("NodeHealthyStatus") == "UnHealthy",
        suspect=annotations.get(SUSPECT),
        scale_down_disabled=annotations.get(keys.SCALE_DOWN_DISABLED),
        guarded=keys.GUARDED in annotations,
        too_deep=is_too_deep(item),
        silent=dig(condition, "status") == "Unknown",
        boot_id=dig(status, "nodeInfo", "bootID") or "",
        obeys_force=tuple(map(int, release[:2])) >= _OBEYS_FORCE,
    )


def _amounts(quantities: Json | None) -> dict[str, int]:
    return {sys.intern(name): amount(name, q) for name, q in (quantities or {}).items()}
