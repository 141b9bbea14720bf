"""What a pod would get on a node."""

from typing import NamedTuple


class Fit(NamedTuple):
    chips: int = 0
    template: str = ""
    kind: str = ""
    alone: bool = False  # no other NPU pod of the job may share the node
    filled: float = 1.0  # share of the node's NPUs taken, with this pod on it
    snug: float = 0.0  # from 0 to 1: how little these chips are worth to other jobs


def filled(chips: int, free: int) -> float:
    return 1 - (free & chips).bit_count() / chips.bit_count() if chips else 1.0
