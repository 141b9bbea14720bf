"""What an administrator decides about who goes next. Times are in seconds."""

from dataclasses import dataclass, field

from npu_core.placement.policy import Policy


@dataclass(frozen=True, slots=True)
class SchedulingPolicy:
    placement: Policy = field(default_factory=Policy)
    preemption: bool = True
    reserve_after: float = 2.0  # how long a gang waits before chips are kept for it
    hold_seconds: float = 600.0  # how long they are kept with no sign that it will start
    longest_reservation: float = 7 * 86400.0
    pause: float = 60.0  # between one reservation's end and the gang's next
    order_seconds: float = 1200.0  # how long a victim may take to stop
