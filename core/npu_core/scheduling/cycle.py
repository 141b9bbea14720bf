"""The scheduling cycle: the only code that decides who goes next, and who makes way.

The extender acts on its decisions. The CLI and the simulator call it too, so what they say is
what a cluster would do. Each step has a module of its own, and all work on one `CycleState`.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from npu_core.nodes import Reservation
from npu_core.plans import Refusal
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Decisions, Move
from npu_core.scheduling.line import Line
from npu_core.scheduling.memory import Memory, Turn
from npu_core.scheduling.moves import make_moves, refused_moves
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.preemption.orders import Preemptor
from npu_core.scheduling.reservations.spares import Spares
from npu_core.scheduling.reservations.step import Reserver, keep_bookings
from npu_core.scheduling.starts import Starter
from npu_core.scheduling.state import CycleState
from npu_core.snapshot import Snapshot


def cycle(
    snapshot: Snapshot, memory: Memory, policy: SchedulingPolicy, now: float, explain: bool = True
) -> Decisions:
    """Without `explain` it decides the same, but sooner, and lists no waiting gang."""
    state = CycleState(snapshot, memory, policy, now)
    starter, preemptor = Starter(state, explain), Preemptor(state, explain)
    reserver, spares = Reserver(state), Spares(state)
    keep_bookings(state)  # they were promised first
    spares.review()  # they are part of what running gangs were admitted with
    line = Line(state)
    for queued in line.in_order():  # 1. order
        reason = starter.start(queued)  # 2. admit
        if isinstance(reason, reasons.Blocked) and not starter.is_patient(queued.waiting):
            reason = preemptor.make_room(queued, reason)  # 3. make room
        if isinstance(reason, reasons.Blocked):
            reason = reserver.reserve(queued, reason)  # 4. reserve
        elif isinstance(reason, reasons.Restarting | reasons.Releasing):
            reserver.renew(queued)
        if reason:
            line.leave_waiting(queued, reason)
        else:
            spares.keep_for(queued.waiting.gang, starting=True)
    moves = make_moves(state, line.reason_for)  # 5. move
    memory = _memory(state, preemptor.turns, starter.refused, moves)
    waits = line.explain() if explain else []  # 6. explain
    # Gangs that were taken early have not been tried on chips that were let go later.
    let_go = starter.displaced or not state.preempting <= _preempting(memory.reservations)
    due = now if state.budget.cut_short or (let_go and line.anyone_waits) else _due(state, memory)
    return Decisions(state.starts, waits, memory, due, moves)


def _preempting(reservations: Mapping[str, Reservation]) -> set[str]:
    return {gang for gang, each in reservations.items() if each.purpose == "preemption"}


def _memory(
    state: CycleState, turns: Mapping[str, Turn], refused: Mapping[str, Refusal], moves: list[Move]
) -> Memory:
    wanted, skipped = {"", *_preempting(state.reservations)}, state.budget.skipped_until
    use, recent = state.accounts.current_use(), state.memory.recent
    return Memory(
        state.reservations,
        tuple(order for order in state.orders if order.beneficiary in wanted),
        state.paused,
        turns,
        # Unchanged until some queue's use changes, so that it need not be stored again.
        recent if use == recent.current else replace(state.recent, current=use),
        state.loans,
        refused_moves(state, moves),
        state.spares,
        state.missing_spares,
        state.bookings,
        state.at_risk,
        state.accounts.homes,
        skipped_until=skipped,
        refused={gang: refusal for gang, refusal in refused.items() if gang in skipped},
        saved=state.ceilings.saved,
    )


def _due(state: CycleState, memory: Memory) -> float | None:
    ends = (reservation.until for reservation in memory.reservations.values())
    due = min((state.due, *ends, *memory.paused.values(), *memory.skipped_until.values()))
    return None if due == math.inf else due
