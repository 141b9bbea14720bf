"""Steps 1 and 6 of the cycle: take the waiting gangs in order, and say why those left wait."""

import math
from collections.abc import Iterator

from npu_core.nodes import workload_of
from npu_core.scheduling import reasons
from npu_core.scheduling.classes import EquivalenceClass, QueuedGang
from npu_core.scheduling.decisions import Wait
from npu_core.scheduling.queues.order import Order
from npu_core.scheduling.reasons import Reason
from npu_core.scheduling.state import CycleState
from npu_core.scheduling.suitability import Positions, Suitable


class Line:
    def __init__(self, state: CycleState) -> None:
        self._state, accounts = state, state.accounts
        workloads = set(map(workload_of, state.returning))
        returning = {
            gang
            for gang in (state.waiting.by_id if workloads else ())
            if workload_of(gang) in workloads
            if (kept := accounts.reservation_for(gang)) and kept.holder in state.returning
        }
        # A gang that has evicted others goes early too, so that none gathers the chips from it.
        topped = (alike for alike in state.waiting.classes.values() if alike.sample.top)
        first = {queued.gang: -alike.sample.top for alike in topped for queued in alike.gangs}
        first |= dict.fromkeys(returning | state.preempting, -math.inf)
        apart = (*state.earlier, *state.paused, *state.loans.values())
        self._order = Order(state.waiting, accounts, first, apart, state.policy, state.now)
        self._reasons: dict[int, Reason] = {}  # by the gang's serial
        self._turns: dict[int | EquivalenceClass, int] = {}
        self._failed: dict[EquivalenceClass, Reason] = {}

    @property
    def anyone_waits(self) -> bool:
        return bool(self._reasons)

    def in_order(self) -> Iterator[QueuedGang]:
        """A gang's earlier reservation is released as its turn comes. A later step may renew it."""
        for queued in self._order.gangs(self._failed.__contains__):
            if earlier := self._state.earlier.get(queued.gang):
                self._state.transaction.release(earlier)
            yield queued
            self._state.turn += 1

    def leave_waiting(self, queued: QueuedGang, reason: Reason) -> None:
        state, gang = self._state, queued.gang
        self._reasons[queued.serial] = reason
        self._turns[queued.serial] = self._turns[queued.alike] = state.turn
        if not isinstance(reason, reasons.Evicting) and gang not in state.returning:
            state.accounts.release(gang)
        if gang not in state.reservations and gang not in self._order.apart:
            self._failed[queued.alike] = reason

    def reason_for(self, queued: QueuedGang) -> Reason | None:
        """Why the gang waits. None if it has started."""
        if any(start.waiting is queued.waiting for start in self._state.starts):
            return None
        return self._reason(queued)

    def _reason(self, queued: QueuedGang) -> Reason:
        own = queued.waiting.cannot_start or self._reasons.get(queued.serial)
        return own or self._failed[queued.alike]

    def explain(self) -> list[Wait]:
        """Every gang that still waits, in the order in which they would go if all had room."""
        state, waits, positions = self._state, [], Positions()
        started = {id(start.waiting) for start in state.starts}
        for queued in self._order.all_gangs():
            if id(queued.waiting) not in started:
                reason, ahead, suitable = self._reason(queued), 0, Suitable()
                if reasons.is_in_line(reason):
                    ahead = positions.join(suitable := state.waiting.suitable_for(queued.alike))
                    state.accounts.start(queued.waiting)
                elif isinstance(reason, reasons.Paused):
                    suitable = state.waiting.suitable_for(queued.alike)
                turn = self._turns.get(queued.serial, self._turns.get(queued.alike, 0))
                waits.append(Wait(queued.waiting, reason, ahead, turn, suitable))
        return waits
