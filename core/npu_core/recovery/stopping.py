"""The actions that remove an incident's targets, and those that fail a job.

A pod's first deletion fixes how long its containers may run. A later one only removes the object,
and the containers run on. So we delete a pod before its controller can, with the grace period that
the incident allows. A pod's object is removed at once only if its kubelet cannot stop it in time.
"""

from collections.abc import Iterator

from npu_core.masks import ids_of
from npu_core.orders import GROWN
from npu_core.recovery.judging import HARDWARE, POD_STATUS
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.situation import (
    Action,
    Delete,
    End,
    Fail,
    GracefulExit,
    Keep,
    MarkFaulty,
    NameRanks,
    Resize,
    Situation,
    Suspend,
)
from npu_core.recovery.state import Incident
from npu_core.workloads import KILL_SECONDS, LEAST_GRACE, Gang, Pod

# The shortest grace period with which the object stays until its containers have ended.
FORCE_GRACE = 1
# How long past a pod's grace period a failing job waits for its kubelet.
LATE_SECONDS = 30.0


def stop_actions(
    incident: Incident, situation: Situation, now: float, policy: RecoveryPolicy
) -> list[Action]:
    gang, owner = situation.gang, situation.owner
    if incident.cause == GROWN and gang.replicas != incident.resized and owner.full_size:
        return [Resize(incident.resized, owner.full_size)]
    urgent = incident.force or now >= incident.deadline
    longest = incident.notice or policy.grace_over_time
    allowed = FORCE_GRACE if urgent else max(int(longest), FORCE_GRACE)
    # On a suspension the controller deletes the pods, each with its own grace period.
    hurried = any(pod.grace > max(allowed, LEAST_GRACE) for pod in gang.pods)
    suspending = owner.suspends and incident.scope == "job"
    suspending = suspending and (owner.needs_suspension or owner.paused or not hurried)
    actions: list[Action] = [GracefulExit(True)] if incident.graceful_exit else []
    if suspending and not gang.suspended:
        actions.append(Suspend())
    targets = incident.targets
    for pod in gang.pods:
        if not (target := targets.get(pod.uid)):
            continue
        if target.delegated:
            if POD_STATUS not in pod.annotations and not pod.terminating:
                actions.append(MarkFaulty(pod.uid, pod.name, target.reason))
        elif suspending and not (hurried or urgent or owner.stopped or pod.terminating):
            continue  # its controller would replace it at once, not knowing of the suspension yet
        elif target.stranded:
            actions.append(Delete(pod.uid, pod.name, 0))
        elif pod.finished:
            if not pod.terminating or now >= stuck_from(pod):
                actions.append(Delete(pod.uid, pod.name, 0 if urgent else None))
        elif not pod.terminating and (hurried or urgent or not suspending):
            grace = allowed if allowed < pod.grace or not pod.grace else None
            actions.append(Delete(pod.uid, pod.name, grace))
    return actions


def stuck_from(pod: Pod) -> float:
    """When a terminating pod that has ended is deleted again, though its kubelet should remove it.

    The API server removes an ended pod in two steps. If the client dies between them, the pod
    stays terminating.
    """
    return pod.deleted + KILL_SECONDS


def fail_actions(situation: Situation, since: float, now: float) -> list[Action]:
    """What is still owed to fail a job whose budget ran out at `since`.

    Most controllers delete the running pods of a job that fails, and their logs with them. So the
    pods are ended first, and the job fails when they have, or should have.
    """
    gang = situation.gang
    pods = [pod for pod in gang.pods if pod.node and pod.live and pod.uid not in gang.spared]
    ends: list[Action] = [End(pod.uid, pod.name) for pod in pods]
    ran = tuple(pod.uid for pod in gang.pods if pod.node and not pod.terminating)
    keep: list[Action] = [Keep(ran)] if ran and situation.owner.drops_pods else []
    # No controller fails a suspended job. If it is resumed, its next crash brings it back here.
    if gang.finished or gang.suspended:
        return ends
    if situation.owner.fails_first:
        return [Fail()]
    waiting = any(now < since + pod.grace + LATE_SECONDS for pod in pods)
    return [*keep, *ends] if waiting else [*keep, *ends, Fail()]


def too_slow(incident: Incident, gang: Gang, now: float) -> Iterator[tuple[Pod, float]]:
    """Each terminating target, with the time from which the gang no longer waits for it.

    A pod that another has given a long grace period still gets a moment. If its containers end by
    then its chips are free at once, whereas without its object they are kept for all that period.
    """
    limit = now if incident.force else max(incident.deadline, now)
    targets = incident.targets
    for pod in gang.pods:
        target = targets.get(pod.uid)
        if target and pod.terminating and not (pod.finished or target.delegated or target.stranded):
            soon = pod.stops_by <= limit + KILL_SECONDS / 2
            patience = max(limit, pod.deleted + KILL_SECONDS / 2)
            yield pod, max(limit, pod.stops_by + KILL_SECONDS) if soon else patience


def name_ranks(incident: Incident) -> list[Action]:
    """Chip ranks as in the rank table: pod rank times chips per pod, plus the position."""
    ranks = tuple(
        member.rank * member.chips.bit_count() + position
        for member in incident.faulty
        if member.reason in HARDWARE and member.rank >= 0 and not member.delegated
        for position, chip in enumerate(ids_of(member.chips))
        if not member.bad_chips or member.bad_chips >> chip & 1
    )
    return [NameRanks(ranks, incident.detected)] if ranks else []
