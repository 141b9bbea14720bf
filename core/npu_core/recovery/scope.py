"""How much of a job restarts, and when a small restart widens."""

from collections.abc import Collection

from npu_core.recovery.judging import is_whole
from npu_core.recovery.rules import Rules
from npu_core.recovery.state import Incident, IncidentPod, Scope
from npu_core.workloads import Gang

_WIDTH: tuple[Scope, ...] = ("pods", "block", "job")


def wider(one: Scope, other: Scope) -> Scope:
    return max(one, other, key=_WIDTH.index)


def scope_for(job: Gang, faulty: Collection[IncidentPod]) -> Scope:
    if not job.gang:
        return "pods"
    leaving = {pod.uid for pod in job.pods if pod.terminating}
    if all(member.uid in leaving for member in faulty) and is_whole(job):
        return "pods"  # already replaced; they only need clearing from their dead node
    partial = job.options.pod_rescheduling or job.options.process_recover == "on"
    # Rank 0, or a leader without NPUs, hosts the rendezvous that the others would rejoin.
    return "pods" if partial and all(member.rank > 0 for member in faulty) else "job"


def fall_backs(job: Gang, incident: Incident, rules: Rules) -> list[tuple[float, Scope]]:
    """The wider scopes still to come, each with its time.

    The clock starts once a replacement exists: a controller's back-off is not a lack of room.
    """
    waiting = [pod.created for pod in job.pods if pod.waiting]
    ours = job.gang and job.options.pod_rescheduling and job.options.process_recover != "on"
    if not (ours and waiting and incident.gone and incident.is_fault):
        return []
    since = max(incident.gone, min(waiting))
    steps: list[tuple[float, Scope]] = []
    if job.options.sp_block and incident.scope == "pods":
        steps.append((since + rules.block_after, "block"))
    if incident.scope != "job":
        # A block's fall-back restarts this clock, and has used up its own part of the time.
        spent = rules.block_after if incident.scope == "block" else 0
        steps.append((since + max(rules.job_after - spent, 0), "job"))
    return steps


def block_of(member: IncidentPod, job: Gang) -> int:
    """Its logical super-pod, or -1."""
    if member.rank < 0 or not member.chips or not job.options.sp_block:
        return -1
    return member.rank // max(job.options.sp_block // member.chips.bit_count(), 1)
