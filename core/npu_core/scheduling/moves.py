"""Step 5 of the cycle: drains, moves, rollouts, rebalancing and resizing, on what is left.

Each request is planned on the cycle's transaction, so it sees what the earlier ones took. One that
is granted gets an eviction order, and a reservation of the chips that the gang is to go to.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from npu_core.nodes import Reservation
from npu_core.orders import DRAINED, GROWN, MOVED, REBALANCED, RESTARTED, SHRUNK, UPDATED
from npu_core.scheduling import reasons
from npu_core.scheduling.classes import QueuedGang
from npu_core.scheduling.decisions import Move
from npu_core.scheduling.mover import Mover
from npu_core.scheduling.reasons import Reason
from npu_core.scheduling.state import CycleState
from npu_core.snapshot import MoveRequest
from npu_core.workloads import queue_named


def make_moves(state: CycleState, reason_for: Callable[[QueuedGang], Reason | None]) -> list[Move]:
    """`reason_for` says why a gang was left waiting."""
    if not state.snapshot.moves:
        return state.moves
    requests: dict[str, list[MoveRequest]] = defaultdict(list)
    for request in sorted(state.snapshot.moves, key=lambda r: (-r.gang.priority, r.gang.created)):
        requests[request.cause].append(request)
    state.transaction.settle()
    mover = Mover(state)
    for request in requests[UPDATED]:
        mover.decide(Move(request, request.pods, refused=mover.cannot_stop(request)))
    # A drained gang goes first once it has stopped, so it need not leave gathered chips alone.
    for request in requests[DRAINED]:
        mover.decide(mover.relocation(request))
    asked = [*requests[RESTARTED], *requests[MOVED]]
    asked = [request for request in asked if request.asked_on not in state.memory.refused_moves]
    for reservation in state.reservations.values():
        if reservation.purpose == "waiting":
            state.transaction.reserve(_without_chips_of(asked, reservation))
    for request in asked:
        mover.decide(mover.relocation(request))
    for request in requests[SHRUNK]:
        queued = state.waiting.by_id.get(request.gang.id)
        if queued and isinstance(reason_for(queued), reasons.Blocked):
            mover.resize(request, queued.waiting.queue)
    for request in filter(mover.is_free_to_stop, requests[GROWN]):
        mover.resize(request, queue_named(request.gang, request.pods))
    mover.rebalance(requests[REBALANCED])
    return state.moves


def _without_chips_of(requests: Iterable[MoveRequest], reservation: Reservation) -> Reservation:
    """A gang that restarts keeps its chips, even if a waiting gang is to have them next."""
    chips = dict(reservation.chips)
    for pod in (pod for request in requests for pod in request.gang.bound if pod.node in chips):
        chips[pod.node] &= ~pod.chips
    return replace(reservation, chips={node: mask for node, mask in chips.items() if mask})


def refused_moves(state: CycleState, moves: Iterable[Move]) -> dict[str, str]:
    """The moves and restarts to withdraw. Left open, one would stop its job at any later time."""
    asked = {each.asked_on for each in state.snapshot.moves}
    refused = {uid: why for uid, why in state.memory.refused_moves.items() if uid in asked}
    for move in moves:
        if move.request.asked_on and move.refused and not move.refused.is_busy:
            refused[move.request.asked_on] = move.why_not
    return refused
