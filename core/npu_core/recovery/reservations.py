"""What is kept for a gang that restarts after a fault, and until when."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from npu_core.nodes import Reservation
from npu_core.recovery.policy import GIVE_UP_SECONDS, RecoveryPolicy
from npu_core.recovery.state import GangState, Incident, IncidentPod
from npu_core.shapes import host_amounts
from npu_core.workloads import Gang, Pod, chips_for, queue_named


def allocation_of(
    gang: Gang, pods: Iterable[Pod], side_by_side: bool = False
) -> tuple[float, dict[str, float]]:
    """The chips, and the CPU and memory, that the gang needs once its lost pods are replaced.

    A lost pod whose rank another has taken needs none, unless pods of one rank run `side_by_side`.
    """
    ranks: set[int] = set()
    shapes = []
    for pod in sorted(pods, key=lambda pod: not pod.live):
        rank = gang.ranks.get(pod.uid, -1)
        if pod.live or side_by_side or rank < 0 or rank not in ranks:
            shapes.append(pod.shape)
        ranks.add(rank)
    chips = sum(chips_for(shape, gang.options) for shape in shapes if shape.resource)
    return float(chips), host_amounts(shapes)


def larger_of(one: Mapping[str, float], other: Mapping[str, float]) -> dict[str, float]:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in {*one, *other}}


def for_recovery(
    earlier: Reservation | None, gang: Gang, incident: Incident, policy: RecoveryPolicy
) -> Reservation:
    """Keep the members' chips. Faulty nodes are chosen last, but are kept in case they return.

    The healthy neighbours of a broken chip are let go: smaller jobs can use them meanwhile.
    """
    members, chips = incident.members, dict[str, int]()
    for member in members:
        if member.chips and not member.shared:
            chips[member.node] = chips.get(member.node, 0) | (member.bad_chips or member.chips)
    uids = {member.uid for member in members}
    pods = [pod for pod in gang.pods if pod.uid in uids]
    # A pod that has failed may have done so long ago, while no operator ran.
    since = min((pod.started for pod in pods if pod.finished), default=incident.detected)
    (amount, host), queue = allocation_of(gang, pods), queue_named(gang, pods)
    if earlier:
        since, amount, queue = earlier.since, max(amount, earlier.amount), earlier.queue or queue
        host = larger_of(host, earlier.host)
    return Reservation(
        gang.id,
        "recovery",
        reservation_end(incident, policy),
        chips,
        layout={m.rank: m.node for m in members if m.rank >= 0 and not m.reason},
        avoid=tuple(sorted({m.node for m in members if m.reason or m.stranded})),
        since=since,
        queue=queue,
        resource=max((member.resource for member in members), default=""),
        amount=amount,
        host=host,
    )


def reservation_end(incident: Incident, policy: RecoveryPolicy) -> float:
    start = incident.gone or incident.deadline + GIVE_UP_SECONDS
    return max(start, incident.not_before) + policy.hold_seconds


def prolonged(
    kept: Reservation, awaited_until: float, now: float, policy: RecoveryPolicy
) -> Reservation:
    """The gang keeps its chips for as long as it can foreseeably restart.

    That is while the cycle reserves those that it lacks for longer than a hold lasts, which it does
    only if their users will end, or are being stopped.
    """
    foreseen = awaited_until > now + policy.hold_seconds
    due = now >= review_time(kept, policy)
    return replace(kept, until=now + policy.hold_seconds) if foreseen and due else kept


def review_time(kept: Reservation, policy: RecoveryPolicy) -> float:
    return kept.until - policy.hold_seconds / 4


def remembering(
    state: GangState, gang: Gang, members: Collection[IncidentPod], policy: RecoveryPolicy
) -> GangState:
    """Note where ranks were, so that they prefer those nodes later. Nothing is reserved."""
    if not (policy.prefer_previous_node and gang.owner) or gang.options.tor_affinity:
        return state
    nodes = {member.rank: member.node for member in members if member.rank >= 0}
    faulty = {member.rank for member in members if member.reason}
    previous = {**state.previous, **nodes}
    return replace(state, previous={r: node for r, node in previous.items() if r not in faulty})
