"""When a running gang is told that it is about to overrun, or that it leaves its chips unused."""

from dataclasses import dataclass

from npu_core.options import write_duration
from npu_core.recovery.hangs import Attempt
from npu_core.text import utc
from npu_core.workloads import Gang

LEAST_WARNING, LONGEST_WARNING = 60.0, 3600.0


def warning_before(seconds: float) -> float:
    """A tenth of a long time, and half of a short one."""
    return min(max(seconds / 10, min(seconds / 2, LEAST_WARNING)), LONGEST_WARNING)


def limit_warning(gang: Gang, now: float) -> str | None:
    """What to tell a gang whose time limit is near. It counts from the start of its last pod."""
    if not gang.time_limit or not (pods := gang.bound):
        return None
    ends = max(pod.started for pod in pods) + gang.time_limit
    if not ends - warning_before(gang.time_limit) <= now < ends:
        return None
    return (
        f"Its time limit of {write_duration(gang.time_limit)} ends at {utc(ends)}. After that it "
        "is stopped as soon as it delays another job."
    )


@dataclass(frozen=True, slots=True)
class Unused:
    """Every reading from `since` to `seen` has shown all the chips of these very pods unused."""

    attempt: Attempt
    since: float
    seen: float
    warned: float | None = None

    def after(self, now: float, timeout: float) -> "Unused":
        """With one more such reading."""
        due = now - self.since >= timeout
        return Unused(self.attempt, self.since, now, (self.warned or now) if due else None)

    def makes_way_from(self, timeout: float) -> float | None:
        return self.warned + warning_before(timeout) if self.warned else None

    def is_idle(self, timeout: float) -> bool:
        """Whether it has been warned, and has been seen unused for a while after that."""
        due = self.makes_way_from(timeout)
        return due is not None and self.seen >= due


def idle_warning(unused: Unused, timeout: float) -> str | None:
    if (due := unused.makes_way_from(timeout)) is None:
        return None
    return (
        f"All its NPUs have been unused since {utc(unused.since)}, and its queue's idleTimeout is "
        f"{write_duration(timeout)}. Unless it uses them, from {utc(due)} it is the first to be "
        "stopped when another job waits for them."
    )
