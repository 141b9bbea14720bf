"""Which gangs may start, and which may be stopped for another's sake."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from npu_core.nodes import Hold, Node
from npu_core.placement.planner import depends_on_neighbours
from npu_core.plans import Placement, Request
from npu_core.recovery.notices import RETIRED
from npu_core.recovery.state import JobState
from npu_core.scheduling import reasons
from npu_core.scheduling.lanes import Ticket, chips_for
from npu_core.scheduling.requests import (
    being_stopped,
    due,
    is_sparse,
    obstacle,
    releasing,
    request_for,
)
from npu_core.snapshot import Lifetime, Running, Waiting
from npu_core.workloads import Gang, Obstruction, Pod

# The pods of these owners are tied to their node, and would be back at once.
_NODE_BOUND = ("DaemonSet", "Node")

Covering = Callable[[Iterable[Pod]], Mapping[str, int]]  # disruption budget -> pods covered


def request_signature(request: Request) -> int:
    """Equal for requests that the same nodes would refuse alike, holds aside."""
    members = request.members
    personal = request.placed or request.layout or depends_on_neighbours(request)
    return hash(
        (
            tuple((member.shape, member.refused) for member in members),
            request.npu_pods,
            request.options,
            request.namespace if request.options.service else "",
            (request.job, len(request.placed), *(m.rank for m in members)) if personal else (),
        )
    )


def request_of(
    gang: Gang, pod: Pod, state: JobState | None, assumed: Mapping[str, Placement] | None = None
) -> Request:
    """Ask for the pod and those that must start with it, near where the gang ran before."""
    request = request_for(gang, pod, assumed)
    return replace(request, layout=state.layout, avoid=state.avoid) if state else request


def may_pass(gang: Gang, holder: Gang, by_age: bool) -> bool:
    """Whether the gang might be given chips that are reserved for `holder`, queues aside."""
    earlier = (-gang.priority, gang.created, gang.id) < (
        -holder.priority,
        holder.created,
        holder.id,
    )
    return earlier or not by_age or bool(gang.time_limit) or gang.preemptible


def pods_of(gang: Gang, request: Request) -> list[Pod]:
    """The request's members that exist."""
    keys = {member.key for member in request.members}
    return [pod for pod in gang.pods if pod.uid in keys]


def incomplete(gang: Gang) -> reasons.Incomplete | None:
    existing = sum(pod.live and not pod.gated for pod in gang.pods)
    if existing >= (needed := due(gang)):
        return None
    return reasons.Incomplete(existing, needed, sum(pod.live and pod.gated for pod in gang.pods))


def obstacle_to(gang: Gang, pods: Sequence[Pod], state: JobState | None) -> reasons.Reason | None:
    """What keeps these pods of the gang from starting, however many chips are free."""
    if problem := obstacle(gang, pods):
        return reasons.Invalid(problem)
    if gang.suspended or gang.finished:
        return reasons.Stopped(gang.suspended)
    if state and state.retired is not None:
        return reasons.Invalid(RETIRED)
    if being_stopped(gang, state):
        return reasons.Restarting()
    if is_sparse(gang):
        return reasons.Incomplete(len(gang.pods), gang.size)
    return None


def obstructed(pods: Iterable[Pod]) -> reasons.Obstructed | None:
    refused = (pod for pod in pods if pod.obstruction is Obstruction.EVERY_NODE)
    return next((reasons.Obstructed(pod.name, pod.unschedulable) for pod in refused), None)


def waiting_of(gang: Gang, request: Request, state: JobState | None, now: float) -> Waiting:
    pods = pods_of(gang, request)
    return Waiting(
        gang,
        request,
        request_signature(request),
        # The API server's clock may be ahead of ours.
        since=min(max((pod.created for pod in pods), default=now), now),
        obstacle=obstacle_to(gang, pods, state) or obstructed(pods) or incomplete(gang),
        vetted=all(pod.unschedulable and pod.obstruction is Obstruction.NONE for pod in pods),
        may_preempt=all(pod.may_preempt for pod in pods) and not gang.options.soft_share,
        not_before=state.not_before if state else 0.0,
    )


def running_of(
    gang: Gang, state: JobState | None, covering: Covering, *, ours: bool
) -> Iterator[Running]:
    """One entry for a gang of ours. Other pods owe nothing to their fellows, so each is its own."""
    bound = gang.bound
    stopping = bool(state and state.incident)
    for pods in [bound] if ours and bound else ([pod] for pod in bound):
        first = pods[0]
        started = max(pod.started for pod in pods)
        chips = sum(chips_for(pod.shape, gang.options) for pod in pods)
        # Another scheduler would give the freed chips straight back to its own pods.
        foreign = not ours and bool(chips or first.shape.resource)
        tied = bool(first.owner and first.owner.kind in _NODE_BOUND)
        yield Running(
            gang.id if ours else first.uid,
            max(gang.priority if ours else first.priority, first.priority),
            gang.created,
            covering(pod for pod in pods if pod.uid not in gang.spared),
            gang,
            tuple(pod.uid for pod in pods if pod.uid not in gang.spared),
            chips,
            started,
            Lifetime.ENDLESS if gang.workload.endless else _lifetime(pods),
            evictable=not (stopping or foreign or tied or gang.last_life),
            resource=max(pod.shape.resource for pod in pods),
            ends=started + gang.time_limit if gang.time_limit else math.inf,
            preemptible=gang.preemptible,
        )


def running_from(ticket: Ticket, now: float) -> Running:
    """A gang that is starting now."""
    gang, request = ticket.waiting.gang, ticket.waiting.request
    lifetime = _lifetime(gang.pods) if gang.pods else Lifetime.FINITE
    return Running(
        gang.id,
        request.priority,
        request.created,
        gang=gang,
        pods=tuple(member.key for member in request.members),
        chips=ticket.lane.chips,
        started=now,
        lifetime=Lifetime.ENDLESS if gang.workload.endless else lifetime,
        resource=ticket.lane.resource,
        ends=now + gang.time_limit if gang.time_limit else math.inf,
        preemptible=gang.preemptible,
    )


def _lifetime(pods: Sequence[Pod]) -> Lifetime:
    if not pods[0].owner:
        return Lifetime.UNKNOWN
    return Lifetime.ENDLESS if all(p.restart_policy == "Always" for p in pods) else Lifetime.FINITE


def too_early(
    not_before: float, hold: Hold | None, nodes: Mapping[str, Node], now: float
) -> reasons.Reason | None:
    """What a gang that is coming back must still wait for, given the operator's hold for it."""
    if now < not_before:
        return reasons.BackingOff(not_before)
    returning = hold and hold.reason not in ("waiting", "preemption")
    return reasons.Releasing() if returning and releasing(hold, nodes) else None
