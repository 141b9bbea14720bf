"""Turns a job into the planner's question."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from npu_core.nodes import Hold, Node
from npu_core.plans import Member, Placement, Request
from npu_core.recovery.state import JobState
from npu_core.workloads import Gang, Pod, Seat


def missing(job: Gang) -> int:
    """How many more pods must be bound, all at once, for the gang to be whole."""
    return job.size - len(job.bound)


def shortfall(job: Gang) -> str:
    """Says so if too few of the gang's pods exist."""
    existing = sum(pod.live and not pod.gated for pod in job.pods)
    if existing >= job.size:
        return ""
    gated = sum(pod.live and pod.gated for pod in job.pods)
    return f"{existing} of {job.size} pods exist" + (f", and {gated} are gated" if gated else "")


def seat_key(job_id: str, seat: str) -> str:
    """The key of a member whose pod does not exist yet. A pod's member has its UID."""
    return f"{job_id}#{seat}"


def request_for(
    job: Gang,
    first: Pod | None = None,
    hold: Hold | None = None,
    claimed: Mapping[str, Placement] | None = None,
) -> Request:
    """Ask for what must start together: `first`, other waiting pods, then those yet to come.

    `claimed` holds, by UID, the pods that have a place but are not bound yet.
    """
    claimed = claimed or {}
    waiting = sorted(
        (pod for pod in job.pods if pod.waiting and pod.uid not in claimed),
        key=lambda pod: (pod is not first, job.ranks.get(pod.uid, -1), pod.created, pod.name),
    )
    need = max(missing(job) - len(claimed), 1 if waiting else 0)
    chosen = waiting[:need]
    first = chosen[0] if chosen else None
    bound, vacant = _bound_beside(job, first), vacant_seats(job, first, claimed)
    ranks = {placement.member.rank for placement in claimed.values()}
    ranks.update(job.ranks.get(pod.uid, -1) for pod in bound)
    members = list(_members(job, chosen, vacant, spare=max((job.replicas - 1, *ranks)) + 1))
    members += (
        Member(seat_key(job.id, seat.key), seat.rank, seat.shape, seat.labels)
        for seat in vacant[: need - len(members)]
    )
    return Request(
        job=job.id,
        members=tuple(members),
        placed=(*(placement_of(job, pod) for pod in bound), *claimed.values()) if job.gang else (),
        npu_pods=job.npu_pods,
        options=job.options,
        priority=job.priority,
        # A replica that stands alone queues by its own age, not that of a long-lived Deployment.
        created=job.created if job.gang or not chosen else chosen[0].created,
        layout=hold.layout if hold else {},
        avoid=frozenset(hold.avoid if hold else ()),
    )


def vacant_seats(job: Gang, first: Pod | None, claimed: Mapping[str, Placement]) -> list[Seat]:
    """The seats that no bound, claimed or waiting pod has."""
    pods = (*_bound_beside(job, first), *(pod for pod in job.pods if pod.waiting))
    taken = {job.seat_of.get(uid) for uid in (*(pod.uid for pod in pods), *claimed)}
    ranks = {placement.member.rank for placement in claimed.values()} - {-1}
    return [seat for seat in job.seats if seat.key not in taken and seat.rank not in ranks]


def _bound_beside(job: Gang, first: Pod | None) -> list[Pod]:
    """A rollout's new pods are ranked afresh, so that they end as ranks 0 to n-1."""
    if first and job.owner and job.owner.kind == "Deployment":
        return [pod for pod in job.bound if pod.owner == first.owner]
    return job.bound


def restart_request(job: Gang, pods: Sequence[Pod]) -> Request:
    """Ask for some of a job's running pods afresh."""
    members = tuple(placement_of(job, pod).member for pod in pods)
    return Request(job.id, members, (), job.npu_pods, job.options, job.priority, job.created)


def whole_job_requests(job: Gang) -> Iterator[Request]:
    """Ask for every pod of a job that has not started: its gang, then the rest one by one."""
    first = request_for(job)
    asked = {member.key for member in first.members}
    yield first
    for seat in () if job.pods else job.seats:
        if (key := seat_key(job.id, seat.key)) not in asked:
            yield replace(first, members=(Member(key, seat.rank, seat.shape, seat.labels),))


def placement_of(job: Gang, pod: Pod) -> Placement:
    return Placement(
        Member(pod.uid, job.ranks.get(pod.uid, -1), pod.shape, pod.labels),
        pod.node,
        pod.chips,
        pod.template,
        pod.block,
        pod.hardware,
        pod.annotations,
    )


def _members(job: Gang, pods: Sequence[Pod], vacant: list[Seat], spare: int) -> Iterator[Member]:
    """Pods that have no rank take theirs out of `vacant`, else count on from `spare`."""
    for pod in pods:
        rank = job.ranks.get(pod.uid, -1)
        if pod.uid not in job.seat_of and pod.shape.resource:
            if seat := next((seat for seat in vacant if seat.rank >= 0), None):
                vacant.remove(seat)
                rank = seat.rank
            else:
                rank, spare = spare, spare + 1
        yield Member(pod.uid, rank, pod.shape, pod.labels)


def obstacle(job: Gang, pods: Sequence[Pod]) -> str:
    """Why these pods of the job can never be placed as they are, or nothing."""
    for pod in pods:
        if pod.problem:
            return job.problem or f"pod {pod.name}: {pod.problem}"
    return job.problem


def being_stopped(job: Gang, state: JobState | None) -> bool:
    """Whether pods of the gang that run now are about to go.

    Most controllers replace a pod at once, and that replacement must not join doomed pods.
    """
    targets = state.incident.targets if state and state.incident and job.gang else {}
    return any(pod.live and pod.uid in targets for pod in job.pods)


def releasing(hold: Hold | None, nodes: Mapping[str, Node]) -> bool:
    """Whether chips that the job means to return to are still on their way back.

    Planning meanwhile would scatter healthy ranks over other nodes.
    """
    if not hold:
        return False
    for name in set(hold.layout.values()).difference(hold.avoid):
        node, held = nodes.get(name), hold.chips.get(name, 0)
        if node and not node.withheld:
            leaving = any(t.terminating and t.chips & held for t in node.tenants)
            if leaving or node.draining & held:
                return True
    return False
