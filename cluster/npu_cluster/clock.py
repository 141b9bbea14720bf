"""The one clock of a process. Nothing else reads the machine's wall clock."""

import math
import time

# The clock gains or loses at most this share of a duration while it closes in on the API server's.
SLEW = 0.05
# The header `Date` is cut to the second, and takes a moment to arrive.
TOLERANCE_SECONDS = 1.5


class Clock:
    """Unix time as the API server has it, advanced by the monotonic clock.

    It is set once, at the server's first answer, and never steps again. So durations are safe from
    anyone's clock being set, and both daemons read a stored deadline alike.
    """

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()  # noqa: TID251
        self._compared: float | None = None

    def now(self) -> float:
        return time.monotonic() + self._offset

    def follow(self, server_time: float) -> None:
        """Take in the `Date` of an answer."""
        error, now = server_time + 0.5 - self.now(), time.monotonic()
        most = math.inf if self._compared is None else SLEW * min(now - self._compared, 60)
        if abs(error) > TOLERANCE_SECONDS:
            self._offset += max(-most, min(error, most))
        self._compared = now
