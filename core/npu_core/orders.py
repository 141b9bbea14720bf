"""Eviction orders: stored decisions to stop a healthy gang, and the causes that they give."""

from dataclasses import dataclass

PREEMPTED = "Preempted"  # a gang of higher priority needs its chips
RECLAIMED = "Reclaimed"  # its queue borrowed the chips
YIELDED = "Yielded"  # it is preemptible, and has had its turn or borrowed reserved chips
OVERRAN = "Overran"  # it is past its time limit
IDLE = "Idle"  # it has left all its chips unused for its queue's `idleTimeout`
DRAINED = "Drained"
MOVED = "Moved"
RESTARTED = "Restarted"  # someone asked for it
REBALANCED = "Rebalanced"
CLEARED = "Cleared"  # it moves, so that a larger gang can have its node
GROWN = "Grown"
SHRUNK = "Shrunk"
UPDATED = "Updated"  # a rolling update has no room to go on without its chips

# The gang loses its allocation to another, and waits for its turn again.
EVICTIONS = (PREEMPTED, RECLAIMED, YIELDED, OVERRAN, IDLE)


@dataclass(frozen=True, slots=True)
class EvictionOrder:
    """The scheduling cycle writes the order, and the operator carries it out."""

    gang: str
    pods: tuple[str, ...]  # UIDs, so that the order never reaches their replacements
    cause: str  # as the gang's history will show it
    until: float  # an order that is still not carried out by then lapses
    beneficiary: str = ""  # the gang that gets its chips, reserved ones included
    notice: float = 0.0  # if set, its pods get no longer than this to stop
    size: int = 0  # the number of pods that an elastic gang is to go on with
