"""Which pods are faulty, and why."""

from dataclasses import replace

from npu_core.masks import chip_names
from npu_core.recovery.rules import Rules
from npu_core.recovery.situation import NodeView, Situation
from npu_core.recovery.state import (
    CARD_UNHEALTHY,
    NODE_UNHEALTHY,
    POD_FAILED,
    SUB_HEALTH,
    IncidentPod,
)
from npu_core.workloads import Gang, Pod

HARDWARE = (NODE_UNHEALTHY, CARD_UNHEALTHY)


def is_whole(job: Gang, at_most: int | None = None) -> bool:
    """Whether as many pods are bound as the job needs. A finished rank keeps its seat."""
    seats = {seat.key for seat in job.seats}
    bound = len(job.bound)
    done = sum(pod.phase == "Succeeded" and job.seat_of.get(pod.uid) in seats for pod in job.pods)
    wanted = len(seats) or job.replicas
    if job.gang:
        wanted = min(wanted, job.size)
    elif at_most is not None:
        wanted = min(wanted, at_most)
    return bound > 0 and bound + done >= wanted


def outages(view: NodeView, rules: Rules, *, needs_npus: bool = True) -> dict[str, float]:
    """What looks wrong with a node, and from when each symptom counts as a fault."""
    health, found = view.health, {}
    if not health.exists:
        return {"the node was deleted": 0.0}
    if view.heartbeat and rules.heartbeat_seconds:
        found["heartbeatTimeOut"] = view.heartbeat + rules.heartbeat_seconds
    if not health.ready:
        found["the node is NotReady"] = health.not_ready_since + rules.not_ready_seconds
    if needs_npus and not health.has_capacity:
        found["the node advertises no NPUs"] = view.bare_since + rules.not_ready_seconds
    return found


def reported_down(view: NodeView) -> str:
    health = view.health
    if health.noded == "UnHealthy":
        return "NodeD reports UnHealthy"
    return "its switch reports UnHealthy" if health.switch == "UnHealthy" else ""


def unhealthy_chips(view: NodeView) -> int:
    """Nothing, when the report is stale: old news must not restart a job."""
    health = view.health
    return health.devices.unhealthy if health.devices and not health.problem else 0


def member_of(pod: Pod, job: Gang) -> IncidentPod:
    return IncidentPod(
        pod.uid,
        pod.name,
        pod.node,
        job.ranks.get(pod.uid, -1),
        pod.shape.resource,
        pod.chips,
        shared=bool(pod.template),
        created=pod.created,
    )


def judge(pod: Pod, situation: Situation, now: float, rules: Rules) -> IncidentPod:
    """The pod as a member of an incident, with the gravest reason that applies to it."""
    job, view = situation.job, situation.nodes[pod.node]
    member = _judge_hardware(member_of(pod, job), view, now, rules)
    if not view.health.exists or (member.stranded and pod.live and rules.force_on_dead_nodes):
        return member
    member = replace(member, stranded=False)
    if pod.terminating:
        # It was told to go, which is a fault only if its node cannot let it.
        return member if member.reason == NODE_UNHEALTHY else member_of(pod, job)
    if member.reason:
        return member
    if pod.phase == "Failed" and job.options.retry_times and not pod.disrupted:
        return replace(member, reason=POD_FAILED, detail=pod.reason)
    if pod.live and member.resource and job.options.sub_healthy != "ignore":
        return _judge_sub_health(member, view)
    return member


def _judge_hardware(member: IncidentPod, view: NodeView, now: float, rules: Rules) -> IncidentPod:
    found = outages(view, rules, needs_npus=bool(member.resource))
    outage = next((symptom for symptom, since in found.items() if since <= now), "")
    # A node that has only lost its device plugin can still stop its pods.
    dead = bool(outage) and "NPUs" not in outage
    member = replace(member, stranded=dead)
    if report := reported_down(view):
        return replace(member, reason=NODE_UNHEALTHY, detail=report)
    if not dead and (bad := member.chips & unhealthy_chips(view)):
        return replace(member, reason=CARD_UNHEALTHY, detail=_describe(view, bad), bad_chips=bad)
    return replace(member, reason=NODE_UNHEALTHY, detail=outage) if outage else member


def _judge_sub_health(member: IncidentPod, view: NodeView) -> IncidentPod:
    health = view.health
    if health.problem:
        return member
    if health.switch == "SubHealthy":
        return replace(member, reason=SUB_HEALTH, detail="its switch reports SubHealthy")
    if health.devices and (bad := member.chips & health.devices.sub_healthy):
        return replace(member, reason=SUB_HEALTH, detail=_describe(view, bad), bad_chips=bad)
    return member


def _describe(view: NodeView, chips: int) -> str:
    devices = view.health.devices
    assert devices
    codes = sorted({f.fault_code for f in devices.faults if chips >> f.chip & 1 and f.fault_code})
    text = ",".join(chip_names(devices.resource, chips))
    return (f"{text} ({','.join(codes)})" if codes else text)[:200]


def faulty_members(situation: Situation, now: float, rules: Rules) -> dict[str, IncidentPod]:
    job, found = situation.job, {}
    # Without a budget, failed pods are the controller's to replace, and it leaves them lying.
    ignored = {"Succeeded"}
    if not job.options.retry_times and is_whole(job):
        ignored.add("Failed")
    for pod in job.pods:
        if pod.node and (pod.phase not in ignored or pod.terminating):
            member = judge(pod, situation, now, rules)
            if member.reason and pod.phase != "Succeeded":
                found[pod.uid] = member
    return found


def next_verdict(situation: Situation, now: float, rules: Rules) -> float | None:
    """When a symptom that is still tolerated becomes a fault."""
    times = (time for view in situation.nodes.values() for time in outages(view, rules).values())
    return min((time for time in times if time > now), default=None)
