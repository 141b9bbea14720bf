"""What one scheduling cycle leaves for the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from npu_core.nodes import Reservation
from npu_core.orders import EvictionOrder
from npu_core.plans import Refusal
from npu_core.scheduling.queues.shares import Ceiling, RecentUse


@dataclass(frozen=True, slots=True)
class Turn:
    """A gang was stopped because it had run long, or had left its chips unused."""

    served: float  # seconds, over all its turns
    ended: float
    idle: bool = False  # it evicts nobody until it has run again


@dataclass(frozen=True, slots=True)
class Memory:
    """By gang id, unless noted. The fields that are compared are stored, and so outlive a crash."""

    # For gangs that wait: their purpose is `waiting` or `preemption`.
    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    orders: tuple[EvictionOrder, ...] = ()
    paused: Mapping[str, float] = field(default_factory=dict)  # no new reservation until then
    turns: Mapping[str, Turn] = field(default_factory=dict)
    recent: RecentUse = field(default_factory=RecentUse)
    # A gang on reserved chips, and the waiting gang that they were reserved for.
    loans: Mapping[str, str] = field(default_factory=dict)
    # Why a pod that was asked to move stays, by its UID, until the operator withdraws the request.
    refused_moves: Mapping[str, str] = field(default_factory=dict)
    spares: Mapping[str, Reservation] = field(default_factory=dict)
    missing_spares: Mapping[str, int] = field(default_factory=dict)  # no node is found for these
    bookings: Mapping[str, Reservation] = field(default_factory=dict)  # by name, with their nodes
    at_risk: Mapping[str, str] = field(default_factory=dict)  # why a booking may not be honoured
    # The pool in which a queue's guarantee of a resource is kept: resource -> queue -> pool.
    homes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # No costly search is made for these gangs until then, because the last one failed.
    skipped_until: Mapping[str, float] = field(default_factory=dict, compare=False)
    # The planner's last answer for those skipped gangs that are costly to plan at all.
    refused: Mapping[str, Refusal] = field(default_factory=dict, compare=False)
    saved: Mapping[tuple[str, str], Ceiling] = field(default_factory=dict, compare=False)

    def all_kept(self) -> list[Reservation]:
        """Every reservation that the cycle has made."""
        return [*self.reservations.values(), *self.spares.values(), *self.bookings.values()]

    def awaited_until(self, gang_id: str) -> float:
        """Until when chips are being gathered or freed for the gang. 0 if none are."""
        return self.reservations[gang_id].until if gang_id in self.reservations else 0.0
