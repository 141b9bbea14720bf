"""Pause restarts when much of the cluster fails at once.

That is more often a partition or a broken reporter than broken hardware, and there would be
nowhere to restart to.
"""

import heapq
import math
from collections.abc import Iterable

from npu_core.recovery.judging import outages, unhealthy_chips
from npu_core.recovery.rules import Rules
from npu_core.recovery.situation import NodeView


def is_failing(view: NodeView, now: float, rules: Rules) -> bool:
    """A node counts from its first symptom, so the brake is on before the first restart."""
    health = view.health
    if health.reported_down or unhealthy_chips(view) or not health.ready:
        return True
    # Leases lapse a few seconds apart in one outage; half the limit catches the stragglers.
    return any(time - rules.heartbeat_seconds / 2 <= now for time in outages(view, rules).values())


def engaged_until(onsets: Iterable[float], nodes: int, rules: Rules) -> float:
    """`onsets` holds the time at which each node that is still failing began to."""
    times = sorted(onsets) if rules.brake_share else []
    spans = zip(times, times[_needed(nodes, rules) - 1 :], strict=False)
    at_once = (last for first, last in spans if last - first <= rules.brake_window)
    return max((last + rules.brake_seconds for last in at_once), default=0.0)


def burst_until(onsets: Iterable[float], nodes: int, rules: Rules) -> float:
    """Until when to wait for further failures, after several in quick succession.

    Reports of one outage arrive one by one. Without this wait, every job up to the brake's
    threshold would be stopped before it engaged.
    """
    latest = heapq.nlargest(rules.burst_nodes, onsets)
    may_engage = rules.brake_share and _needed(nodes, rules) <= nodes
    if not may_engage or len(latest) < rules.burst_nodes:
        return 0.0
    return latest[0] + rules.burst_gap if latest[0] - latest[-1] <= rules.burst_gap else 0.0


def _needed(nodes: int, rules: Rules) -> int:
    return max(rules.brake_min_nodes, math.ceil(nodes * rules.brake_share))
