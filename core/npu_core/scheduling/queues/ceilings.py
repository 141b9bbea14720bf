"""Keeps each queue under its ceilings, without letting small gangs starve a large one there.

Until a gang has a plan, it counts whole against each pool that it could use. A pool without room
for all of it is full, and its nodes are closed to it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from npu_core.options import Options
from npu_core.plans import Plan
from npu_core.scheduling.queues.accounts import Accounts
from npu_core.scheduling.queues.shares import Ceiling, Chips
from npu_core.scheduling.reasons import AtCeiling, Releasing
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.snapshot import Lifetime, Running, Waiting
from npu_core.workloads import Gang

Saved = Mapping[tuple[str, str], Ceiling]  # by key and queue
Block = AtCeiling | Releasing
Freed = Callable[[str], Chips]  # takes a key, and gives what each queue's victims have under it


class Route(NamedTuple):
    """Where room may be made or gathered for a gang."""

    options: Options
    lifted: Sequence[str] = ()  # full pools that are left open, since no other suits it


class Ceilings:
    def __init__(
        self,
        accounts: Accounts,
        saved: Saved | None = None,
        suitable: Callable[[Waiting], frozenset[str]] = lambda _: frozenset(),
    ) -> None:
        """The room under a `saved` ceiling is kept for a gang that has long been waiting for it.

        Without the nodes that are `suitable` for a gang, full pools only make it find no room.
        """
        self.accounts, self.saved, self._suitable = accounts, dict(saved or {}), suitable

    def blocking(self, waiting: Waiting, plan: Plan | None = None) -> Block | None:
        """What keeps the gang from starting with that plan, or with any."""
        if not self.accounts.tree.defined:
            return None
        reason = self._first_block(waiting, self.accounts.asked(waiting, plan), plan)
        if reason or plan or not (full := self.full_pools(waiting)):
            return reason
        return next(map(full.get, self._way_in(waiting, full)), None)

    def full_pools(self, waiting: Waiting) -> dict[str, Block]:
        found = {
            pool: self._first_block(waiting, self._in_pools(waiting, [pool]), None)
            for pool in self._pools_for(waiting.resource)
        }
        return {pool: reason for pool, reason in found.items() if reason}

    def route(self, waiting: Waiting) -> Route:
        """Judged as things will be once all leaving pods have gone."""
        accounts, options = self.accounts, waiting.request.options
        full: dict[str, Block] = {
            pool: AtCeiling(ceiling, waiting.chips)
            for pool in self._pools_for(waiting.resource)
            if (ceiling := self._settled(waiting, self._in_pools(waiting, [pool])))
        }
        lifted, queue = self._way_in(waiting, full) if full else (), accounts.queue_of(waiting)
        # If the queue has room only on its booked nodes, nothing is freed for it elsewhere.
        only_booked = any(
            accounts[key].exceeded(queue, accounts.extra(waiting, key), {})
            for key in (waiting.resource, *self._pools_for(waiting.resource))
            if accounts.booked.credit(queue, key)
        )
        closed = frozenset(full).difference(lifted)
        if closed or only_booked:
            options = replace(options, full_pools=closed, only_booked=only_booked)
        return Route(options, lifted)

    def fits_after(self, waiting: Waiting, route: Route, freed: Freed) -> bool:
        """Whether the gang is under its ceilings once the victims and all leaving pods are gone."""
        if not self.accounts.tree.defined:
            return True
        asked = self.accounts.asked(waiting) | self._in_pools(waiting, route.lifted)
        return not self._settled(waiting, asked, freed)

    def confined(self, gang: Gang, queue: str, chips: float) -> Options:
        """The options of a gang that is to restart with so many chips, on any nodes."""
        accounts, full = self.accounts, set()
        for pool in self._pools_for(max((pod.shape.resource for pod in gang.pods), default="")):
            for key in accounts.with_user({pool: chips}, gang.user):
                more = chips - accounts.held(gang.id, key, queue)
                if more > 0 and accounts[key].exceeded(queue, more, {}):
                    full.add(pool)
        return replace(gang.options, full_pools=frozenset(full)) if full else gang.options

    def saved_for_others(self, key: str, queue: str, chips: float) -> Ceiling | None:
        shares = self.accounts[key]
        for name in shares.tree.lineage[queue]:
            if ceiling := self.saved.get((key, name)):
                return ceiling
            if shares.used[name] + chips <= shares.guarantee[name]:
                break
        return None

    def save(self, blocked: AtCeiling, running: Iterable[Running]) -> None:
        """Keep the room under the ceiling from later gangs, unless services fill it for good."""
        accounts, ceiling = self.accounts, blocked.ceiling
        lasting = sum(
            accounts.amount_of(each, ceiling.key)
            for each in running
            if each.lifetime is Lifetime.ENDLESS
            if ceiling.queue in accounts.tree.lineage[accounts.queue_of_running(each)]
        )
        if blocked.chips <= ceiling.chips - lasting:
            self.saved[ceiling.key, ceiling.queue] = ceiling

    def _pools_for(self, resource: str) -> list[str]:
        counted = self.accounts.tree.defined and resource not in ("", DYNAMIC_VNPU)
        return self.accounts.limited_pools if counted else []

    def _in_pools(self, waiting: Waiting, pools: Iterable[str]) -> dict[str, float]:
        return self.accounts.with_user(dict.fromkeys(pools, waiting.chips), waiting.gang.user)

    def _way_in(self, waiting: Waiting, full: Mapping[str, Block]) -> list[str]:
        """The full pools of the suitable nodes that are most worth waiting for.

        It is empty if some suitable node is in no full pool.
        """

        def is_hopeless(pool: str) -> bool:
            reason = full[pool]
            return isinstance(reason, AtCeiling) and reason.chips > reason.ceiling.chips

        sorts = sorted(self.accounts.sorts_of(self._suitable(waiting)))
        ways = ([pool for pool in sort if pool in full] for sort in sorts)
        best = min(ways, key=lambda way: (any(map(is_hopeless, way)), len(way)), default=[])
        return sorted(best, key=is_hopeless, reverse=True)

    def _settled(
        self, waiting: Waiting, asked: Mapping[str, float], freed: Freed = lambda _: {}
    ) -> Ceiling | None:
        accounts, gang, queue = self.accounts, waiting.gang.id, self.accounts.queue_of(waiting)
        kept = accounts.reservation_for(gang)
        for key, amount in asked.items():
            extra = max(amount - accounts.paid_for(gang, key, queue)[0], 0)
            credit = accounts.booked.credit(queue, key)
            ceiling = accounts[key].exceeded(queue, extra - credit, freed(key))
            is_charged = extra <= credit and (credit or (kept and kept.is_allocation))
            if ceiling and not (ceiling.guarantees and is_charged):
                return ceiling
        return None

    def _first_block(
        self, waiting: Waiting, asked: Mapping[str, float], plan: Plan | None
    ) -> Block | None:
        blocks = (self._block(waiting, key, chips, plan) for key, chips in asked.items())
        return next(filter(None, blocks), None)

    def _block(self, waiting: Waiting, key: str, chips: float, plan: Plan | None) -> Block | None:
        accounts = self.accounts
        gang, queue = waiting.gang.id, accounts.queue_of(waiting)
        paid, leaving = accounts.paid_for(gang, key, queue)
        credit = accounts.booked.credit(queue, key, plan)
        ceiling = accounts[key].exceeded(queue, chips - paid + leaving - credit)
        if ceiling and ceiling.guarantees and 0 < chips <= credit:
            return None  # booked chips are no part of what is kept for others
        reservation = accounts.reservation_for(gang)
        if not (reservation and reservation.is_allocation and chips <= paid):
            if ceiling:
                return AtCeiling(ceiling, chips)
            saved = self.saved_for_others(key, queue, chips)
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
            for (counted, name), started in starts
            if counted == key
        )
        renewed = overtaken or reservation.purpose == "replacement"
        return AtCeiling(ceiling, chips) if renewed else None
