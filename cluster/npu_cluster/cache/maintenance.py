"""Drains and moves, as the operator and the commands both see them.

A drain is stored on its Node, and a move on its pod, so neither depends on any process.
"""

import time
from collections.abc import Iterable

from npu_cluster.cache.disruption import Budgets
from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode.objects import whole_number
from npu_cluster.kube.api import NODES, Api
from npu_core.nodes import DRAIN_LABEL
from npu_core.placement.filters.kubernetes import CORDON
from npu_core.placement.policy import Policy
from npu_core.recovery.moves import Departure, Mover
from npu_core.recovery.rules import Rules
from npu_core.workloads import Gang

# Written in the same request as the cordon, so that `undrain` never lifts someone else's.
CORDONED_LABEL = "npusched.io/cordoned"
# A disruption budget's status may not show yet that pods have just gone.
BUDGET_LAG_SECONDS = 2.0


def drain_time(mirror: Mirror, node: str) -> float | None:
    machine = mirror.inventory.machines.get(node)
    due = whole_number(machine.labels.get(DRAIN_LABEL), digits=12) if machine else -1
    return due if due >= 0 else None


def is_cordoned(mirror: Mirror, node: str) -> bool:
    machine = mirror.inventory.machines.get(node)
    return bool(machine and any(taint.key == CORDON for taint in machine.taints))


def gangs_on(mirror: Mirror, nodes: Iterable[str]) -> list[Gang]:
    """Those of our gangs that have a pod there which has not ended."""
    gangs = mirror.gangs
    ids = {gangs.job_of[p.uid] for node in nodes for p in gangs.pods_on(node) if not p.finished}
    return [gangs[gang_id] for gang_id in sorted(ids) if mirror.workloads.ours(gangs[gang_id])]


def mover(mirror: Mirror, policy: Policy, rules: Rules, closed: Iterable[str] = ()) -> Mover:
    budgets, since = Budgets(mirror), time.time() - BUDGET_LAG_SECONDS
    for gang_id, state in mirror.states.by_job.items():
        if state.unfolding and state.unfolding.deleted > since and gang_id in mirror.gangs:
            budgets.allowed -= budgets.covering(mirror.gangs[gang_id].pods)
    return Mover(
        mirror.nodes(), policy, rules, budgets.allowed, budgets.covering, frozenset(closed)
    )


def departures(mirror: Mirror, nodes: set[str], policy: Policy, rules: Rules) -> list[Departure]:
    gangs = [(gang, mirror.states.by_job.get(gang.id)) for gang in gangs_on(mirror, nodes)]
    return list(mover(mirror, policy, rules, nodes).drain(gangs)) if gangs else []


async def set_drain(api: Api, mirror: Mirror, node: str, due: float | None, now: float) -> None:
    """Plan a drain, begin it if it is due, or with None end it."""
    ours = CORDONED_LABEL in mirror.inventory.machines[node].labels
    labels = {DRAIN_LABEL: None if due is None else str(int(due))}
    spec: dict[str, bool | None] = {}
    if due is not None and due <= now:
        if not is_cordoned(mirror, node):
            labels[CORDONED_LABEL], spec["unschedulable"] = "true", True
    elif ours:
        labels[CORDONED_LABEL] = spec["unschedulable"] = None
    await api.patch(NODES, "", node, {"metadata": {"labels": labels}, "spec": spec})
