"""Keeps each queue under its ceilings, without letting small gangs starve a large one there."""

import math

from npu_core.scheduling.accounts import Accounts
from npu_core.scheduling.lanes import Lane, Ticket
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.reasons import AtCeiling
from npu_core.scheduling.shares import Ceiling


class Ceilings:
    def __init__(self, accounts: Accounts, policy: SchedulingPolicy, now: float) -> None:
        self._accounts, self._policy, self._now = accounts, policy, now
        self._saved: dict[tuple[str, str], Ceiling] = {}  # by resource and queue
        self.due = math.inf

    def blocking(self, lane: Lane) -> AtCeiling | None:
        if not self._accounts.tree.defined:
            return None
        queue, shares = self._accounts.queue_of(lane), self._accounts[lane.resource]
        if ceiling := shares.exceeded(queue, lane.chips):
            return AtCeiling(ceiling, lane.chips)
        for name in shares.tree.lineage[queue]:
            if ceiling := self._saved.get((lane.resource, name)):
                return AtCeiling(ceiling, lane.chips, behind=True)
            if shares.used[name] + lane.chips <= shares.guarantee[name]:
                break
        return None

    def save_up(self, ticket: Ticket, ceiling: Ceiling) -> None:
        """Once a gang has waited long under a ceiling, those behind it stop taking the room."""
        lane, start = ticket.lane, ticket.waiting.since + self._policy.hold_seconds
        if (key := (lane.resource, ceiling.queue)) in self._saved or lane.chips > ceiling.chips:
            return
        if self._now < start:
            self.due = min(self.due, start)
        elif self._now < (end := start + self._policy.longest_reservation):
            lasting = self._accounts.held_for_good(ceiling.queue, lane.resource)
            if lane.chips <= ceiling.chips - lasting:
                self._saved[key], self.due = ceiling, min(self.due, end)
