"""What is kept for a restarting job, and when any hold ends."""

from collections.abc import Iterable
from dataclasses import replace

from npu_core.nodes import Hold
from npu_core.recovery.rules import GIVE_UP_SECONDS, Rules
from npu_core.recovery.state import PREEMPTED, REBALANCED, ROLLED_BACK, Incident, JobState
from npu_core.workloads import Gang


def recovery_hold(job: Gang, incident: Incident, rules: Rules) -> Hold:
    """Keep the job's chips. What failed comes last, but is kept too in case it is repaired.

    The healthy neighbours of a broken chip are let go: smaller jobs can use them meanwhile.
    """
    avoid = {member.node for member in incident.faulty}
    chips: dict[str, int] = {}
    for member in incident.members:
        if member.chips and not member.shared:
            chips[member.node] = chips.get(member.node, 0) | (member.bad_chips or member.chips)
    layout = {m.rank: m.node for m in incident.members if m.rank >= 0 and not m.reason}
    until = hold_end(incident, rules)
    return Hold(
        job.id, "recovery", until, chips, job.priority, job.created, layout, tuple(sorted(avoid))
    )


def hold_end(incident: Incident, rules: Rules) -> float:
    start = incident.gone or incident.deadline + GIVE_UP_SECONDS
    return max(start, incident.not_before) + rules.hold_seconds


def with_hold(state: JobState, hold: Hold | None, now: float, rules: Rules) -> JobState:
    """A hold with victims must outlast their grace period; its own clock starts after that."""
    recovering = state.hold and state.hold.reason == "recovery"
    if recovering and not (hold and hold.victims):
        return state  # a fault came between the caller's decision and this write
    if hold and hold.victims:
        if state.hold and state.hold.victims == hold.victims:
            return replace(state, hold=replace(hold, until=state.hold.until))
        hold = replace(hold, until=max(hold.until, now + rules.grace_over_time + GIVE_UP_SECONDS))
    return replace(state, hold=hold, victims_gone=False)


def start_clock(state: JobState, now: float, rules: Rules) -> JobState:
    """Call once the hold's victims are gone."""
    hold = state.hold
    if not hold or not hold.victims or state.victims_gone or hold.until <= now:
        return state
    seconds = rules.move_hold_seconds if hold.reason == "rebalance" else rules.hold_seconds
    return replace(state, hold=replace(hold, until=now + seconds), victims_gone=True)


def evictions(holds: Iterable[Hold], job_id: str, now: float) -> dict[str, str]:
    """The pods of a job that live holds want stopped, each with the cause to record."""
    causes: dict[str, str] = {}
    for hold in holds:
        cause = PREEMPTED if hold.job != job_id else ROLLED_BACK
        if hold.until > now:
            uids = hold.victims.get(job_id, ())
            causes |= dict.fromkeys(uids, REBALANCED if hold.reason == "rebalance" else cause)
    return causes


def released(state: JobState) -> JobState:
    return replace(state, hold=None, victims_gone=False)
