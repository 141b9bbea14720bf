"""Bounds the searching in one cycle, so that gangs which cannot start do not delay the others."""

from collections.abc import Mapping
from dataclasses import replace

from npu_core.placement.policy import PlacementPolicy

# Enough for almost every gang. A few unequal ones need the planner's whole allowance.
QUICK_STEPS = 200
FAILED_SEARCHES = 16
EVICTING_SEARCHES = 32
SKIP_SECONDS = 30.0


def quick(policy: PlacementPolicy) -> PlacementPolicy:
    return replace(policy, search_steps=min(policy.search_steps, QUICK_STEPS))


class SearchBudget:
    """Work is counted, not timed, so that the same snapshot always gives the same decisions."""

    def __init__(self, skipped_until: Mapping[str, float], now: float) -> None:
        self._skipped = {gang: until for gang, until in skipped_until.items() if until > now}
        self._until = now + SKIP_SECONDS
        self._failed: list[str] = []
        self._spent = self._succeeded = 0
        self.cut_short = False  # a search was put off to the next cycle

    def is_skipped(self, gang: str) -> bool:
        return gang in self._skipped

    def request_search(self, gang: str) -> bool:
        """Ask to make a costly search for the gang. False if it has to wait."""
        if gang in self._skipped:
            return False
        self.cut_short |= self._spent >= FAILED_SEARCHES or self._succeeded >= EVICTING_SEARCHES
        return not self.cut_short

    def note_success(self) -> None:
        self._succeeded += 1

    def note_failure(self, gang: str, *, exhausted: bool = False) -> None:
        """A search that was `exhausted` used every step, and spends the cycle's whole budget."""
        self._failed.append(gang)
        self._spent += FAILED_SEARCHES if exhausted else 1

    @property
    def skipped_until(self) -> dict[str, float]:
        """If the budget ran out, gangs whose searches failed are skipped for `SKIP_SECONDS`."""
        failed = self._failed if self._spent >= FAILED_SEARCHES else ()
        return self._skipped | dict.fromkeys(failed, self._until)
