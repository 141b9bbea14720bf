"""Opening and widening incidents: the only places where a gang is charged or gets a record."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from npu_core.orders import CLEARED, DRAINED, EVICTIONS, MOVED, REBALANCED
from npu_core.recovery.judging import HARDWARE, is_whole, member_of
from npu_core.recovery.policy import RecoveryPolicy, doubled
from npu_core.recovery.reservations import for_recovery
from npu_core.recovery.scope import Widening, clusterd_recovers, runs_around, scope_for, wider
from npu_core.recovery.state import (
    FAULTS,
    HUNG,
    MAX_CULPRITS,
    POD_FAILED,
    SUB_HEALTH,
    Culprit,
    GangState,
    Incident,
    IncidentPod,
    Record,
    Scope,
)
from npu_core.workloads import Gang

FAILED_AGAIN = "stopped again before it ran"
MAX_CRASH_NODES = 16


def _was_rejected(member: IncidentPod) -> bool:
    """The kubelet refused the pod, so its program never ran."""
    return member.detail == "UnexpectedAdmissionError" or member.detail.startswith("OutOf")


def is_chargeable(state: GangState, gang: Gang, faulty: Collection[IncidentPod]) -> bool:
    # While a drain or a move has taken a rank away, the others crash through no fault of theirs.
    drained = state.displaced and not state.incident
    crashed = all(member.reason == POD_FAILED for member in faulty)
    return crashed and not (drained or gang.options.external or all(map(_was_rejected, faulty)))


def open_fault(
    state: GangState,
    gang: Gang,
    faulty: Mapping[str, IncidentPod],
    now: float,
    policy: RecoveryPolicy,
) -> GangState:
    cause, options = _gravest(faulty.values()), gang.options
    force = options.fault_scheduling == "force"
    if cause == SUB_HEALTH:
        force = options.sub_healthy != "graceExit"
    crashes, pause = _back_off(state, gang, now, policy) if cause == POD_FAILED else (0, 0.0)
    agent_in_charge = options.process_recover == "on" or options.external
    incident = Incident(
        state.incidents + 1,
        cause,
        now,
        force=force,
        graceful_exit=cause == SUB_HEALTH and not force and not agent_in_charge,
        charged=is_chargeable(state, gang, faulty.values()),
        not_before=now + pause if pause else 0.0,
        deadline=now + policy.grace_over_time,
        scope=scope_for(gang, faulty.values()),
    )
    if incident.charged:
        state = _charged(state, gang)
    if cause == POD_FAILED:
        state = _remember_crash(state, {member.node for member in faulty.values()})
    signalled = state.exit_signalled or incident.graceful_exit
    state = replace(state, crashes=crashes, exit_signalled=signalled)
    return _opened(state, gang, _enlist(incident, gang, faulty, ()), policy)


def open_hang(state: GangState, gang: Gang, now: float, policy: RecoveryPolicy) -> GangState:
    """The whole gang restarts on the chips that it has, since nothing shows which rank is stuck."""
    incident = Incident(
        state.incidents + 1,
        HUNG,
        now,
        force=gang.options.fault_scheduling == "force",
        charged=True,
        deadline=now + policy.grace_over_time,
    )
    return _opened(_charged(state, gang), gang, _enlist(incident, gang, {}, ()), policy)


def _charged(state: GangState, gang: Gang) -> GangState:
    budget = gang.options.retry_times if state.budget is None else state.budget
    return replace(state, budget=budget, charged=state.charged + 1)


def _back_off(
    state: GangState, gang: Gang, now: float, policy: RecoveryPolicy
) -> tuple[int, float]:
    """How many crashes in a row this makes, and the pause that they earn."""
    last = state.records[0] if state.records else None
    if last is None or (last.running and now - last.running >= policy.stable_seconds):
        return 1, 0.0
    # ClusterD waits only so long for a replacement, while the other ranks wait in memory.
    if not state.crashes or clusterd_recovers(gang.options):
        return state.crashes + 1, 0.0
    return state.crashes + 1, doubled(
        policy.back_off_seconds, state.crashes - 1, policy.max_back_off_seconds
    )


def _remember_crash(state: GangState, nodes: set[str]) -> GangState:
    """A crash on several nodes at once says nothing about any of them."""
    if len(nodes) > 1:
        return state
    known = (*(node for node in state.crash_nodes if node not in nodes), *nodes)
    return replace(state, crash_nodes=known[-MAX_CRASH_NODES:])


def open_eviction(
    state: GangState,
    gang: Gang,
    evicted: Mapping[str, str],
    size: int,
    now: float,
    policy: RecoveryPolicy,
    notice: float = 0.0,
) -> GangState:
    """`size` is the one that an elastic gang grows to, or 0."""
    notice = min(notice, policy.grace_over_time)
    cause, deadline = min(evicted.values()), now + (notice or policy.grace_over_time)
    scope = eviction_scope(gang, evicted)
    incident = Incident(
        state.incidents + 1, cause, now, scope=scope, deadline=deadline, notice=notice, resized=size
    )
    if cause in (CLEARED, REBALANCED):
        state = replace(state, last_move=now)
    state = replace(state, displaced=scope == "pods" and cause in (CLEARED, DRAINED, MOVED))
    return _opened(state, gang, _enlist(incident, gang, {}, evicted), policy)


def eviction_scope(gang: Gang, evicted: Mapping[str, str]) -> Scope:
    """A move names all that must go. An eviction takes the gang, which is useless in part."""
    exact = gang.options.pod_only or gang.is_doubled or set(evicted.values()).isdisjoint(EVICTIONS)
    staying = any(pod.uid not in evicted and pod.uid not in gang.spared for pod in gang.bound)
    return "pods" if exact and staying else "job"


def refuse(
    state: GangState, gang: Gang, faulty: Mapping[str, IncidentPod], now: float, *, fails: bool
) -> GangState:
    """The budget is spent. The failed pods stay, for their logs and for Ascend Operator.

    If no pod is `faulty`, the gang has hung.
    """
    cause, uids = (POD_FAILED, [*faulty]) if faulty else (HUNG, [pod.uid for pod in gang.bound])
    if fails:
        # One of a job's independent pods is left to the job's own limit, and the others run on.
        halting = gang.alone or gang.size > 1
    else:
        # The pods of such a gang are instances of a service, and the others serve on.
        halting = not (
            gang.alone and gang.options.pod_only and (gang.workload.endless or gang.size > 1)
        )
    ending = "failed" if fails else "stopped"
    outcome = f"{ending if halting else 'not restarted'}: no retries left"
    record = _naming(Record(cause, now, restarted=False, outcome=outcome), faulty.values())
    state = replace(state.amended(outcome=FAILED_AGAIN), reservation=None).recorded(record)
    if halting and gang.owner and not (gang.alone or fails):
        state = replace(state, retired=next(p.revision for p in gang.pods if p.uid in uids))
    return replace(state, incident=None, halting=halting, handled=(*state.handled, *uids))


def reinstated(state: GangState) -> GangState:
    return replace(state, retired=None, halting=False, budget=None, charged=0, crashes=0)


def widen(
    state: GangState,
    gang: Gang,
    now: float,
    policy: RecoveryPolicy,
    *,
    faulty: Mapping[str, IncidentPod] | None = None,
    evicted: Collection[str] = (),
    scope: Scope = "pods",
) -> GangState:
    """Take more pods into the open incident, without another charge or record."""
    incident, faulty = state.incident, faulty or {}
    assert incident
    if faulty:
        scope = wider(scope, scope_for(gang, faulty.values()))
    incident = _enlist(replace(incident, scope=wider(incident.scope, scope)), gang, faulty, evicted)
    if incident.gone:
        incident = replace(incident, gone=0.0, deadline=now + policy.grace_over_time)
    elif incident.is_fault and incident.faulty and (cause := _gravest(incident.faulty)) in HARDWARE:
        # A program often dies seconds before its chip is reported: that was no crash.
        state = replace(state, charged=state.charged - incident.charged, crashes=0)
        incident = replace(incident, cause=cause, charged=False, not_before=0.0)
    state = _stored(state, gang, incident, policy)
    record = _record_of(incident)
    return state.amended(
        cause=record.cause,
        culprits=record.culprits,
        omitted=record.omitted,
        scope=record.scope,
        charged=record.charged,
        deleted=0.0,
    )


def strand(
    state: GangState, gang: Gang, uids: Collection[str], policy: RecoveryPolicy
) -> GangState:
    """Mark targets whose containers will outlast the stop. Their nodes are then chosen last."""
    assert state.incident
    members = (replace(m, stranded=True) if m.uid in uids else m for m in state.incident.members)
    return _stored(state, gang, replace(state.incident, members=tuple(members)), policy)


def fall_back(
    state: GangState, gang: Gang, step: Widening, now: float, policy: RecoveryPolicy
) -> GangState:
    assert state.incident
    pods = runs_around(gang, (member.rank for member in state.incident.faulty), step.run)
    if pods is None:
        return widen(state, gang, now, policy, scope="job")
    state = replace(state, incident=replace(state.incident, run=step.run))
    return widen(state, gang, now, policy, evicted={pod.uid for pod in pods}, scope="block")


def note_refusal(state: GangState, cause: str, why: str, now: float) -> GangState:
    """Record a move or a restart that someone asked for, and that was refused."""
    record = Record(cause, now, restarted=False, outcome=f"refused: {why}")
    return replace(state.recorded(record), last_move=now)


def suspect_node(before: GangState, after: GangState) -> str | None:
    """The one node on which a new incident's pods failed, although it looks healthy."""
    incident = after.incident
    if not incident or after.incidents == before.incidents or incident.cause != POD_FAILED:
        return None
    nodes = {member.node for member in incident.faulty}
    return nodes.pop() if len(nodes) == 1 else None


def is_replaced(gang: Gang, incident: Incident) -> bool:
    return is_whole(gang, without=incident.targets)


def _gravest(faulty: Collection[IncidentPod]) -> str:
    return min((member.reason for member in faulty), key=FAULTS.index)


def _opened(state: GangState, gang: Gang, incident: Incident, policy: RecoveryPolicy) -> GangState:
    state = state.amended(outcome=FAILED_AGAIN).recorded(_record_of(incident))
    return _stored(replace(state, incidents=incident.number), gang, incident, policy)


def _stored(state: GangState, gang: Gang, incident: Incident, policy: RecoveryPolicy) -> GangState:
    kept = state.reservation
    kept = for_recovery(kept, gang, incident, policy) if incident.is_fault else kept
    return replace(state, incident=incident, reservation=kept)


def _enlist(
    incident: Incident, gang: Gang, faulty: Mapping[str, IncidentPod], evicted: Collection[str]
) -> Incident:
    """Bring the members up to date, and mark as targets all that the scope covers."""
    members = {member.uid: member for member in incident.members}
    for pod in gang.pods:
        if pod.uid in faulty:
            known = members.get(pod.uid)
            ours = not gang.options.external or (known and known.target and not known.delegated)
            members[pod.uid] = replace(faulty[pod.uid], delegated=not ours)
        elif pod.node and pod.phase != "Succeeded" and pod.uid not in members:
            members[pod.uid] = member_of(pod, gang)

    def marked(member: IncidentPod) -> IncidentPod:
        if member.uid in evicted or (incident.scope == "job" and member.uid not in gang.spared):
            return replace(member, target=True, delegated=False)
        return replace(member, target=True) if member.reason else member

    ordered = sorted(members.values(), key=lambda member: (member.rank, member.created))
    return replace(incident, members=tuple(map(marked, ordered)))


def _record_of(incident: Incident) -> Record:
    record = Record(
        incident.cause, incident.detected, scope=incident.scope, charged=incident.charged
    )
    return _naming(record, incident.faulty)


def _naming(record: Record, faulty: Iterable[IncidentPod]) -> Record:
    gravest = sorted(faulty, key=lambda member: FAULTS.index(member.reason))
    culprits = tuple(
        Culprit(m.reason, m.name, m.node, m.rank, m.detail, m.bad_chips)
        for m in gravest[:MAX_CULPRITS]
    )
    return replace(record, culprits=culprits, omitted=len(gravest) - len(culprits))
