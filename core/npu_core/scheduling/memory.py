"""What one scheduling cycle leaves for the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from npu_core.nodes import Hold
from npu_core.orders import EvictionOrder
from npu_core.plans import Refusal
from npu_core.scheduling.shares import RecentUse


@dataclass(frozen=True, slots=True)
class Reservation:
    """Chips kept for a waiting gang. The hold's reason is `waiting` or `preemption`."""

    hold: Hold
    since: float
    busy: int = 0  # of its chips, those still in use; a fall shows that it is making progress


@dataclass(frozen=True, slots=True)
class Turn:
    """A gang was stopped because it had run long."""

    served: float  # seconds, over all its turns
    ended: float


@dataclass(frozen=True, slots=True)
class Memory:
    """By gang id. All but `resting` and `refused` is stored, and so outlives a crash."""

    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    orders: tuple[EvictionOrder, ...] = ()
    paused: Mapping[str, float] = field(default_factory=dict)  # no new reservation until then
    # No costly search until then, because the last one was in vain.
    resting: Mapping[str, float] = field(default_factory=dict, compare=False)
    turns: Mapping[str, Turn] = field(default_factory=dict)
    recent: RecentUse = field(default_factory=RecentUse)
    # A preemptible gang on reserved chips, and the waiting gang that they were reserved for.
    loans: Mapping[str, str] = field(default_factory=dict)
    # What the planner last said of those resting gangs that are costly to plan at all.
    refused: Mapping[str, Refusal] = field(default_factory=dict, compare=False)

    @property
    def holds(self) -> dict[str, Hold]:
        return {gang: reservation.hold for gang, reservation in self.reservations.items()}
