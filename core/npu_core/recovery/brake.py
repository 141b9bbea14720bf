"""Pause restarts when much of the cluster fails at once.

That is more often a partition or a broken reporter than broken hardware, and there would be
nowhere to restart to.
"""

import heapq
import math
from collections.abc import Iterable

from npu_core.recovery.judging import outages
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.situation import NodeView


def is_down(view: NodeView, now: float, policy: RecoveryPolicy) -> bool:
    """Whether the whole node shows a symptom. The brake is then on before the first restart."""
    health = view.health
    if health.reported_down or not health.ready:
        return True
    # Leases lapse a few seconds apart in one outage; half the limit catches the stragglers.
    return any(
        time - policy.heartbeat_seconds / 2 <= now for time in outages(view, policy).values()
    )


def engaged_until(onsets: Iterable[float], nodes: int, policy: RecoveryPolicy) -> float:
    """`onsets` holds the time at which each node that is still failing began to."""
    times = sorted(onsets) if policy.brake_share else []
    spans = zip(times, times[_needed(nodes, policy) - 1 :], strict=False)
    at_once = (last for first, last in spans if last - first <= policy.brake_window)
    return max((last + policy.brake_seconds for last in at_once), default=0.0)


def burst_until(onsets: Iterable[float], nodes: int, policy: RecoveryPolicy) -> float:
    """Until when to wait for further failures, after several in quick succession.

    Reports of one outage arrive one by one. Without this wait, every job up to the brake's
    threshold would be stopped before it engaged.
    """
    latest = heapq.nlargest(policy.burst_nodes, onsets)
    may_engage = policy.brake_share and _needed(nodes, policy) <= nodes
    if not may_engage or len(latest) < policy.burst_nodes:
        return 0.0
    return latest[0] + policy.burst_gap if latest[0] - latest[-1] <= policy.burst_gap else 0.0


def _needed(nodes: int, policy: RecoveryPolicy) -> int:
    return max(policy.brake_min_nodes, math.ceil(nodes * policy.brake_share))
