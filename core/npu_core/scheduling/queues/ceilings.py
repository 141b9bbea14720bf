"""Keeps each queue under its ceilings, without letting small gangs starve a large one there."""

from collections.abc import Iterable, Mapping

from npu_core.scheduling.queues.accounts import Accounts
from npu_core.scheduling.queues.shares import Ceiling
from npu_core.scheduling.reasons import AtCeiling, Releasing
from npu_core.snapshot import Lifetime, Running, Waiting

Saved = Mapping[tuple[str, str], Ceiling]  # by resource and queue


class Ceilings:
    def __init__(self, accounts: Accounts, saved: Saved | None = None) -> None:
        """The room under a `saved` ceiling is kept for a gang that has long been waiting for it."""
        self.accounts, self.saved = accounts, dict(saved or {})

    def blocking(self, waiting: Waiting) -> AtCeiling | Releasing | None:
        asked = self.accounts.asked(waiting).items() if self.accounts.tree.defined else ()
        return next(filter(None, (self._blocking(waiting, *each) for each in asked)), None)

    def _blocking(
        self, waiting: Waiting, resource: str, chips: float
    ) -> AtCeiling | Releasing | None:
        accounts = self.accounts
        gang, queue = waiting.gang.id, accounts.queue_of(waiting)
        paid, leaving = accounts.paid_for(gang, resource, queue)
        ceiling = accounts[resource].exceeded(queue, chips - paid + leaving)
        reservation = accounts.reservation_for(gang)
        if not (reservation and reservation.is_allocation and chips <= paid):
            if ceiling:
                return AtCeiling(ceiling, chips)
            saved = self.saved_for_others(resource, queue, chips)
            return AtCeiling(saved, chips, behind=True) if saved else None
        if not ceiling or ceiling.guarantees:
            return None
        if leaving:
            return Releasing()
        # The gang returns even if the ceiling has been lowered. But if another gang has started
        # under it since, that one may have been given the same room.
        starts = accounts.allocations.last_start.items()
        overtaken = any(
            started > reservation.since and ceiling.queue in accounts.tree.lineage.get(name, ())
            for (kind, name), started in starts
            if kind == resource
        )
        renewed = overtaken or reservation.purpose == "replacement"
        return AtCeiling(ceiling, chips) if renewed else None

    def saved_for_others(self, resource: str, queue: str, chips: float) -> Ceiling | None:
        shares = self.accounts[resource]
        for name in shares.tree.lineage[queue]:
            if ceiling := self.saved.get((resource, name)):
                return ceiling
            if shares.used[name] + chips <= shares.guarantee[name]:
                break
        return None

    def save(self, blocked: AtCeiling, running: Iterable[Running]) -> None:
        """Keep the room under the ceiling from later gangs, unless services fill it for good."""
        accounts, ceiling = self.accounts, blocked.ceiling
        lasting = sum(
            each.amount_of(ceiling.resource)
            for each in running
            if each.lifetime is Lifetime.ENDLESS
            if ceiling.queue in accounts.tree.lineage[accounts.queue_of_running(each)]
        )
        if blocked.chips <= ceiling.chips - lasting:
            self.saved[ceiling.resource, ceiling.queue] = ceiling
