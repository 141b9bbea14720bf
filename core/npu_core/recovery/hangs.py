"""Whether a training gang has hung.

One quiet chip proves nothing: most ranks wait while one saves a checkpoint. So a sign of a hang
must show on every chip of the gang, and any chip without fresh data clears it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from npu_core.health import Health
from npu_core.load import Reading
from npu_core.masks import ids_of
from npu_core.options import HANG_TIMEOUT
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.workloads import Gang, Pod

WORKING_PERCENT = 5.0  # of AI Core, as in the device plugin's own test
WORK_SECONDS = 60.0  # a gang that has worked for this long is past its start-up
MEMORY_POINTS = 0.1  # a larger change in the percentage of memory in use is activity
BLIND_SECONDS = 30.0  # between two looks; anything may have happened in a longer time

Attempt = frozenset[tuple[str, int]]  # each pod's UID, and the restarts of its containers


class Sign(StrEnum):
    """In the words that Events show."""

    REPORTED = "The device plugin reports a hang on all its chips"
    UNUSED = "Prometheus shows all its chips unused"


@dataclass(frozen=True, slots=True)
class Activity:
    """What a gang's chips are doing now."""

    working: bool = False
    reported: bool = False
    unused: bool = False
    memory: tuple[float | None, ...] = ()


@dataclass(frozen=True, slots=True)
class Progress:
    """What one operator has seen of one attempt. Nothing is stored, so a new leader starts anew."""

    attempt: Attempt
    began: float
    seen: float
    worked: float = 0.0  # seconds
    memory: tuple[float | None, ...] = ()  # when it last changed
    quiet_since: float | None = None
    hung: Sign | None = None


def is_training(gang: Gang) -> bool:
    """Whether idle chips are abnormal for it. Servers and lone bare pods may wait for users."""
    options = gang.options
    serves = gang.workload.endless or options.mindie or options.service or options.external
    independent = options.pod_only and len(gang.bound) > 1  # its pods never restart together
    shares = options.soft_share or any(pod.template for pod in gang.pods)
    return bool(gang.owner or gang.npu_pods > 1) and not (serves or independent or shares)


def attempt_of(gang: Gang) -> Attempt:
    """Empty unless the whole gang runs. Ranks wait for one that is starting, or has finished."""
    pods = gang.bound
    running = len(pods) >= gang.size and all(pod.phase == "Running" for pod in pods)
    if not running or gang.finished or gang.suspended:
        return frozenset()
    return frozenset((pod.uid, pod.restarts) for pod in pods)


def activity_of(
    gang: Gang, health: Callable[[str], Health], readings: Mapping[str, Mapping[int, Reading]]
) -> Activity:
    pods = [pod for pod in gang.bound if pod.shape.resource]
    if not pods or not all(pod.chips and health(pod.node).ready for pod in pods):
        return Activity()
    absent = Reading()
    chips = [readings.get(p.node, {}).get(chip, absent) for p in pods for chip in ids_of(p.chips)]
    working = any((each.utilization or 0) >= WORKING_PERCENT for each in chips)
    return Activity(
        working,
        reported=not working and all(_is_reported(pod, health(pod.node)) for pod in pods),
        unused=all(each.utilization == 0 for each in chips),
        memory=tuple(each.memory for each in chips),
    )


def _is_reported(pod: Pod, health: Health) -> bool:
    """A plugin that is away cannot take its report back."""
    fresh = health.has_capacity and not health.problem
    return bool(fresh and health.devices and not pod.chips & ~health.devices.hung)


def observe(
    before: Progress | None,
    attempt: Attempt,
    activity: Activity,
    now: float,
    policy: RecoveryPolicy,
    reading_age: float,
) -> Progress:
    """Take in one look. A reading may be `reading_age` old, and so be of the chips' last user."""
    if not before or before.attempt != attempt:
        before = Progress(attempt, now, now)
    blind, age, worked = now - before.seen > BLIND_SECONDS, now - before.began, before.worked
    if activity.working and age > reading_age and not blind:
        worked += now - before.seen
    has_worked = worked >= WORK_SECONDS
    reported = activity.reported and (has_worked or age >= policy.start_up_seconds)
    changed = _differs(before.memory, activity.memory)
    memory = activity.memory if changed else before.memory
    after = Progress(attempt, before.began, now, worked, memory)
    if blind or not (reported or (activity.unused and has_worked and not changed)):
        return after
    since = now if before.quiet_since is None else before.quiet_since
    unused = Sign.UNUSED if now - since >= policy.unused_seconds else None
    return replace(after, quiet_since=since, hung=Sign.REPORTED if reported else unused)


def _differs(old: tuple[float | None, ...], new: tuple[float | None, ...]) -> bool:
    return len(old) != len(new) or any(
        abs((a or 0) - (b or 0)) > MEMORY_POINTS for a, b in zip(old, new, strict=True)
    )


def why_not_restarted(gang: Gang) -> str | None:
    options = gang.options
    if not is_training(gang):
        return "only training jobs with whole chips are watched for hangs"
    if options.platform_recovers:
        return "its PodGroup's annotation ProcessRecoverStrategy leaves that to a platform"
    needed = {
        HANG_TIMEOUT: options.hang_timeout,
        "fault-scheduling": options.fault_scheduling != "off",
        "fault-retry-times": options.retry_times,
    }
    lacking = [label for label, given in needed.items() if not given]
    return f"it lacks {' and '.join(lacking)}" if lacking else None


def restart_time(gang: Gang, progress: Progress) -> float | None:
    """When a hung gang has been quiet for its timeout. None if it is not to be restarted."""
    if not progress.hung or progress.quiet_since is None or why_not_restarted(gang):
        return None
    return progress.quiet_since + gang.options.hang_timeout
