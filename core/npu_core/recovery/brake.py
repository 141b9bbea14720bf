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


def engaged_until(onsets: Iterable[float], nodes: int, rules: Rules) -> float:
    """`onsets` holds the time at which each node that is still failing began to."""
    needed = max(rules.brake_min_nodes, math.ceil(nodes * rules.brake_share))
    times = sorted(onsets) if rules.brake_share else []
    spans = zip(times, times[needed - 1 :], strict=False)
    at_once = (last for first, last in spans if last - first <= rules.brake_window)
    return max((last + rules.brake_seconds for last in at_once), default=0.0)
