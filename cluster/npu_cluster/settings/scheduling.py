"""Gathers the settings that the scheduling cycle follows."""

from npu_cluster.settings import Settings
from npu_core.recovery.policy import GIVE_UP_SECONDS
from npu_core.scheduling.policy import SchedulingPolicy


def scheduling_policy(settings: Settings) -> SchedulingPolicy:
    return SchedulingPolicy(
        placement=settings.policy(),
        preemption=settings.queue.preemption,
        reserve_after=settings.queue.hold_after_seconds,
        hold_seconds=settings.holds.seconds,
        pause=settings.queue.pause_seconds,
        order_seconds=settings.grace_over_time + GIVE_UP_SECONDS,
        longest_reservation=settings.queue.longest_hold_seconds,
        grace_seconds=settings.grace_over_time,
        order=settings.queue.order,
        reclaim=settings.queue.reclaim,
        min_run_seconds=settings.queue.min_run_seconds,
        turn_seconds=settings.queue.turn_seconds,
        half_life_seconds=settings.queue.half_life_seconds,
        recovery=settings.recovery_policy(settings.barrier.rollback_seconds),
        rebalance=settings.rebalance_policy(),
    )
