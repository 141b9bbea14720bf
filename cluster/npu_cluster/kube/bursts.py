"""Tells a burst of changes from a trickle.

A process that wakes for each change finds the CPU's caches cold, and pays several times what the
change costs in a batch. So a burst is worked through in batches, and a trickle at once.
"""

import math

MEMORY_SECONDS = 3.0
# So many at once, or a third as many each second, is more than a small job causes.
BURST = 60


class BurstMeter:
    def __init__(self) -> None:
        self._level = self._at = 0.0

    def note(self, changes: int, now: float) -> bool:
        """Whether, with these, a burst is under way."""
        self._level = self._level * math.exp((self._at - now) / MEMORY_SECONDS) + changes
        self._at = now
        return self._level > BURST
