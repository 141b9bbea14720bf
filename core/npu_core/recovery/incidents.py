"""Opening and widening incidents: the only places where a job is charged or gets a record."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from npu_core.recovery.holds import recovery_hold, released
from npu_core.recovery.judging import HARDWARE, is_whole, member_of
from npu_core.recovery.rules import Rules, doubled
from npu_core.recovery.scope import block_of, scope_for, wider
from npu_core.recovery.state import (
    FAULTS,
    MAX_CULPRITS,
    POD_FAILED,
    REBALANCED,
    SUB_HEALTH,
    Culprit,
    Incident,
    IncidentPod,
    JobState,
    Record,
    Scope,
)
from npu_core.workloads import Gang

FAILED_AGAIN = "stopped again before it ran"


def was_rejected(member: IncidentPod) -> bool:
    """The kubelet refused the pod, so its program never ran."""
    return member.detail == "UnexpectedAdmissionError" or member.detail.startswith("OutOf")


def is_chargeable(faulty: Collection[IncidentPod]) -> bool:
    crashed = all(member.reason == POD_FAILED for member in faulty)
    return crashed and not all(map(was_rejected, faulty))


def open_fault(
    state: JobState, job: Gang, faulty: Mapping[str, IncidentPod], now: float, rules: Rules
) -> JobState:
    cause, options = _gravest(faulty.values()), job.options
    force = options.fault_scheduling == "force"
    if cause == SUB_HEALTH:
        force = options.sub_healthy == "forceExit"
    crashes, pause = 0, 0.0
    if cause == POD_FAILED:
        last = state.records[0] if state.records else None
        stable = last is None or (last.running and now - last.running >= rules.stable_seconds)
        crashes = 1 if stable else state.crashes + 1
        pause = doubled(rules.back_off, crashes - 2, rules.max_back_off) if crashes > 1 else 0.0
    incident = Incident(
        state.incidents + 1,
        cause,
        now,
        force=force,
        graceful_exit=cause == SUB_HEALTH and not force,
        charged=is_chargeable(faulty.values()),
        not_before=now + pause if pause else 0.0,
        deadline=now + pause + rules.grace_over_time,
        scope=scope_for(job, faulty.values()),
    )
    if incident.charged:
        budget = options.retry_times if state.budget is None else state.budget
        state = replace(state, budget=budget, charged=state.charged + 1)
    signalled = state.exit_signalled or incident.graceful_exit
    state = replace(state, crashes=crashes, exit_signalled=signalled)
    return _opened(state, job, _enlist(incident, job, faulty, ()), rules)


def open_eviction(
    state: JobState, job: Gang, evicted: Mapping[str, str], now: float, rules: Rules
) -> JobState:
    cause = min(evicted.values())
    scope: Scope = "job" if job.gang else "pods"
    deadline = now + rules.grace_over_time
    incident = Incident(state.incidents + 1, cause, now, scope=scope, deadline=deadline)
    if cause == REBALANCED:
        state = replace(state, last_move=now)
    elif state.hold and state.hold.reason == "recovery":
        state = released(state)
    return _opened(state, job, _enlist(incident, job, {}, evicted), rules)


def refuse(state: JobState, faulty: Mapping[str, IncidentPod], now: float) -> JobState:
    """The budget is spent. The failed pods stay, for their logs and for Ascend Operator."""
    record = Record(POD_FAILED, now, restarted=False, outcome="stopped: no retries left")
    record = _naming(record, tuple(faulty.values()))
    state = released(state.amended(outcome=FAILED_AGAIN)).recorded(record)
    return replace(state, incident=None, halting=True, handled=(*state.handled, *faulty))


def widen(
    state: JobState,
    job: Gang,
    now: float,
    rules: Rules,
    *,
    faulty: Mapping[str, IncidentPod] | None = None,
    evicted: Collection[str] = (),
    scope: Scope = "pods",
) -> JobState:
    """Take more pods into the open incident, without another charge or record."""
    incident, faulty = state.incident, faulty or {}
    assert incident
    if faulty:
        scope = wider(scope, scope_for(job, faulty.values()))
    incident = _enlist(replace(incident, scope=wider(incident.scope, scope)), job, faulty, evicted)
    if incident.gone:
        incident = replace(incident, gone=0.0, deadline=now + rules.grace_over_time)
    elif incident.is_fault and (cause := _gravest(incident.faulty)) in HARDWARE:
        # A program often dies seconds before its chip is reported: that was no crash.
        state = replace(state, charged=state.charged - incident.charged, crashes=0)
        incident = replace(incident, cause=cause, charged=False, not_before=0.0)
    state = _stored(state, job, incident, rules)
    record = _record_of(incident)
    return state.amended(
        cause=record.cause,
        culprits=record.culprits,
        omitted=record.omitted,
        scope=record.scope,
        charged=record.charged,
        deleted=0.0,
    )


def note_move(state: JobState, outcome: str, now: float) -> JobState:
    """Remember a move that never began, so that it is not tried again at once."""
    record = Record(REBALANCED, now, restarted=False, outcome=outcome or "not moved")
    return replace(state.recorded(record), last_move=now)


def suspect_node(before: JobState, after: JobState) -> str:
    """The one node on which a new incident's pods failed, although it looks healthy."""
    incident = after.incident
    if not incident or after.incidents == before.incidents or incident.cause != POD_FAILED:
        return ""
    nodes = {member.node for member in incident.faulty}
    return nodes.pop() if len(nodes) == 1 else ""


def is_replaced(job: Gang, incident: Incident) -> bool:
    return is_whole(job, incident.expected)


def _gravest(faulty: Collection[IncidentPod]) -> str:
    return min((member.reason for member in faulty), key=FAULTS.index)


def _opened(state: JobState, job: Gang, incident: Incident, rules: Rules) -> JobState:
    state = state.amended(outcome=FAILED_AGAIN).recorded(_record_of(incident))
    return _stored(replace(state, incidents=incident.number), job, incident, rules)


def _stored(state: JobState, job: Gang, incident: Incident, rules: Rules) -> JobState:
    state = replace(state, incident=incident)
    others_wait = state.hold is not None and bool(state.hold.victims)
    if incident.is_fault and not others_wait:
        return replace(state, hold=recovery_hold(job, incident, rules), victims_gone=False)
    return state


def _enlist(
    incident: Incident, job: Gang, faulty: Mapping[str, IncidentPod], evicted: Collection[str]
) -> Incident:
    """Bring the members up to date, and mark as targets all that the scope covers."""
    bound = [pod for pod in job.pods if pod.node and pod.phase != "Succeeded"]
    members = {member.uid: member for member in incident.members}
    for pod in bound:
        if pod.uid in faulty:
            members[pod.uid] = faulty[pod.uid]
        elif pod.uid not in members and (job.gang or pod.uid in evicted):
            members[pod.uid] = member_of(pod, job)
    blocks = {block_of(member, job) for member in members.values() if member.reason} - {-1}

    def covered(member: IncidentPod) -> bool:
        if member.target or member.reason or member.uid in evicted or incident.scope == "job":
            return True
        return incident.scope == "block" and block_of(member, job) in blocks

    ordered = sorted(members.values(), key=lambda member: (member.rank, member.created))
    return replace(
        incident,
        members=tuple(replace(member, target=covered(member)) for member in ordered),
        expected=incident.expected or sum(pod.live or pod.uid in faulty for pod in bound),
    )


def _record_of(incident: Incident) -> Record:
    record = Record(
        incident.cause, incident.detected, scope=incident.scope, charged=incident.charged
    )
    return _naming(record, incident.faulty)


def _naming(record: Record, faulty: tuple[IncidentPod, ...]) -> Record:
    gravest = sorted(faulty, key=lambda member: FAULTS.index(member.reason))[:MAX_CULPRITS]
    culprits = tuple(
        Culprit(m.reason, m.name, m.node, m.rank, m.detail, m.bad_chips) for m in gravest
    )
    return replace(record, culprits=culprits, omitted=len(faulty) - len(culprits))
