"""Eviction orders: stored decisions to stop named pods."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class EvictionOrder:
    """Whoever decides writes the order, and the operator carries it out."""

    gang: str
    pods: tuple[str, ...]  # UIDs, so that the order never reaches their replacements
    cause: str  # as the gang's history will show it, such as `Preempted`
    until: float  # an order that is still not carried out by then lapses
    beneficiary: str = ""  # the gang that gets the chips, if it is another
