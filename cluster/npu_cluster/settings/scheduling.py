"""Gathers the settings that the scheduling cycle follows."""

from npu_cluster.settings import Settings
from npu_core.recovery.policy import GIVE_UP_SECONDS
from npu_core.scheduling.policy import SchedulingPolicy


def scheduling_policy(settings: Settings) -> SchedulingPolicy:
    return SchedulingPolicy(
        placement=settings.policy(),
        hold_seconds=settings.holds.seconds,
        notice_seconds=settings.holds.spare_notice_seconds,
        order_seconds=settings.grace_over_time + GIVE_UP_SECONDS,
        grace_seconds=settings.grace_over_time,
        recovery=settings.recovery_policy(settings.barrier.rollback_seconds),
        rebalance=settings.rebalance_policy(),
        **dict(settings.queue),
    )
