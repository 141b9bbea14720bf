"""Which pods are faulty, and why."""

from collections.abc import Container
from dataclasses import replace
from enum import StrEnum

from npu_core.masks import chip_names
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.situation import NodeView, Situation
from npu_core.recovery.state import (
    CARD_UNHEALTHY,
    NODE_UNHEALTHY,
    POD_FAILED,
    RELATION_FAULT,
    SUB_HEALTH,
    IncidentPod,
)
from npu_core.workloads import Gang, Pod

HARDWARE = (NODE_UNHEALTHY, CARD_UNHEALTHY, RELATION_FAULT)
POD_STATUS = "huawei.com/pod-status"


class Outage(StrEnum):
    """A symptom of a node, with the words that records show for it."""

    DELETED = "the node was deleted"
    SILENT = "heartbeatTimeOut"
    NOT_READY = "the node is NotReady"


def is_whole(gang: Gang, without: Container[str] = ()) -> bool:
    """Whether as many pods are bound as the gang needs. A finished rank keeps its seat."""
    bound = sum(pod.uid not in without for pod in gang.bound)
    if not bound or bound >= gang.size:
        return bound > 0
    done = [gang.seat_of.get(pod.uid) for pod in gang.pods if pod.phase == "Succeeded"]
    seats = {seat.key for seat in gang.seats} if done else set()
    wanted = min(len(gang.seats) or gang.replicas, gang.size)
    return bound + sum(seat in seats for seat in done) >= wanted


def outages(view: NodeView, policy: RecoveryPolicy) -> dict[Outage, float]:
    """What looks wrong with a node, and from when each symptom counts as a fault.

    A node that advertises no NPUs is not among them. That shows only that its device plugin is
    away, and running pods do not need the plugin.
    """
    health, found = view.health, {}
    if not health.exists:
        return {Outage.DELETED: 0.0}
    if view.heartbeat and policy.heartbeat_seconds:
        found[Outage.SILENT] = view.heartbeat + policy.heartbeat_seconds
    if not health.ready:
        found[Outage.NOT_READY] = health.not_ready_since + policy.not_ready_seconds
    return found


def unhealthy_chips(view: NodeView) -> int:
    """Nothing, when the report is stale: old news must not restart a job."""
    health = view.health
    return health.devices.unhealthy if health.devices and not health.problem else 0


def member_of(pod: Pod, gang: Gang) -> IncidentPod:
    return IncidentPod(
        pod.uid,
        pod.name,
        pod.node,
        gang.ranks.get(pod.uid, -1),
        pod.shape.resource,
        pod.chips,
        shared=bool(pod.template or gang.options.soft_share),
        created=pod.created,
    )


def judge(pod: Pod, gang: Gang, view: NodeView, now: float, policy: RecoveryPolicy) -> IncidentPod:
    """The pod as a member of an incident, with the gravest reason that applies to it."""
    healthy = member_of(pod, gang)
    member = _judge_hardware(healthy, view, now, policy)
    if not view.health.exists or (member.stranded and pod.live and policy.force_on_dead_nodes):
        return member
    member = replace(member, stranded=False) if member.stranded else member
    crashed = gang.options.retry_times and _has_crashed(pod)
    # A pod that was told to go is at fault only if its node cannot let it, or it crashed first.
    if pod.terminating and member.reason != NODE_UNHEALTHY and not crashed:
        return healthy
    if member.reason:
        return member
    if pod.labels.get("fault-type") == "Separate":
        return replace(member, reason=RELATION_FAULT, detail="ClusterD has isolated it")
    if crashed:
        restarted = f"a container exited with code {pod.exit_code}" if pod.crashed else ""
        return replace(member, reason=POD_FAILED, detail=pod.reason or restarted)
    return _judge_sub_health(member, pod, gang.options.sub_healthy, view) if pod.live else member


def _has_crashed(pod: Pod) -> bool:
    """Under `OnFailure` and `Always` a pod never fails: its container is just restarted."""
    failed = pod.phase == "Failed" and not pod.terminating
    return bool(failed or pod.crashed) and not pod.disrupted


def _judge_hardware(
    member: IncidentPod, view: NodeView, now: float, policy: RecoveryPolicy
) -> IncidentPod:
    outage = next(
        (symptom for symptom, since in outages(view, policy).items() if since <= now), None
    )
    reported = view.health.reported_down
    if detail := _with_codes(reported, view) if reported else outage and outage.value:
        return replace(member, reason=NODE_UNHEALTHY, detail=detail, stranded=bool(outage))
    if bad := member.chips & unhealthy_chips(view):
        return replace(
            member, reason=CARD_UNHEALTHY, detail=describe_chips(view, bad), bad_chips=bad
        )
    return member


def _judge_sub_health(member: IncidentPod, pod: Pod, strategy: str, view: NodeView) -> IncidentPod:
    health = view.health
    if strategy == "hotSwitch":
        # ClusterD starts a backup first, and says when the old pod may go.
        asked = pod.annotations.get("needVolcanoOpe") == "delete"
        return replace(member, reason=SUB_HEALTH, detail="hot switch") if asked else member
    if strategy == "ignore" or not member.resource:
        return member
    if pod.labels.get("fault-type") == "SubHealth":
        return replace(member, reason=SUB_HEALTH, detail="ClusterD reports it sub-healthy")
    if health.problem:
        return member
    if health.switch == "SubHealthy":
        detail = _with_codes("its switch reports SubHealthy", view)
        return replace(member, reason=SUB_HEALTH, detail=detail)
    if health.devices and (bad := member.chips & health.devices.sub_healthy):
        return replace(member, reason=SUB_HEALTH, detail=describe_chips(view, bad), bad_chips=bad)
    return member


def _with_codes(text: str, view: NodeView) -> str:
    codes = ",".join(each.codes for each in view.health.node_faults if each.codes)
    return f"{text} ({codes})"[:200] if codes else text


def describe_chips(view: NodeView, chips: int) -> str:
    devices = view.health.devices
    assert devices
    codes = sorted({f.fault_code for f in devices.faults if chips >> f.chip & 1 and f.fault_code})
    text = ",".join(chip_names(devices.resource, chips))
    return (f"{text} ({','.join(codes)})" if codes else text)[:200]


def faulty_members(
    situation: Situation, now: float, policy: RecoveryPolicy
) -> dict[str, IncidentPod]:
    gang, found = situation.gang, {}
    # Without a budget, failed pods are the controller's to replace, and it leaves them lying.
    leftovers = not gang.options.retry_times and is_whole(gang)
    names = {pod.name for pod in gang.pods}
    for pod in gang.pods:
        view = situation.nodes.get(pod.node)
        over = pod.phase == "Succeeded" or (leftovers and pod.finished and not pod.terminating)
        over = over or is_rejected(pod)
        # Until a backup has taken over, its troubles are ClusterD's.
        if view and not over and not (pod.backup and pod.replaces in names):
            member = judge(pod, gang, view, now, policy)
            if member.reason:
                found[pod.uid] = member
    return found


def lacks_slice(pod: Pod) -> bool:
    """Whether the device plugin could not create the pod's vNPU. No controller retries that."""
    causes = ("NoNPUResource", "NPUSegmentFailed")
    return pod.lacks_devices and any(cause in pod.message for cause in causes)


def is_rejected(pod: Pod) -> bool:
    """Whether the pod never got the NPUs that we chose, and is simply to be replaced.

    Its program has not run, so the gang's other pods have lost nothing, and it is no fault.
    """
    replaceable = pod.owner is not None and not pod.bypassed
    return pod.lacks_devices and bool(pod.shape.resource) and (replaceable or lacks_slice(pod))


def next_verdict(situation: Situation, now: float, policy: RecoveryPolicy) -> float | None:
    """When a symptom that is still tolerated becomes a fault."""
    times = (time for view in situation.nodes.values() for time in outages(view, policy).values())
    return min((time for time in times if time > now), default=None)
