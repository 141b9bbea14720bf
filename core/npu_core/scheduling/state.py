"""What the steps of one cycle share: its transaction, its accounts, and what it has decided."""

import math
from collections.abc import Mapping

from npu_core.nodes import Reservation
from npu_core.scheduling.allocations import Allocations
from npu_core.scheduling.classes import EquivalenceClass, WaitingGangs
from npu_core.scheduling.decisions import Move, Start
from npu_core.scheduling.eligibility import running_from
from npu_core.scheduling.free_chips import FreeChipIndex
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues.accounts import Accounts
from npu_core.scheduling.queues.ceilings import Ceilings, Route
from npu_core.scheduling.queues.homes import choose_homes, has_homes
from npu_core.scheduling.reservations.lending import standing_loans
from npu_core.scheduling.search_budget import SearchBudget
from npu_core.scheduling.suitability import Suitability, Suitable
from npu_core.snapshot import Running, Snapshot, Transaction, Waiting


class CycleState:
    def __init__(
        self, snapshot: Snapshot, memory: Memory, policy: SchedulingPolicy, now: float
    ) -> None:
        self.snapshot, self.memory, self.policy, self.now = snapshot, memory, policy, now
        waiting = snapshot.waiting
        if not isinstance(waiting, WaitingGangs):
            waiting = WaitingGangs(
                waiting, memory.turns, Suitability(snapshot.nodes, policy.placement)
            )
        self.waiting, self.transaction = waiting, Transaction(snapshot)
        self.index = FreeChipIndex(self.transaction, now)
        self.budget = SearchBudget(memory.skipped_until, now)
        self.allowed = snapshot.budgets.allowed  # what is left of the disruption budgets
        self.loans = standing_loans(memory.loans, snapshot, waiting.by_id)
        self.starts: list[Start] = []
        self.reservations: dict[str, Reservation] = {}  # those made or renewed by this cycle
        self.moves: list[Move] = []
        self.spares = dict(memory.spares)
        self.missing_spares: dict[str, int] = {}
        self.bookings: dict[str, Reservation] = {}
        self.at_risk: dict[str, str] = {}
        self.routes: dict[str, Route] = {}  # of the gangs that have found no room
        self.due, self.turn = math.inf, 0
        self._resume_reservations()
        self._resume_orders()
        self._open_accounts()

    def has_come(self, time: float) -> bool:
        """If the time has not come, another cycle is scheduled for it."""
        if time > self.now + 1e-3:
            self.due = min(self.due, time)
        return time <= self.now + 1e-3

    def running(self) -> Mapping[str, Running]:
        """With the gangs that this cycle has started so far."""
        started = {each.waiting.gang.id: running_from(each, self.now) for each in self.starts}
        return {**self.snapshot.running, **started} if started else self.snapshot.running

    def is_coming_back(self, waiting: Waiting) -> bool:
        """Whether the gang was admitted before, and asks for no more than it had."""
        kept = self.returning.get(waiting.gang.id)
        if not kept or (kept.purpose == "replacement" and waiting.gang.workload.endless):
            return False
        return waiting.chips <= kept.amount

    def suitable_for(self, waiting: Waiting) -> Suitable:
        return self.waiting.suitable_for(self.waiting.by_id[waiting.gang.id].alike)

    def borrowers(self, lender: str) -> set[str]:
        return {borrower for borrower, to in self.loans.items() if to == lender}

    def _resume_reservations(self) -> None:
        """Sort the last cycle's into those that stand, and those whose gangs must now pause."""
        memory, now, waiting = self.memory, self.now, self.waiting.by_id
        wanted = {gang: each for gang, each in memory.reservations.items() if gang in waiting}
        self.earlier = {gang: each for gang, each in wanted.items() if each.until > now}
        ended = dict.fromkeys(wanted.keys() - self.earlier.keys(), now + self.policy.pause_seconds)
        paused = {**memory.paused, **ended}.items()
        self.paused = {gang: end for gang, end in paused if end > now and gang in waiting}
        self.preempting = {g for g, each in self.earlier.items() if each.purpose == "preemption"}
        # Gathered chips are kept only from gangs behind their holder, so they are reserved anew
        # in its turn. Chips that evictions are freeing are kept from the start.
        for gang, reservation in memory.reservations.items():
            self.transaction.release(reservation)
            if gang in self.preempting:
                self.transaction.reserve(reservation)
        for reservation in self.spares.values():
            self.transaction.release(reservation)
            self.transaction.reserve(reservation)
        for reservation in memory.bookings.values():  # each is reviewed, and then made anew
            self.transaction.release(reservation)

    def _resume_orders(self) -> None:
        """Keep the orders that are still to be carried out, and mark what they free as leaving."""
        orders = [
            order
            for order in self.memory.orders
            if order.until > self.now
            if not order.beneficiary or order.beneficiary in self.preempting
        ]
        present = self.transaction.evict({uid for order in orders for uid in order.pods})
        self.returning = dict(self.snapshot.returning)
        self.orders = []
        for order in orders:
            queued = self.waiting.by_id.get(order.gang)
            resizing = order.size and queued and queued.waiting.gang.replicas != order.size
            revoked = self.returning.pop(order.gang, None) if order.beneficiary else None
            if revoked:
                self.transaction.revoke(revoked)
            if revoked or resizing or not present.isdisjoint(order.pods):
                self.orders.append(order)

    def _open_accounts(self) -> None:
        snapshot, tree = self.snapshot, self.snapshot.queues
        self.recent = self.memory.recent.advanced(self.now, {}, self.policy.half_life_seconds)
        allocations = Allocations()
        if tree.defined:
            allocations = snapshot.allocations.brought_up_to(self.transaction.nodes, tree.extras)
        evicting = map(self.earlier.__getitem__, self.preempting)
        reservations = (*self.returning.values(), *evicting, *self.spares.values())
        self.accounts = accounts = Accounts(
            allocations, tree, snapshot.charged, reservations, self.recent, self._user_of
        )
        self.ceilings = Ceilings(accounts, suitable=self.suitable_for)
        classes = sorted(self.waiting.classes.values(), key=_age) if tree.defined else []
        hopeful = (alike for alike in classes if not alike.sample.cannot_start)
        if has_homes(accounts):
            asking = [(alike.sample, self.waiting.suitable_for(alike)) for alike in hopeful]
            accounts.homes = choose_homes(accounts, self.memory.homes, asking)
        by_pool = bool(accounts.limited_pools)
        for alike in classes:
            suitable = self.waiting.suitable_for(alike) if by_pool else frozenset()
            accounts.want(alike.sample, len(alike.gangs), suitable)
        for gang, kept in self.spares.items():
            accounts.want_spares(kept, self.memory.missing_spares.get(gang, 0))

    def _user_of(self, gang_id: str) -> str | None:
        running, queued = self.snapshot.running.get(gang_id), self.waiting.by_id.get(gang_id)
        gang = queued.waiting.gang if queued else running.gang if running else None
        return gang.user if gang else None


def _age(alike: EquivalenceClass) -> tuple[float, str]:
    return alike.gangs[0][:2]
