"""What is kept for a gang that restarts or moves, and when that ends."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from npu_core.nodes import Hold
from npu_core.orders import EvictionOrder
from npu_core.plans import Plan
from npu_core.recovery.judging import is_whole, member_of
from npu_core.recovery.rules import GIVE_UP_SECONDS, Rules
from npu_core.recovery.state import Incident, IncidentPod, JobState
from npu_core.scheduling.reservations import held_chips
from npu_core.workloads import Gang


def keeping(gang: Gang, members: Collection[IncidentPod], bad: Iterable[str], until: float) -> Hold:
    """Keep the members' chips. The `bad` nodes come last, but are kept in case they return.

    The healthy neighbours of a broken chip are let go: smaller jobs can use them meanwhile.
    """
    chips: dict[str, int] = {}
    for member in members:
        if member.chips and not member.shared:
            chips[member.node] = chips.get(member.node, 0) | (member.bad_chips or member.chips)
    layout = {m.rank: m.node for m in members if m.rank >= 0 and not m.reason}
    avoid = tuple(sorted(set(bad)))
    return Hold(gang.id, "recovery", until, chips, gang.priority, _age(gang), layout, avoid)


def recovery_hold(gang: Gang, incident: Incident, rules: Rules) -> Hold:
    bad = (member.node for member in incident.members if member.reason or member.stranded)
    return keeping(gang, incident.members, bad, hold_end(incident, rules))


def update_hold(gang: Gang, until: float) -> Hold | None:
    """Keep the chips of a replica that a rolling update is removing, for the pods that follow.

    It bars only younger gangs, so a surge replica of the same workload may take them.
    """
    if not (gang.workload.updating and gang.part) or is_whole(gang):
        return None
    if not any(pod.terminating and pod.chips for pod in gang.pods):
        return None
    members = [member_of(pod, gang) for pod in gang.pods if pod.terminating or pod.live]
    return replace(keeping(gang, members, (), until), layout={})


def destination_hold(gang: Gang, plan: Plan, leaving: Iterable[str] = ()) -> Hold:
    """Keep the chips that a gang is moving to. `with_order` sets its end."""
    layout = {p.member.rank: p.node for p in plan.placements if p.chips}
    chips, avoid = held_chips(plan), tuple(sorted(leaving))
    return Hold(gang.id, "rebalance", 0.0, chips, gang.priority, _age(gang), layout, avoid)


def hold_end(incident: Incident, rules: Rules) -> float:
    start = incident.gone or incident.deadline + GIVE_UP_SECONDS
    return max(start, incident.not_before) + rules.hold_seconds


def order_for(
    gang: Gang, pods: Iterable[str], cause: str, now: float, rules: Rules
) -> EvictionOrder:
    until = now + rules.grace_over_time + GIVE_UP_SECONDS
    return EvictionOrder(gang.id, tuple(sorted(pods)), cause, until)


def is_busy(state: JobState | None) -> bool:
    """Whether the gang is being stopped or brought back already."""
    return bool(state and (state.incident or state.orders or state.hold or state.halting))


def with_order(state: JobState, order: EvictionOrder, hold: Hold | None) -> JobState:
    """The hold outlasts the grace period; its own clock starts when the order is carried out."""
    return replace(state, orders=(order,), hold=hold and replace(hold, until=order.until))


def start_clock(state: JobState, now: float, rules: Rules) -> JobState:
    """Call once the pods that the state's orders name have gone."""
    hold = state.hold
    if hold and hold.until > now:
        seconds = rules.move_hold_seconds if hold.reason == "rebalance" else rules.hold_seconds
        hold = replace(hold, until=now + seconds)
    return replace(state, hold=hold, orders=())


def released(state: JobState) -> JobState:
    return replace(state, hold=None, orders=())


def remembering(
    state: JobState, gang: Gang, members: Collection[IncidentPod], rules: Rules
) -> JobState:
    """Note where ranks were, so that they prefer those nodes later. Nothing is reserved."""
    if not (rules.prefer_previous_node and gang.owner) or gang.options.tor_affinity:
        return state
    nodes = {member.rank: member.node for member in members if member.rank >= 0}
    faulty = {member.rank for member in members if member.reason}
    previous = {**state.previous, **nodes}
    return replace(state, previous={r: node for r, node in previous.items() if r not in faulty})


def _age(gang: Gang) -> float:
    """A replica is as young as its pods, and any older job that waits could take its chips."""
    return gang.workload.created or gang.created
