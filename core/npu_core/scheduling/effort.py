"""Bounds the searching in one cycle, so that gangs which cannot start do not delay the others."""

from collections.abc import Mapping
from dataclasses import replace

from npu_core.placement.policy import Policy

# Enough for almost every gang. A few unequal ones need the planner's whole allowance.
QUICK_STEPS = 200
FRUITLESS_SEARCHES = 16
EVICTING_SEARCHES = 32
REST_SECONDS = 30.0


def quick(policy: Policy) -> Policy:
    return replace(policy, search_steps=min(policy.search_steps, QUICK_STEPS))


class Effort:
    """Work is counted, not timed, so that the same snapshot always gives the same decisions."""

    def __init__(self, resting: Mapping[str, float], now: float) -> None:
        self._resting = {gang: until for gang, until in resting.items() if until > now}
        self._until = now + REST_SECONDS
        self._fruitless: list[str] = []
        self._spent = self._succeeded = 0
        self.cut_short = False

    def is_resting(self, gang: str) -> bool:
        return gang in self._resting

    def allows(self, gang: str) -> bool:
        """Whether a costly search may be made for the gang now."""
        if gang in self._resting:
            return False
        self.cut_short |= self._spent >= FRUITLESS_SEARCHES or self._succeeded >= EVICTING_SEARCHES
        return not self.cut_short

    def succeeded(self) -> None:
        self._succeeded += 1

    def in_vain(self, gang: str, *, exhausted: bool = False) -> None:
        """`exhausted` is for a search that used every step, which is all that a cycle can bear."""
        self._fruitless.append(gang)
        self._spent += FRUITLESS_SEARCHES if exhausted else 1

    @property
    def resting(self) -> dict[str, float]:
        """Those who used up this cycle's effort leave the next cycle's to the others."""
        tired = self._fruitless if self._spent >= FRUITLESS_SEARCHES else ()
        return self._resting | dict.fromkeys(tired, self._until)
