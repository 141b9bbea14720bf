"""What users are told about their job's recovery."""

from collections.abc import Sequence

from npu_core.options import HANG_TIMEOUT
from npu_core.orders import (
    CLEARED,
    DRAINED,
    GROWN,
    IDLE,
    MOVED,
    OVERRAN,
    PREEMPTED,
    REBALANCED,
    RECLAIMED,
    RESTARTED,
    UPDATED,
    YIELDED,
)
from npu_core.recovery.hangs import Progress, restart_time, why_not_restarted
from npu_core.recovery.judging import HARDWARE, POD_STATUS, lacks_slice
from npu_core.recovery.situation import Notice
from npu_core.recovery.state import INCOMPLETE, ROLLED_BACK, GangState, Incident, IncidentPod
from npu_core.text import utc
from npu_core.workloads import Gang, Pod

_EVICTIONS = {
    PREEMPTED: "A job of higher priority needs its NPUs",
    RECLAIMED: "Another queue takes back the NPUs that it borrowed",
    YIELDED: "It is preemptible, and another job needs its NPUs",
    OVERRAN: "It has outrun its time limit, and delays another job",
    IDLE: "It has left all its NPUs unused, and another job waits for them",
    REBALANCED: "It is moving, to free whole rings or nodes",
    CLEARED: "It is moving, because a larger job needs its node",
    ROLLED_BACK: "Only part of the gang could be bound",
    INCOMPLETE: "It has lost a pod, and the replacement finds no place beside the others",
    DRAINED: "A node that it runs on is being drained",
    MOVED: "One of its pods was asked to move",
    RESTARTED: "It was asked to restart",
    UPDATED: "Its rolling update has no room for a further group",
    GROWN: "There is room again for pods that it lost when it shrank",
}
_SCOPES = {"pods": "the affected pods", "block": "the affected blocks", "job": "the whole job"}

RETIRED = "this replica has spent its fault-retry-times: change its template to start it again"
WOULD_FAIL = Notice(
    "EvictionRefused", "It is not evicted, because its controller would then fail it for good."
)
HOLD_EXPIRED = Notice(
    "HoldExpired", "Its hold has run out. It still waits, with no chips kept for it."
)
REVOKED = Notice("HoldRevoked", "Another job gets the NPUs that were kept for its restart.")
BRAKED = Notice(
    "RestartPaused", "The restart is paused, because many nodes have just failed at once."
)
HANG_OVER = Notice("HangOver", "Its chips no longer show a hang.", warning=False)


def describe(faulty: Sequence[IncidentPod]) -> str:
    """A hang is the one fault that has no faulty pod."""
    if not faulty:
        return f"Hung: it has made no progress within its {HANG_TIMEOUT}"
    first = faulty[0]
    text = f"{first.reason}: pod {first.name} on {first.node}"
    text += f", {first.detail}" if first.detail else ""
    return text + (f" (and {len(faulty) - 1} more)" if len(faulty) > 1 else "")


def opened(gang: Gang, state: GangState, incident: Incident) -> Notice:
    if incident.is_fault:
        reason, why = "Rescheduling", describe(incident.faulty)
    else:
        reason, why = incident.cause, _EVICTIONS.get(incident.cause, "Its NPUs are needed")
    if any(member.delegated for member in incident.members):
        return Notice(reason, f"{why}. Setting {POD_STATUS}, so that its own operator restarts it.")
    what = _SCOPES[incident.scope] if gang.alone or incident.scope != "job" else gang.name
    text = f"{why}. Stopping {what} {'by force' if incident.force else 'gracefully'}."
    if incident.notice:
        text += f" It is on another job's spare node, so it has {incident.notice:g} s."
    if incident.charged:
        text += f" Retries left: {state.remaining(gang.options.retry_times)}."
    if incident.not_before:
        text += f" It keeps crashing, so it waits {incident.not_before - incident.detected:.0f} s."
    if not gang.owner:
        text += " Nothing re-creates bare pods: create them again, or use a Job."
    return Notice(reason, text)


def not_restarting(gang: Gang, faulty: Sequence[IncidentPod]) -> list[Notice]:
    if gang.options.platform_recovers:
        why = "its PodGroup's annotation ProcessRecoverStrategy leaves that to a platform"
    else:
        why = "it lacks the label fault-scheduling: grace or force"
        faulty = [member for member in faulty if member.reason in HARDWARE]
    text = faulty and f"{describe(faulty)}. It is not restarted, because {why}."
    return [Notice("FaultIgnored", text)] if text else []


def hung(gang: Gang, progress: Progress) -> Notice:
    text = f"{progress.hung}. It has been quiet since {utc(progress.quiet_since or 0)}."
    if due := restart_time(gang, progress):
        return Notice("Hung", f"{text} Its {HANG_TIMEOUT} runs until {utc(due)}.")
    why = why_not_restarted(gang)
    return Notice("Hung", f"{text} It is not restarted, because {why}. See `npusched restart`.")


def timeout_ignored(why: str) -> Notice:
    return Notice("HangTimeoutIgnored", f"A hang will not restart it, because {why}.")


def rejected(pod: Pod) -> Notice:
    if lacks_slice(pod):
        text = (
            f"The vNPU of pod {pod.name} could not be created on {pod.node}, so the pod is deleted."
        )
        return Notice("SliceFailed", text)
    text = f"The kubelet of {pod.node} could not give pod {pod.name} its NPUs, so it is replaced."
    return Notice("PodRejected", f"{text} That spends no retry.")


def widened(incident: Incident) -> Notice:
    text = f"The new pods found no place. Restarting {_SCOPES[incident.scope]}."
    return Notice("RestartWidened", text)


def spent(state: GangState, faulty: Sequence[IncidentPod], *, fails: bool) -> Notice:
    text = "fault-retry-times is spent, so "
    if state.retired is not None:
        text += f"{state.name} stays stopped until its template changes. Other replicas run on."
    elif state.halting:
        text += f"the job {'fails' if fails else 'is stopped'} and its chips are released."
    else:
        text += f"the pod is {'left as it is' if faulty else 'ended'}. The others run on."
    return Notice("RetriesExhausted", f"{describe(faulty)}. {text}")


def escalated(incident: Incident) -> Notice:
    limit = "their notice" if incident.notice else "graceOverTime"
    text = f"Incident {incident.number}: pods outlasted {limit} and are stopped by force."
    return Notice("GraceExpired", text)


def stuck(names: Sequence[str]) -> Notice:
    text = f"Pod {names[0]} outlasted its forced deletion; check its finalizers. Going on."
    return Notice("PodsStuck", text)


def shrunk(old: int, new: int) -> Notice:
    return Notice("Shrunk", f"{old} pods no longer fit, so the job restarts with {new}.")


def running(seconds: float) -> Notice:
    return Notice("Recovered", f"Running again after {seconds:.0f} s.", warning=False)
