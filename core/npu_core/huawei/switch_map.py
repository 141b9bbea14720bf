"""The state of every top-of-rack switch, in the shape of Huawei's `global-tor-info`."""

from collections.abc import Callable, Mapping
from typing import Any

from npu_core.nodes import Node
from npu_core.placement.topology.traffic import EXCLUSIVE, IDLE, SHARED, traffic


def switch_map(
    nodes: Mapping[str, Node], address: Callable[[str], str], job_name: Callable[[str], str]
) -> dict[str, Any]:
    crossing = traffic(nodes.values())
    racked = sorted((n.switch.ip, n.switch.position, n.name) for n in nodes.values() if n.switch)
    switches: dict[str, Any] = {}
    for ip, _, name in racked:
        busy = crossing.get(ip)
        sharing = IDLE if not busy else EXCLUSIVE if busy.exclusive else SHARED
        state = {"IsHealthy": int(bool(busy and busy.unhealthy)), "IsSharedTor": int(sharing)}
        jobs = sorted({job_name(tenant.job) for tenant in nodes[name].tenants if tenant.chips})
        switches.setdefault(ip, state | {"nodes": []})["nodes"].append(
            {"NodeIp": address(name), "NodeName": name, "JobName": jobs}
        )
    return switches
