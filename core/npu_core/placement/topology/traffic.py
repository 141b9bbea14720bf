"""What other jobs already send through each top-of-rack switch."""

from collections.abc import Iterable
from dataclasses import dataclass

from npu_core.nodes import Node, Tenant

SHARING, HEALTH, SHARED_IP = "isSharedTor", "isHealthy", "sharedTorIp"
IDLE, SHARED, EXCLUSIVE = "0", "1", "2"
HEALTHY, UNHEALTHY = "0", "1"
# `tor-affinity` is a label of the job, which its pods do not carry.
SCHEMA = "npusched.io/tor-affinity"
NORMAL = "normal-schema"


@dataclass(frozen=True, slots=True)
class Traffic:
    """Of a switch that carries at least one cross-switch job."""

    exclusive: bool
    unhealthy: bool
    large: bool


def traffic(nodes: Iterable[Node], but: str = "") -> dict[str, Traffic]:
    """By switch IP. Annotations count only on jobs that really span switches."""
    jobs: dict[str, dict[str, list[Tenant]]] = {}
    for node in nodes:
        for tenant in node.tenants if node.switch else ():
            independent = tenant.annotations.get("distributed-job") == "false"
            if node.switch and tenant.chips and tenant.job != but and not independent:
                jobs.setdefault(tenant.job, {}).setdefault(node.switch.ip, []).append(tenant)
    crossing: dict[str, list[Tenant]] = {}
    for switches in jobs.values():
        for ip, tenants in switches.items() if len(switches) > 1 else ():
            crossing.setdefault(ip, []).extend(tenants)
    return {
        ip: Traffic(
            any(tenant.annotations.get(SHARING) == EXCLUSIVE for tenant in tenants),
            any(tenant.annotations.get(HEALTH) == UNHEALTHY for tenant in tenants),
            any(map(_is_large, tenants)),
        )
        for ip, tenants in crossing.items()
    }


def _is_large(tenant: Tenant) -> bool:
    schema = tenant.annotations.get(SCHEMA) or tenant.labels.get("tor-affinity")
    return SHARING in tenant.annotations and schema != NORMAL
