"""Turns a Node object's JSON into the little that is kept of it."""

import sys
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass

from npu_cluster.decode.annotations import read_chips
from npu_cluster.decode.objects import amount, conditions, dig, seconds
from npu_cluster.decode.reports import read_object
from npu_cluster.kube.api import Json
from npu_core.placement.filters.kubernetes import CORDON
from npu_core.shapes import DYNAMIC_VNPU, Taint


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    address: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]
    resource: str  # the NPU resource it advertises, if any
    capacity: int
    device_infos: str  # the annotation baseDeviceInfos, if present
    chips: int  # those that it lists
    advertises: bool  # whole chips or static vNPUs
    ready: bool
    not_ready_since: float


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
    device_infos = dig(meta, "annotations", "baseDeviceInfos") or ""
    return Machine(
        name=meta["name"],
        address=next(addresses, ""),
        labels={sys.intern(k): sys.intern(v) for k, v in (meta.get("labels") or {}).items()},
        taints=tuple(dict.fromkeys(taints)),
        allocatable=allocatable,
        resource=resource,
        capacity=capacity.get(resource, 0),
        device_infos=device_infos,
        chips=_listed_chips(device_infos),
        advertises=bool(resource)
        or any(count and name.startswith("huawei.com/Ascend") for name, count in capacity.items()),
        ready=ready,
        not_ready_since=0.0 if ready else seconds(dig(condition, "lastTransitionTime")),
    )


def _amounts(quantities: Json | None) -> dict[str, int]:
    return {sys.intern(name): amount(name, q) for name, q in (quantities or {}).items()}


def _listed_chips(text: str) -> int:
    # The annotation is only a hint: without it, the device report gives the inventory.
    with suppress(ValueError):
        return read_chips(",".join(read_object(text or "{}")))
    return 0
