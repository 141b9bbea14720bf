"""Faulty nodes and chips in Huawei's terms."""

from npu_core.health import ChipFault, Devices
from npu_core.huawei.wire import compact
from npu_core.masks import chip_names
from npu_core.recovery.situation import NodeView
from npu_core.recovery.state import CARD_UNHEALTHY, NODE_UNHEALTHY, IncidentPod

_NODE_FAULT = ChipFault(
    -1, NODE_UNHEALTHY, "", "PreSeparateNPU", "PreSeparateNPU", "PreSeparateNPU", "heartbeatTimeOut"
)


def fault_node(
    name: str, view: NodeView, used: int, since: float, *, lapsed: bool = False
) -> dict[str, object] | None:
    """The node's entry under `fault-node`, if it belongs there."""
    devices = view.health.devices or Devices()
    network = devices.network_unhealthy or 0
    if not view.health.exists:
        return None
    if lapsed or view.health.reported_down:
        verdict = NODE_UNHEALTHY
    elif devices.unhealthy and not network & ~devices.unhealthy & used:
        verdict = CARD_UNHEALTHY
    elif network:
        verdict = "CardNetworkUnhealthy"
    else:
        return None
    faults = (*devices.faults, _NODE_FAULT) if lapsed else devices.faults
    return {
        "FaultDeviceList": [_fault(fault) for fault in faults] or None,
        "NodeName": name,
        "UnhealthyNPU": chip_names(devices.resource, devices.unhealthy) or None,
        "NetworkUnhealthyNPU": chip_names(devices.resource, network) or None,
        "NodeDEnable": view.health.noded_enabled,
        "NodeHealthState": verdict,
        "UpdateTime": int(since),
    }


def fault_reasons(member: IncidentPod, view: NodeView | None) -> list[dict[str, object]]:
    devices = (view and view.health.devices) or Devices()
    faults = [f for f in devices.faults if member.reason and member.chips >> f.chip & 1]
    if member.reason == NODE_UNHEALTHY:
        faults.append(_NODE_FAULT)
    of_node = view.health.node_faults if view and member.reason else ()
    faults += (ChipFault(-1, fault_level=each.level, fault_code=each.codes) for each in of_node)
    count = member.chips.bit_count() if member.rank >= 0 else 0
    ranks = [str(member.rank * count + position) for position in range(count)]
    pod = {"node_name": member.node, "task_name": member.name, "FaultRankList": ranks}
    return [{**pod, **_fault(fault)} for fault in faults]


def eviction_message(member: IncidentPod, view: NodeView | None) -> str:
    return f"Pod is evicted, because of {compact(fault_reasons(member, view) or None)}"


def _fault(fault: ChipFault) -> dict[str, str]:
    return {
        "fault_type": fault.fault_type,
        "npu_name": fault.npu_name,
        "fault_level": fault.fault_level,
        "fault_handling": fault.fault_handling,
        "large_model_fault_level": fault.large_model_fault_level,
        "fault_code": fault.fault_code,
    }
