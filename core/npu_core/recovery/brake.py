"""Pause restarts when much of the cluster fails at once.

That is more often a partition or a broken reporter than broken hardware, and there would be
nowhere to restart to.
"""

import math
from collections.abc import Iterable

from npu_core.recovery.judging import outages, reported_down, unhealthy_chips
from npu_core.recovery.rules import Rules
from npu_core.recovery.situation import NodeView


def is_failing(view: NodeView, now: float, rules: Rules) -> bool:
    """A node counts from its first symptom, so the brake is on before the first restart."""
    health = view.health
    if reported_down(view) or unhealthy_chips(view) or not (health.ready and health.has_capacity):
        return True
    # Leases lapse a few seconds apart in one outage; half the limit catches the stragglers.
    return any(time - rules.heartbeat_seconds / 2 <= now for time in outages(view, rules).values())


def is_engaged(onsets: Iterable[float], nodes: int, now: float, rules: Rules) -> bool:
    """`onsets` holds the time at which each failing node began to fail."""
    if not rules.brake_share:
        return False
    needed = max(rules.brake_min_nodes, math.ceil(nodes * rules.brake_share))
    times = sorted(onsets)
    return any(
        last - first <= rules.brake_window and now < last + rules.brake_seconds
        for first, last in zip(times, times[needed - 1 :], strict=False)
    )
