"""The administrator's limits on recovery. Times are in seconds."""

from dataclasses import dataclass

# How long pods may outlive their forced deletion (a foreign finalizer) before we stop waiting.
GIVE_UP_SECONDS = 300.0


@dataclass(frozen=True, slots=True)
class RecoveryPolicy:
    grace_over_time: float = 900
    hold_seconds: float = 600
    not_ready_seconds: float = 60
    heartbeat_seconds: float = 120
    start_up_seconds: float = 1800
    unused_seconds: float = 900
    force_on_dead_nodes: bool = True
    rack_after_seconds: float = 3
    block_after_seconds: float = 6
    job_after_seconds: float = 12
    shrink_after_seconds: float = 10
    grow_after_seconds: float = 300
    release_after_seconds: float = 300
    rollback_after: float = 120
    prefer_previous_node: bool = True
    back_off_seconds: float = 5
    max_back_off_seconds: float = 300
    stable_seconds: float = 600
    brake_share: float = 0.5
    brake_min_nodes: int = 5
    brake_window: float = 60
    brake_seconds: float = 300
    burst_nodes: int = 3
    burst_gap: float = 2
    chip_faults: int = 3
    node_faults: int = 3
    node_crashes: int = 3
    strike_window: float = 3600
    cool_down: float = 600
    max_cool_down: float = 86400
    max_barred_share: float = 0.1
    checks_nodes: bool = False


def doubled(first: float, times: int, most: float) -> float:
    return min(first * (1 << min(times, 32)), most)
