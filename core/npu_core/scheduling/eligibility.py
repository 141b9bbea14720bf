"""Describes a gang to the cycle: as `Waiting` for a place, or as `Running` on its chips."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from npu_core.nodes import Reservation
from npu_core.orders import EVICTIONS, EvictionOrder
from npu_core.placement.filters.claims import is_undecided, unusable_claims
from npu_core.placement.planner import depends_on_neighbours
from npu_core.plans import Request
from npu_core.recovery.notices import RETIRED
from npu_core.recovery.reservations import larger_of
from npu_core.recovery.state import GangState
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Start
from npu_core.scheduling.disruption import Budgets, CannotStop, why_not_stoppable
from npu_core.scheduling.reasons import Reason
from npu_core.scheduling.requests import due, is_sparse, missing, spec_error
from npu_core.shapes import host_amounts
from npu_core.snapshot import Lifetime, Running, Waiting
from npu_core.steering import Pause, Top
from npu_core.workloads import Gang, Pod, SchedulerRefusal, chips_for, queue_named

# The pods of these owners are tied to their node, and would be back at once.
_NODE_BOUND = ("DaemonSet", "Node")


@dataclass(frozen=True, slots=True)
class Standing:
    """What the daemons and administrators have decided about a gang so far."""

    state: GangState | None = None
    reservation: Reservation | None = None  # if it is coming back
    orders: Sequence[EvictionOrder] = ()
    pause: Pause | None = None
    top: Top | None = None
    hardware: tuple[str, ...] = ()  # the kinds of the nodes that it is coming back from

    def is_ordered(self, pods: Iterable[Pod]) -> bool:
        ordered = {uid for order in self.orders for uid in order.pods}
        return bool(ordered) and any(pod.live and pod.uid in ordered for pod in pods)

    def cannot_stop(self, gang: Gang, pods: Iterable[Pod]) -> CannotStop | None:
        revoked = any(not order.pods for order in self.orders)
        ordered = revoked or self.is_ordered(pods)
        return why_not_stoppable(gang, self.state, self.reservation, ordered=ordered)


def request_signature(request: Request) -> int:
    """Equal for requests that the same nodes would refuse alike, reservations aside."""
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


def with_preferences(request: Request, standing: Standing) -> Request:
    """Send each rank to its reserved node, or else to the one that it had before."""
    state, reservation = standing.state, standing.reservation
    if not (state or reservation):
        return request
    avoid = {*(state.crash_nodes if state else ()), *(reservation.avoid if reservation else ())}
    previous = {r: node for r, node in state.previous.items() if node not in avoid} if state else {}
    layout = reservation.layout if reservation and reservation.layout else previous
    return replace(request, layout=layout, avoid=frozenset(avoid))


def pods_of(gang: Gang, request: Request) -> list[Pod]:
    """The request's members that exist."""
    keys = {member.key for member in request.members}
    return [pod for pod in gang.pods if pod.uid in keys]


def incomplete(gang: Gang) -> reasons.Incomplete | None:
    existing = sum(pod.live and not pod.gated for pod in gang.pods)
    if existing >= (needed := due(gang)):
        return None
    return reasons.Incomplete(existing, needed, sum(pod.live and pod.gated for pod in gang.pods))


def _cannot_start(gang: Gang, pods: Sequence[Pod], standing: Standing) -> Reason | None:
    state = standing.state
    if problem := spec_error(gang, pods):
        return reasons.Invalid(problem)
    if gang.suspended or gang.finished:
        return reasons.Stopped(gang.suspended)
    if state and state.retired is not None:
        return reasons.Invalid(RETIRED)
    if state and state.halting:
        return reasons.Stopped(suspended=False)
    # Most controllers replace a pod at once, and the new pod must not join pods that are to go.
    targets = state.incident.targets if state and state.incident else {}
    stopping = any(pod.live and pod.uid in targets for pod in gang.pods)
    resizing = any(order.size not in (0, gang.replicas) for order in standing.orders)
    if stopping or resizing or standing.is_ordered(gang.pods):
        return reasons.Restarting()
    return reasons.Incomplete(len(gang.pods), gang.size) if is_sparse(gang) else None


def claims_not_ready(request: Request) -> Reason | None:
    if not (refusal := unusable_claims(request)):
        return None
    return (reasons.Invalid if refusal.permanent else reasons.ClaimNotReady)(refusal.reason)


def waiting_of(
    gang: Gang, request: Request, standing: Standing, now: float, asked: Pod | None = None
) -> Waiting:
    """If kube-scheduler has just `asked` about a pod, its last verdict on that one is void."""
    pods, reservation = pods_of(gang, request), standing.reservation
    others = (pod for pod in pods if not (asked and pod.uid == asked.uid))
    refused = next((p for p in others if p.scheduler_refusal is SchedulerRefusal.EVERY_NODE), None)
    request = with_preferences(request, standing)
    placed = {placement.member.key for placement in request.placed}
    admitted_to = next((pod.queue for pod in gang.pods if pod.uid in placed and pod.queue), "")
    if reservation and not (reservation.purpose == "replacement" and gang.workload.endless):
        admitted_to = admitted_to or reservation.queue
        request = replace(request, options=replace(request.options, hardware=standing.hardware))
    doubted = any(pod.scheduler_refusal for pod in pods) or is_undecided(request)
    return Waiting(
        gang,
        request,
        request_signature(request),
        since=min(max((pod.created for pod in pods), default=now), now),
        cannot_start=_cannot_start(gang, pods, standing)
        or (refused and reasons.RefusedByScheduler(refused.name, refused.unschedulable))
        or claims_not_ready(request)
        # Planning a gang at its first pod's call spares the other pods a refusal.
        or (None if asked else incomplete(gang)),
        vetted=not doubted and all(pod.unschedulable for pod in pods),
        doubted=doubted,
        may_preempt=all(pod.may_preempt for pod in pods) and not gang.options.soft_share,
        not_before=standing.state.not_before if standing.state else 0.0,
        admitted_to=admitted_to,
        pause=standing.pause if standing.pause and not _is_under_way(gang, standing) else None,
        top=standing.top.at if standing.top and standing.top.holds_for(gang.pods) else 0.0,
    )


def _is_under_way(gang: Gang, standing: Standing) -> bool:
    """Whether the gang has begun to start, or to restart for a cause other than an eviction."""
    record = standing.state.unfolding if standing.state else None
    return bool((gang.bound and missing(gang) > 0) or (record and record.cause not in EVICTIONS))


def running_of(gang: Gang, standing: Standing, budgets: Budgets, *, ours: bool) -> list[Running]:
    """One entry for a gang of ours, even while it restarts.

    Pods that do not depend on each other have one each: those of other schedulers, and a replica's
    old and new pod during a rollout.
    """
    bound, reservation = gang.bound, standing.reservation
    if not ours or gang.is_doubled:
        return [_running(pod.uid, gang, [pod], standing, budgets, ours) for pod in bound]
    if not (reservation and reservation.is_allocation):
        return [_running(gang.id, gang, bound, standing, budgets, ours)] if bound else []
    running = _running(gang.id, gang, bound, standing, budgets, ours)
    started = running.started or reservation.since
    restarting = replace(
        running,
        budgets=Counter(running.budgets) | budgets.cost_of_absent(gang),
        chips=max(running.chips, reservation.amount),
        host=larger_of(running.host, reservation.host),
        resource=running.resource or reservation.resource,
        queue=reservation.queue or running.queue,
        started=started,
        ends=running.ends if bound else math.inf,
    )
    return [restarting]


def _running(
    key: str, gang: Gang, pods: Sequence[Pod], standing: Standing, budgets: Budgets, ours: bool
) -> Running:
    started = max((pod.started for pod in pods), default=0.0)
    chips = sum(chips_for(pod.shape, gang.options) for pod in pods)
    resource = max((pod.shape.resource for pod in pods), default="")
    stopped = [pod for pod in pods if pod.uid not in gang.spared]
    # Another scheduler would give the freed chips straight back to its own pods.
    foreign = not ours and bool(chips or resource)
    tied = any(pod.owner and pod.owner.kind in _NODE_BOUND for pod in pods[:1])
    cannot_stop, cost = standing.cannot_stop(gang, pods), budgets.cost(stopped)
    # After a fault, a gang keeps its protection until its new pods have started.
    if key == gang.id and (record := standing.state and standing.state.unfolding):
        cost |= budgets.cost_of_absent(gang) if record.published else Counter()
    return Running(
        key,
        max([*(pod.priority for pod in pods[:1]), *([gang.priority] if ours else ())]),
        gang.created,
        cost,
        gang,
        tuple(pod.uid for pod in stopped),
        chips,
        started,
        _lifetime(gang, pods),
        evictable=not (foreign or tied or (cannot_stop and cannot_stop.bars_eviction)),
        resource=resource,
        ends=started + gang.time_limit if gang.time_limit else math.inf,
        preemptible=gang.preemptible,
        queue=queue_named(gang, pods),
        ready=not gang.workload.endless or all(pod.ready for pod in pods),
        host=host_amounts(pod.shape for pod in stopped if pod.shape.resource or pod.queue),
        loss=_loss(gang, pods),
        may_move=ours and key == gang.id and not (cannot_stop or tied) and missing(gang) <= 0,
        last_move=standing.state.last_move if standing.state else 0.0,
    )


def running_from(start: Start, now: float) -> Running:
    """A gang that is starting now."""
    waiting, gang, request = start.waiting, start.waiting.gang, start.waiting.request
    return Running(
        gang.id,
        request.priority,
        request.created,
        gang=gang,
        pods=tuple(member.key for member in request.members),
        chips=waiting.chips,
        started=now,
        lifetime=_lifetime(gang, gang.pods),
        resource=waiting.resource,
        ends=now + gang.time_limit if gang.time_limit else math.inf,
        preemptible=gang.preemptible,
        queue=start.queue,
        host=waiting.host,
        loss=_loss(gang, gang.pods),
    )


def _loss(gang: Gang, pods: Sequence[Pod]) -> float:
    """A sweep's trial is short and runs again. A notebook or a bare pod loses all that it holds."""
    lifetime = _lifetime(gang, pods)
    if gang.preemptible or (lifetime is Lifetime.FINITE and not gang.alone):
        return 1 / 4
    return 4.0 if lifetime is not Lifetime.FINITE and gang.alone else 1.0


def _lifetime(gang: Gang, pods: Sequence[Pod]) -> Lifetime:
    if gang.workload.endless:
        return Lifetime.ENDLESS
    if pods and not pods[0].owner:
        return Lifetime.UNKNOWN
    serving = pods and all(pod.restart_policy == "Always" for pod in pods)
    return Lifetime.ENDLESS if serving else Lifetime.FINITE
