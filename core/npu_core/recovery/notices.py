"""What users are told about their job's recovery."""

from collections.abc import Sequence

from npu_core.recovery.situation import Notice
from npu_core.recovery.state import (
    PREEMPTED,
    REBALANCED,
    ROLLED_BACK,
    Incident,
    IncidentPod,
    JobState,
)
from npu_core.workloads import Gang

_EVICTIONS = {
    PREEMPTED: "A job of higher priority needs its NPUs",
    REBALANCED: "It is moving, to free whole rings or nodes",
    ROLLED_BACK: "Only part of the gang could be bound",
}
_SCOPES = {"pods": "the affected pods", "block": "the affected blocks", "job": "the whole job"}

BRAKED = Notice(
    "RestartPaused", "The restart is paused, because many nodes have just failed at once."
)


def describe(faulty: Sequence[IncidentPod]) -> str:
    first = faulty[0]
    text = f"{first.reason}: pod {first.name} on {first.node}"
    text += f", {first.detail}" if first.detail else ""
    return text + (f" (and {len(faulty) - 1} more)" if len(faulty) > 1 else "")


def opened(job: Gang, state: JobState, incident: Incident) -> Notice:
    manner = "by force" if incident.force else "gracefully"
    why = (
        describe(incident.faulty)
        if incident.is_fault
        else _EVICTIONS.get(incident.cause, "Another job needs its NPUs")
    )
    text = f"{why}. Stopping {_SCOPES[incident.scope]} {manner}."
    if incident.charged:
        text += f" Retries left: {state.remaining(job.options.retry_times)}."
    if incident.not_before:
        text += f" It keeps crashing, so it waits {incident.not_before - incident.detected:.0f} s."
    if not job.owner:
        text += " Nothing re-creates bare pods: create them again, or use a Job."
    return Notice("Rescheduling" if incident.is_fault else incident.cause, text)


def widened(incident: Incident) -> Notice:
    text = f"The new pods found no place. Restarting {_SCOPES[incident.scope]}."
    return Notice("RestartWidened", text)


def spent(faulty: Sequence[IncidentPod]) -> Notice:
    text = "fault-retry-times is spent, so the job is stopped and its chips are released."
    return Notice("RetriesExhausted", f"{describe(faulty)}. {text}")


def escalated(incident: Incident) -> Notice:
    text = f"Incident {incident.number}: pods outlasted graceOverTime and are deleted by force."
    return Notice("GraceExpired", text)


def stuck(names: Sequence[str]) -> Notice:
    text = f"Pod {names[0]} outlasted its forced deletion; check its finalizers. Going on."
    return Notice("PodsStuck", text)


def shrunk(old: int, new: int) -> Notice:
    return Notice("Shrunk", f"{old} pods no longer fit, so the job restarts with {new}.")


def hold_expired(reason: str) -> Notice:
    text = f"The {reason} hold has run out. The job still waits, with no chips reserved."
    return Notice("HoldExpired", text)


def running(seconds: float) -> Notice:
    return Notice("Recovered", f"Running again after {seconds:.0f} s.", warning=False)
