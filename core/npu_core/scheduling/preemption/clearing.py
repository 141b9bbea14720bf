"""Moves small gangs off the nodes that a larger one needs, if each has somewhere to go."""

from collections.abc import Iterable

from npu_core.orders import CLEARED
from npu_core.plans import Plan
from npu_core.scheduling.decisions import Move
from npu_core.scheduling.mover import Mover
from npu_core.scheduling.requests import restart_request
from npu_core.scheduling.state import CycleState
from npu_core.snapshot import MoveRequest, Running
from npu_core.workloads import Gang


def moves_to_clear(
    state: CycleState, beneficiary: Gang, plan: Plan, in_the_way: Iterable[Running]
) -> list[Move] | Running:
    """A move for each of these gangs, or else the first that has no destination."""
    transaction, mover, moves = state.transaction, Mover(state), []
    closed = frozenset(placement.node for placement in plan.placements)
    with transaction.what_if():
        for reservation in state.reservations.values():
            if reservation.purpose == "waiting":
                transaction.reserve(reservation)
        for running in sorted(in_the_way, key=lambda each: (-each.chips, each.id)):
            gang = running.gang
            if not gang or not (pods := tuple(p for p in gang.bound if p.node in closed)):
                return running
            move = mover.relocation(
                MoveRequest(gang, CLEARED, pods, closed=closed, beneficiary=beneficiary)
            )
            if move.refused or not move.destination or len(move.pods) < len(pods):
                return running
            transaction.assume(restart_request(gang, ()), move.destination)
            moves.append(move)
    return moves


def make(state: CycleState, moves: Iterable[Move]) -> None:
    mover = Mover(state)
    for move in moves:
        mover.decide(move)
        state.transaction.evict({pod.uid for pod in move.pods})
