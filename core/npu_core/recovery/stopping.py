"""The actions that remove an incident's targets."""

from npu_core.masks import ids_of
from npu_core.recovery.judging import HARDWARE, POD_STATUS
from npu_core.recovery.situation import (
    Action,
    Delete,
    GracefulExit,
    MarkFaulty,
    NameRanks,
    Resize,
    Situation,
    Suspend,
)
from npu_core.recovery.state import GROWN, Incident


def stop_actions(incident: Incident, situation: Situation, now: float) -> list[Action]:
    gang, owner = situation.gang, situation.owner
    if incident.cause == GROWN and gang.replicas != incident.resized and owner.full_size:
        return [Resize(incident.resized, owner.full_size)]
    by_suspension = owner.suspends and incident.scope == "job"
    actions: list[Action] = [GracefulExit(True)] if incident.graceful_exit else []
    if by_suspension and not gang.suspended:
        actions.append(Suspend())
    targets, overdue = incident.targets, now >= incident.deadline
    for pod in gang.pods:
        if not (target := targets.get(pod.uid)):
            continue
        if target.delegated:
            if POD_STATUS not in pod.annotations and not pod.terminating:
                actions.append(MarkFaulty(pod.uid, pod.name, target.reason))
            continue
        force = incident.force or overdue or target.stranded
        # Deleted before the controller knows of the suspension, a pod would be replaced at once.
        early = by_suspension and not (owner.stopped or pod.terminating or overdue)
        # The API server removes an ended pod in two steps. If the client dies between them, the
        # pod stays terminating until it is deleted again.
        leaving = not pod.finished and (pod.terminating or by_suspension)
        if not early and (force or not leaving):
            actions.append(Delete(pod.uid, pod.name, force))
    return actions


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
