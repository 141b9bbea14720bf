"""The actions that remove an incident's targets."""

from npu_core.masks import ids_of
from npu_core.recovery.incidents import is_replaced
from npu_core.recovery.judging import HARDWARE
from npu_core.recovery.situation import Action, Delete, GracefulExit, NameRanks, Situation, Suspend
from npu_core.recovery.state import Incident


def stop_actions(incident: Incident, situation: Situation, now: float) -> list[Action]:
    job, workload = situation.job, situation.workload
    by_suspension = workload.suspends and incident.scope == "job"
    # Most controllers replace a pod once it is deleted, so their back-off delays the deletion.
    if not by_suspension and now < incident.not_before and not is_replaced(job, incident):
        return []
    actions: list[Action] = [GracefulExit(True)] if incident.graceful_exit else []
    if by_suspension and not job.suspended:
        actions.append(Suspend())
    targets, overdue = incident.targets, now >= incident.deadline
    for pod in job.pods:
        if pod.uid not in targets:
            continue
        force = incident.force or overdue or targets[pod.uid].stranded
        # Deleted before the controller knows of the suspension, a pod would be replaced at once.
        early = by_suspension and not (workload.stopped or pod.terminating or overdue)
        leaving = pod.terminating or (by_suspension and pod.live)
        if not early and (force or not leaving):
            actions.append(Delete(pod.uid, pod.name, force))
    return actions


def name_ranks(incident: Incident) -> list[Action]:
    """Chip ranks as in the rank table: pod rank times chips per pod, plus the position."""
    ranks = tuple(
        member.rank * member.chips.bit_count() + position
        for member in incident.faulty
        if member.reason in HARDWARE and member.rank >= 0
        for position, chip in enumerate(ids_of(member.chips))
        if not member.bad_chips or member.bad_chips >> chip & 1
    )
    return [NameRanks(ranks, incident.detected)] if ranks else []
