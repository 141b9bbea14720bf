"""Step 4 of the cycle: keep chips, or room under a ceiling, for a gang that cannot start yet."""

import math
from dataclasses import replace

from npu_core.nodes import Reservation
from npu_core.placement.filters.queues import closed_by_queue, is_confined
from npu_core.scheduling import reasons
from npu_core.scheduling.classes import QueuedGang
from npu_core.scheduling.requests import what_if
from npu_core.scheduling.reservations import gathering
from npu_core.scheduling.reservations.bookings import BookingNodes
from npu_core.scheduling.reservations.lending import as_occupied
from npu_core.scheduling.state import CycleState
from npu_core.scheduling.suitability import Suitable
from npu_core.snapshot import Waiting


def keep_bookings(state: CycleState) -> None:
    """Reserve the nodes of every booking that has not ended, before any gang is tried."""
    snapshot, nodes = state.snapshot, state.transaction.nodes
    current = [each for each in snapshot.bookings if not state.has_come(each.end)]
    choosing = BookingNodes(
        nodes, snapshot.running, snapshot.queues, current, state.memory.bookings, state.now + 1e-3
    )
    for booking in current:
        state.has_come(booking.start)
        if risk := choosing.choose(booking).risk:
            state.at_risk[booking.name] = risk
        state.bookings[booking.name] = reservation = choosing.reservation(booking)
        state.transaction.reserve(reservation)
        state.accounts.reserve(reservation)


class Reserver:
    def __init__(self, state: CycleState) -> None:
        self._state = state
        self._hopeless: set[int] = set()  # signatures of gangs that have nothing to gather
        self._contested: Suitable = frozenset()  # nodes that an earlier gang is gathering from

    def reserve(self, queued: QueuedGang, blocked: reasons.Blocked) -> reasons.Blocked:
        """Of the gangs that want the same nodes, only the first gathers chips."""
        state, waiting, gang = self._state, queued.waiting, queued.gang
        if waiting.chips <= 1 or not waiting.vetted or state.policy.hold_after_seconds == math.inf:
            return blocked
        if isinstance(blocked, reasons.AtCeiling):
            self._save_room(waiting, blocked)
            return blocked
        if blocked.refusal.permanent or waiting.signature in self._hopeless:
            return blocked
        suitable, start = (
            state.waiting.suitable_for(queued.alike),
            waiting.since + state.policy.hold_after_seconds,
        )
        if suitable <= self._contested:
            self._hopeless.add(waiting.signature)
        elif gang in state.paused:
            self._contest(suitable)  # the pause lets gangs start that fit now; no other may gather
        elif gang in state.earlier or (state.has_come(start) and state.budget.request_search(gang)):
            if found := self._gather(queued, suitable):
                if self._is_its_own(found):
                    return blocked
                self._keep(found, suitable)
                return replace(blocked, reservation=found)
            self._hopeless.add(waiting.signature)
            state.budget.note_failure(gang)
        return blocked

    def renew(self, queued: QueuedGang) -> None:
        """A gang keeps what it has gathered while its own old pods stop."""
        earlier = self._state.earlier.get(queued.gang)
        if earlier and earlier.purpose == "waiting":
            suitable = self._state.waiting.suitable_for(queued.alike)
            if earlier.chips.keys() <= suitable - self._contested:
                self._keep(earlier, suitable)

    def _keep(self, gathered: Reservation, suitable: Suitable) -> None:
        self._contest(suitable)
        self._state.reservations[gathered.holder] = gathered
        self._state.index.gather(gathered)

    def _is_its_own(self, found: Reservation) -> bool:
        """Whether the gang only waits for its old pods to go, which must displace no other gang."""
        own = self._state.accounts.reservation_for(found.holder)
        return bool(own and all(own.chips.get(n, 0) & m == m for n, m in found.chips.items()))

    def _gather(self, queued: QueuedGang, suitable: Suitable) -> Reservation | None:
        state, nodes = self._state, self._state.transaction.nodes
        options = state.routes[queued.gang].options
        if is_confined(options):
            suitable = frozenset(n for n in suitable if not closed_by_queue(options, nodes[n]))
        if state.snapshot.returning:
            nodes = {name: as_occupied(node, queued.gang) for name, node in nodes.items()}
        return gathering.for_waiting(
            what_if(replace(queued.waiting.request, options=options), self._contested),
            nodes,
            suitable - self._contested if self._contested else suitable,
            state.running(),
            state.borrowers(queued.gang),
            state.earlier.get(queued.gang),
            state.policy,
            state.now,
        )

    def _save_room(self, waiting: Waiting, blocked: reasons.AtCeiling) -> None:
        """Once a gang has waited long under a ceiling, those behind it stop taking the room."""
        state, start = self._state, waiting.since + self._state.policy.hold_seconds
        ceiling = blocked.ceiling
        known = (ceiling.key, ceiling.queue) in state.ceilings.saved
        if known or blocked.chips > ceiling.chips or not state.has_come(start):
            return
        if not state.has_come(start + state.policy.longest_hold_seconds):
            state.ceilings.save(blocked, state.snapshot.running.values())

    def _contest(self, suitable: Suitable) -> None:
        self._contested = self._contested | suitable if self._contested else suitable
