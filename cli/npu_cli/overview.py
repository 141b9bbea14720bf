"""What `npusched status` shows, as plain data."""

from collections import Counter

from npu_cluster.cache.mirror import Mirror
from npu_cluster.cache.waiting import Waiter, WaitingList
from npu_cluster.kube.api import Json
from npu_core.masks import ids_of
from npu_core.nodes import Node, chips_of
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy
from npu_core.plans import Refusal
from npu_core.scheduling.requests import obstacle, releasing, shortfall

CHIP_STATES = ("free", "used", "held", "faulty", "withheld")


def overview(mirror: Mirror, policy: Policy) -> Json:
    nodes = [_node(node) for _, node in sorted(mirror.nodes().items()) if node.chips]
    chips = Counter(state for node in nodes for state in node["chips"].values())
    reasons: dict[int, str] = {}
    waiting = []
    for waiter in WaitingList(mirror, lambda _: True).in_order():
        if not (reason := held_back(mirror, waiter)):
            if waiter.likeness not in reasons or waiter.job.id in mirror.inventory.holds:
                reasons[waiter.likeness] = why_waiting(mirror, waiter, policy)
            reason = reasons[waiter.likeness]
        job = waiter.job
        waiting.append(
            {"job": job.id, "name": job.name, "priority": job.priority, "reason": reason}
        )
    return {
        "chips": {state: chips[state] for state in CHIP_STATES},
        "nodes": nodes,
        "waiting": waiting,
        "holds": [
            {
                "job": hold.job,
                "reason": hold.reason,
                "until": hold.until,
                "nodes": sorted(hold.chips),
            }
            for hold in mirror.inventory.holds.values()
        ],
        "incidents": [
            {
                "job": job_id,
                "name": state.name,
                "cause": open_one.cause,
                "detected": open_one.detected,
            }
            for job_id, state in sorted(mirror.states.by_job.items())
            if (open_one := state.incident)
        ],
    }


def held_back(mirror: Mirror, waiter: Waiter) -> str:
    """Why no plan is made for the job at present, or nothing."""
    job = waiter.job
    if releasing(mirror.inventory.holds.get(job.id), mirror.nodes()):
        return "The NPUs held for it are still being released."
    lack = shortfall(job)
    return obstacle(job, [waiter.pod]) or (lack and f"The gang is incomplete: {lack}.")


def why_waiting(mirror: Mirror, waiter: Waiter, policy: Policy) -> str:
    if isinstance(answer := plan(waiter.request, mirror.nodes(), policy), Refusal):
        return answer.reason
    if said := waiter.pod.unschedulable:
        return f"There are NPUs for it now. kube-scheduler last said: {said}"
    return f"There are NPUs for it, but scheduler {waiter.pod.scheduler!r} has not placed it yet."


def _node(node: Node) -> Json:
    held = 0
    for hold in node.holds:
        held |= hold.chips[node.name]
    closed = bool(node.withheld or any(t.key.endswith("/unschedulable") for t in node.taints))
    masks = {
        "faulty": node.unhealthy,
        "used": chips_of(node.tenants),
        "withheld": node.chips if closed else 0,
        "held": held & (node.free | node.draining),
        "free": node.free,
    }
    return {
        "name": node.name,
        "superPod": node.super_pod if node.super_pod >= 0 else None,
        "chips": {
            # A chip in no list is used by a process that Kubernetes does not know.
            str(chip): next((state for state, mask in masks.items() if mask >> chip & 1), "used")
            for chip in ids_of(node.chips)
        },
        "withheld": node.withheld or ("cordoned" if closed else ""),
        "jobs": sorted({tenant.job for tenant in node.tenants if tenant.chips}),
    }
