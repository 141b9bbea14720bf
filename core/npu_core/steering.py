"""What administrators have ordered by command: bookings, jobs that go first, and a pause."""

from collections.abc import Iterable
from dataclasses import dataclass

from npu_core.workloads import Pod


@dataclass(frozen=True, slots=True)
class Booking:
    """Asks for `count` whole nodes for a queue, from `start` to `end`."""

    name: str
    queue: str
    start: float
    end: float
    count: int
    nodes: tuple[str, ...] = ()  # those that it began with. The cycle replaces any that break
    pool: str = ""  # the hardware kind or pool that its nodes are from
    super_pod: int = -1  # if it is for a whole one
    by: str = ""
    made: float = 0.0

    def overlaps(self, other: "Booking") -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True, slots=True)
class Top:
    """Each gang of the workload goes first in line for as long as one of these pods of it waits."""

    workload: str
    pods: tuple[str, ...]  # UIDs, so that it never holds for a later job of the same name
    at: float
    by: str = ""

    def holds_for(self, pods: Iterable[Pod]) -> bool:
        return any(pod.waiting and pod.uid in self.pods for pod in pods)


@dataclass(frozen=True, slots=True)
class Pause:
    at: float
    by: str = ""
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Action:
    """One line of the record."""

    at: float
    by: str
    text: str


@dataclass(frozen=True, slots=True)
class Steering:
    bookings: tuple[Booking, ...] = ()  # oldest first
    tops: tuple[Top, ...] = ()
    pause: Pause | None = None
    record: tuple[Action, ...] = ()  # the latest commands, oldest first
