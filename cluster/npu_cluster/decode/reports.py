"""The wire formats of Huawei's health reports and switch map. Readers raise ValueError."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal, TypeVar

import orjson
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from npu_cluster.decode.annotations import read_chips
from npu_core.health import ChipFault, Devices, NodeFault
from npu_core.nodes import Switch
from npu_core.shapes import DYNAMIC_VNPU

T = TypeVar("T")

MAX_NODE_FAULTS = 8
MAX_CODES = 200  # characters


@dataclass(frozen=True, slots=True)
class Unreadable:
    reason: str


@dataclass(frozen=True, slots=True)
class Status:
    """NodeD's or a switch's report."""

    verdict: str = "Healthy"
    faults: tuple[NodeFault, ...] = ()


Report = Devices | Status | Unreadable


class _Fault(BaseModel):
    npu_name: str = ""
    fault_type: str = ""
    fault_level: str = ""
    fault_handling: str = ""
    large_model_fault_level: str = ""
    fault_code: str = ""


class _DeviceInfo(BaseModel):
    lists: dict[str, str | None] | None = Field(alias="DeviceList")
    updated: float = Field(0, alias="UpdateTime")
    super_pod: int = Field(-1, alias="SuperPodID")
    rack: int | None = Field(None, alias="RackID")


class _Status(BaseModel):
    status: Literal["", "Healthy", "SubHealthy", "PreSeparate", "UnHealthy"] = Field(
        "", alias="NodeStatus"
    )
    level: str = Field("", alias="FaultLevel")
    # These two are only shown, so no shape of theirs may make the report unreadable.
    codes: Any = Field(None, alias="FaultCode")
    devices: Any = Field(None, alias="FaultDevList")


class _Server(BaseModel):
    server_ip: str
    slice_id: int = 0


class _Tor(BaseModel):
    tor_ip: str
    server: list[_Server] | None = None


class _TorInfo(BaseModel):
    tor_count: int = Field(gt=0)
    server_list: list[_Tor] | None = None


_OBJECT = TypeAdapter(dict[str, Any])
_FAULTS: TypeAdapter[list[_Fault] | None] = TypeAdapter(list[_Fault] | None)
_DEVICE_INFO, _STATUS, _TOR_INFO = map(TypeAdapter[Any], (_DeviceInfo, _Status, _TorInfo))
_SWITCH_LEVELS = {"PreSeparate": "SubHealthy", "Separate": "UnHealthy"}


def _valid(model: TypeAdapter[T], value: object) -> T:
    try:
        if isinstance(value, str):
            return model.validate_json(value.lstrip("\ufeff"))
        return model.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:80]
        raise ValueError(f"{place}: {first['msg']}" if place else first["msg"]) from None


def read_object(text: str) -> dict[str, Any]:
    return _valid(_OBJECT, text)


def unwrap(text: str, key: str, verify: bool) -> dict[str, Any]:
    """Flatten a per-node report, once its check code holds, into the shape that ClusterD uses."""
    outer = read_object(text)
    inner = outer.get(key)
    if not isinstance(inner, dict):
        raise ValueError(f"{key} is missing, or not an object")
    code = outer.get("CheckCode")
    # Go writes struct fields in their declared order, and map keys sorted.
    if verify and code and all(code != _digest(inner, how) for how in (0, orjson.OPT_SORT_KEYS)):
        raise ValueError("CheckCode does not match the content")
    return outer | inner


def _digest(value: object, option: int) -> str:
    try:
        text = orjson.dumps(value, option=option)
    except orjson.JSONEncodeError as error:
        raise ValueError(str(error)) from None
    for character in b"<>&":
        text = text.replace(bytes([character]), b"\\u%04x" % character)
    return sha256(text).hexdigest()


def read_devices(report: object, npu_resources: Set[str]) -> Devices:
    info: _DeviceInfo = _valid(_DEVICE_INFO, report)
    lists = info.lists or {}
    # The list of free chips, whose key is the bare resource, is being retired.
    stems = (key.removesuffix("-Unhealthy") for key in lists)
    named = [name for name in stems if name in npu_resources and name != DYNAMIC_VNPU]
    if not named:
        raise ValueError("it lists no chips yet; the device plugin may be starting")
    resource = named[0]

    def chips(suffix: str) -> int:
        return read_chips(lists.get(resource + suffix) or "")

    has_network_list = resource + "-NetworkUnhealthy" in lists
    return Devices(
        resource=resource,
        free=chips("") if resource in lists else None,
        unhealthy=chips("-Unhealthy"),
        network_unhealthy=chips("-NetworkUnhealthy") if has_network_list else None,
        recovering=chips("-Recovering"),
        faults=tuple(
            ChipFault(chip.bit_length() - 1, **fault.model_dump())
            for fault in _valid(_FAULTS, lists.get(resource + "-Fault") or "null") or ()
            if (chip := _chip_of(fault))
        ),
        super_pod=info.super_pod,
        updated=info.updated,
        rack=-1 if info.rack is None else max(info.rack, -1),
    )


def _chip_of(fault: _Fault) -> int:
    """ClusterD adds entries that name no chip. The lists decide health, so skip those."""
    try:
        return read_chips(fault.npu_name)
    except ValueError:
        return 0


def read_status(report: object) -> Status:
    """A switch reports one level with its codes, and NodeD as many as it has faulty devices."""
    parsed: _Status = _valid(_STATUS, report)
    devices = (each for each in _listed(parsed.devices) if isinstance(each, dict))
    found: list[tuple[object, object]] = [(parsed.level, parsed.codes)]
    found += ((each.get("FaultLevel"), each.get("FaultCode")) for each in devices)
    faults = [
        NodeFault(str(level)[:MAX_CODES], ",".join(map(str, _listed(codes)))[:MAX_CODES])
        for level, codes in found
        if level
    ]
    verdict = parsed.status or _SWITCH_LEVELS.get(parsed.level, "Healthy")
    return Status(verdict, tuple(faults[:MAX_NODE_FAULTS]))


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def read_switches(data: Mapping[str, str]) -> dict[str, Switch]:
    """Each node's switch, by the node's address."""
    level = data.get("tor_level", "").strip().lower()
    if level not in ("", "single_layer", "double_layer"):
        raise ValueError("tor_level must be single_layer or double_layer")
    info: _TorInfo = _valid(_TOR_INFO, data.get("tor_info", ""))
    single = level == "single_layer"
    return {
        server.server_ip.strip(): Switch(tor.tor_ip, server.slice_id, info.tor_count, single)
        for tor in info.server_list or ()
        for server in tor.server or ()
    }
