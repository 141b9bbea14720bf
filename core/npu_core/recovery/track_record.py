"""A node's record: its recent faults and other marks, which count for less as they age."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

FAULT = "fault"  # of the node, its switch or a chip. Its time is that of the repair
SLOW_NODE = "slow node"
SLOW_NETWORK = "slow network"
AVOIDED = "avoided"  # someone has taken a job off it by hand
FAILED_CHECK = "failed check"

DAY = 86_400.0
# What a mark counts until it has each age. Steps keep a node's score the same for days on end.
POINTS = ((DAY, 8), (7 * DAY, 4), (30 * DAY, 2), (180 * DAY, 1))
MAX_FAULTS = 8
SAME_MARK_SECONDS = 60.0  # several reporters tell of one fault


@dataclass(frozen=True, slots=True)
class Mark:
    at: float
    cause: str = FAULT


def marked(marks: tuple[Mark, ...], cause: str, now: float) -> tuple[Mark, ...]:
    """Add a mark. Only faults add up, since tenants can bring the other marks about at will."""
    alike = [mark for mark in marks if mark.cause == cause]
    if alike and now - alike[-1].at < SAME_MARK_SECONDS:
        return marks
    dropped = alike[: 1 - MAX_FAULTS] if cause == FAULT else alike
    return (*(mark for mark in marks if mark not in dropped), Mark(now, cause))


def remembered(marks: Iterable[Mark], now: float) -> tuple[Mark, ...]:
    return tuple(mark for mark in marks if now < mark.at + POINTS[-1][0])


def score(times: Iterable[float], now: float) -> tuple[int, float]:
    """The points for marks of these times, and when that sum next falls."""
    total, falls = 0, math.inf
    for time in times:
        age, points = next((step for step in POINTS if now < time + step[0]), (math.inf, 0))
        total, falls = total + points, min(falls, time + age)
    return total, falls
