"""Where a job's time went since its first start, and how often it should checkpoint."""

import math
from dataclasses import dataclass

SAVE_SECONDS = 60.0  # how long a checkpoint is taken to hold the job up


@dataclass(frozen=True, slots=True)
class TimeSpent:
    """In seconds."""

    running: float = 0.0
    stopping: float = 0.0
    waiting: float = 0.0  # for chips
    starting: float = 0.0
    undone: float = 0.0  # work since a checkpoint, which only a simulation knows of

    def __add__(self, other: "TimeSpent") -> "TimeSpent":
        return TimeSpent(
            self.running + other.running,
            self.stopping + other.stopping,
            self.waiting + other.waiting,
            self.starting + other.starting,
            self.undone + other.undone,
        )

    @property
    def total(self) -> float:
        return self.running + self.stopping + self.waiting + self.starting + self.undone

    @property
    def goodput(self) -> float:
        return self.running / self.total if self.total else 1.0


def checkpoint_seconds(chips: float, failures: float, chip_seconds: float) -> float | None:
    """The interval that loses least, by Young's rule. None if no failure has been seen.

    The rate is that of all jobs, since one job alone meets too few failures.
    """
    if not (chips and failures):
        return None
    return math.sqrt(2 * SAVE_SECONDS * chip_seconds / failures / chips)
