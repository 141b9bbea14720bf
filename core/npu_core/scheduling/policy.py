"""What an administrator decides about who goes next. Times are in seconds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from npu_core.nodes import Node
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy, RebalancePolicy
from npu_core.plans import Plan, Refusal, Request
from npu_core.recovery.policy import RecoveryPolicy

Planner = Callable[[Request, Mapping[str, Node], PlacementPolicy], Plan | Refusal]


@dataclass(frozen=True, slots=True)
class SchedulingPolicy:
    placement: PlacementPolicy = field(default_factory=PlacementPolicy)
    preemption: bool = True
    hold_after_seconds: float = 2.0  # how long a gang waits before chips are kept for it
    hold_seconds: float = 600.0  # how long they are kept with no sign that it will start
    longest_hold_seconds: float = 7 * 86400.0
    pause_seconds: float = 60.0  # between one reservation's end and the gang's next
    order_seconds: float = 1200.0  # how long a victim may take to stop
    grace_seconds: float = 900.0  # the longest grace period that it gets
    notice_seconds: float = 10.0  # the longest that a borrower of a spare gets
    order: Literal["age", "shortest"] = "age"
    reclaim: bool = False  # also for shares that come from weight alone
    min_run_seconds: float = 30.0  # before another queue may take a gang's chips back
    turn_seconds: float = 7200.0  # before a preemptible gang yields to one that has run less
    half_life_seconds: float = 86400.0  # of a queue's past use
    recovery: RecoveryPolicy = field(default_factory=RecoveryPolicy)  # moves restart gangs too
    rebalance: RebalancePolicy = field(default_factory=RebalancePolicy)
    planner: Planner = plan  # the simulator's baselines bring their own
