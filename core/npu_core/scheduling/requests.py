"""Turns a gang into the planner's question."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

from npu_core.plans import Member, Placement, Request
from npu_core.workloads import Gang, Pod, Seat, Seats

LARGE_GANG = 2048


def missing(gang: Gang) -> int:
    """How many more pods must be bound, all at once, for the gang to be whole."""
    return gang.size - len(gang.bound)


def later(gang: Gang) -> frozenset[str]:
    """The keys of members whose pods cannot exist until earlier ones are bound, or ready."""
    if not any(role.stage or role.stagger > 1 for role in gang.roles):
        return frozenset()
    bound = {gang.seat_of.get(pod.uid) for pod in gang.bound}
    present = {gang.seat_of.get(pod.uid) for pod in gang.pods if pod.live}
    unfilled = [seat for seat in gang.seats if seat.key not in bound]
    stage = min((seat.stage for seat in unfilled), default=0)
    absent = (seat for seat in unfilled if seat.stage > stage and seat.key not in present)
    return frozenset(seat_key(gang.id, seat.key) for seat in absent)


def due(gang: Gang) -> int:
    """How many of its pods can exist by now, of those that it needs."""
    return min(gang.size, len(gang.seats) - len(keys)) if (keys := later(gang)) else gang.size


def is_sparse(gang: Gang) -> bool:
    """Whether a huge gang has so few of its pods that planning the rest would be a waste."""
    return gang.size > LARGE_GANG and 0 < len(gang.pods) < due(gang) // 16


def seat_key(gang_id: str, seat: str) -> str:
    """The key of a member whose pod does not exist yet. A pod's member has its UID."""
    return f"{gang_id}#{seat}"


def request_for(
    gang: Gang,
    first: Pod | None = None,
    assumed: Mapping[str, Placement] | None = None,
) -> Request:
    """Ask for what must start together: `first`, other waiting pods, then those yet to come.

    `assumed` holds, by UID, the pods that have a place but are not bound yet.
    """
    assumed = assumed or {}
    waiting = sorted(
        (pod for pod in gang.pods if pod.waiting and pod.uid not in assumed),
        key=lambda pod: (pod is not first, gang.ranks.get(pod.uid, -1), pod.created, pod.name),
    )
    need = max(missing(gang) - len(assumed), 1 if waiting else 0)
    chosen, owed = _choose(gang, waiting, need, assumed)
    first = chosen[0] if chosen else None
    bound, vacant = _bound_beside(gang, first), _vacant_seats(gang, first, assumed, owed)
    ranks = {placement.member.rank for placement in assumed.values()}
    ranks.update(gang.ranks.get(pod.uid, -1) for pod in bound)
    members = list(_members(gang, chosen, vacant, spare=max((gang.replicas - 1, *ranks)) + 1))
    members += (
        Member(seat_key(gang.id, seat.key), seat.rank, seat.shape, seat.labels)
        for seat in vacant[: max(need - len(members), sum(owed.values()))]
    )
    return Request(
        job=gang.id,
        members=tuple(members),
        placed=(*(placement_of(gang, pod) for pod in bound), *assumed.values()),
        npu_pods=gang.npu_pods,
        options=gang.options,
        priority=gang.priority,
        created=gang.created,
    )


def _choose(
    gang: Gang, waiting: Sequence[Pod], need: int, assumed: Mapping[str, Placement]
) -> tuple[Sequence[Pod], Counter[str]]:
    """The waiting pods to ask for, and how many more each role needs to reach its minimum."""
    owed = Counter({role.name: role.minimum for role in gang.roles})
    # As in Volcano, the roles' minimums count only if the gang's own leaves room for them all.
    if gang.size >= len(gang.seats) or owed.total() > gang.size or missing(gang) <= len(assumed):
        return waiting[:need], Counter()

    def role_of(uid: str) -> str:
        return gang.seat_of.get(uid, "").rpartition("/")[0]

    owed -= Counter(map(role_of, (*(pod.uid for pod in gang.bound), *assumed)))
    chosen: list[Pod] = []
    for pod in waiting:
        if owed[role := role_of(pod.uid)] > 0:
            owed[role] -= 1
        elif chosen and len(chosen) + owed.total() >= need:
            continue
        chosen.append(pod)
    return chosen, owed


def _vacant_seats(
    gang: Gang, first: Pod | None, assumed: Mapping[str, Placement], owed: Counter[str]
) -> list[Seat]:
    """The seats that no bound, assumed or waiting pod has; first those that roles are owed."""
    if is_sparse(gang):
        return []
    pods = (*_bound_beside(gang, first), *(pod for pod in gang.pods if pod.waiting))
    taken = {gang.seat_of.get(uid) for uid in (*(pod.uid for pod in pods), *assumed)}
    ranks = {placement.member.rank for placement in assumed.values()} - {-1}
    seats: Iterable[Seat] = gang.seats
    if gang.roles and gang.size < len(gang.seats) > LARGE_GANG:
        # A small minimum of a huge job can need only the first few seats of each role.
        most = gang.size + len(gang.pods) + len(assumed)
        seats = chain.from_iterable(islice(Seats((role,)), most) for role in gang.roles)
    vacant = [seat for seat in seats if seat.key not in taken and seat.rank not in ranks]
    if gang.size >= len(gang.seats):
        return vacant
    seen: Counter[str] = Counter()

    def urgency(seat: Seat) -> tuple[bool, int]:
        seen[seat.role] += 1
        return seen[seat.role] > owed[seat.role], seat.stage

    return sorted(vacant, key=urgency)


def _bound_beside(gang: Gang, first: Pod | None) -> list[Pod]:
    """A rollout's new pods are ranked afresh, so that they end as ranks 0 to n-1."""
    if first and gang.owner and gang.owner.kind == "Deployment":
        return [pod for pod in gang.bound if pod.owner == first.owner]
    return gang.bound


def restart_request(gang: Gang, pods: Sequence[Pod]) -> Request:
    """Ask for some of a gang's running pods afresh."""
    members = tuple(placement_of(gang, pod).member for pod in pods)
    return Request(gang.id, members, (), gang.npu_pods, gang.options, gang.priority, gang.created)


def whole_job_requests(gang: Gang) -> Iterator[Request]:
    """Ask for every pod of a gang that has not started: its minimum, then the rest one by one."""
    first = request_for(gang)
    asked = {member.key for member in first.members}
    yield first
    for seat in () if gang.pods or len(asked) >= len(gang.seats) else gang.seats:
        if (key := seat_key(gang.id, seat.key)) not in asked:
            yield replace(first, members=(Member(key, seat.rank, seat.shape, seat.labels),))


def placement_of(gang: Gang, pod: Pod) -> Placement:
    return Placement(
        Member(pod.uid, gang.ranks.get(pod.uid, -1), pod.shape, pod.labels),
        pod.node,
        pod.chips,
        pod.template,
        pod.block,
        pod.hardware,
        pod.annotations,
    )


def _members(gang: Gang, pods: Sequence[Pod], vacant: list[Seat], spare: int) -> Iterator[Member]:
    """Pods that have no rank take theirs out of `vacant`, else count on from `spare`."""
    for pod in pods:
        rank = gang.ranks.get(pod.uid, -1)
        if pod.uid not in gang.seat_of and pod.shape.resource:
            alike = (seat for seat in vacant if seat.shape.requests == pod.shape.requests)
            if seat := next(chain(alike, (seat for seat in vacant if seat.rank >= 0)), None):
                vacant.remove(seat)
                rank = seat.rank
            else:
                rank, spare = spare, spare + 1
        yield Member(pod.uid, rank, pod.shape, pod.labels)


def spec_error(gang: Gang, pods: Sequence[Pod]) -> str:
    """Why these pods of the gang can never be placed as they are, or nothing."""
    for pod in pods:
        if pod.problem:
            return gang.problem or f"pod {pod.name}: {pod.problem}"
    return gang.problem


def what_if(request: Request, closed: frozenset[str] = frozenset()) -> Request:
    """The request with only the `closed` nodes ruled out, whatever kube-scheduler has offered.

    It offers no full node, which says nothing about that node once it is emptied.
    """
    if request.borrows:  # nothing is evicted or gathered so that a gang can borrow
        request = replace(request, borrows=False)
    if all(member.refused == closed for member in request.members):
        return request
    return replace(request, members=tuple(replace(m, refused=closed) for m in request.members))
