"""Step 3 of the cycle: evict the least that really starts a gang, and keep the chips for it."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from heapq import nsmallest
from typing import Any

from npu_core.nodes import Reservation, settled
from npu_core.orders import IDLE, OVERRAN, RECLAIMED, YIELDED, EvictionOrder
from npu_core.placement.filters.member_classes import reserved_from
from npu_core.placement.planner import plan, stands_alone
from npu_core.plans import Plan
from npu_core.scheduling import reasons
from npu_core.scheduling.allocations import Holding
from npu_core.scheduling.classes import QueuedGang
from npu_core.scheduling.disruption import exceeded_budgets
from npu_core.scheduling.free_chips import is_local
from npu_core.scheduling.memory import Turn
from npu_core.scheduling.preemption import clearing
from npu_core.scheduling.preemption.policy import (
    BORROWED,
    FOR_A_RETURN,
    IN_THE_WAY,
    ON_A_SPARE,
    EvictionCause,
    VictimPolicy,
)
from npu_core.scheduling.preemption.search import (
    Preemption,
    VictimLimits,
    candidates,
    choose_victims,
    unit_of,
    weight_of,
)
from npu_core.scheduling.reasons import Reason
from npu_core.scheduling.requests import what_if
from npu_core.scheduling.reservations.lending import as_occupied
from npu_core.scheduling.search_budget import quick
from npu_core.scheduling.state import CycleState
from npu_core.snapshot import Running

CLEARING_TRIES = 4  # each leaves out a gang that had nowhere to go
LIKELY_NODES = 12  # searched first, with two more for each pod

Causes = Mapping[str, EvictionCause]  # the gangs that may be evicted


class Preemptor:
    def __init__(self, state: CycleState, explain: bool) -> None:
        self._state, self._explaining = state, explain
        self._index, self._accounts = state.index, state.accounts
        self._running, self._policy = state.snapshot.running, VictimPolicy(state)
        self._evicted: set[str] = set()  # by this cycle
        # Questions that found no victims, each with the disruption budgets that were in the way.
        self._failed: dict[object, tuple[str, ...]] = {}
        self._plans: dict[str, Plan] = {}
        self.turns = state.memory.turns
        for gang, turn in state.memory.turns.items():
            if turn.idle and gang in self._running and self._running[gang].started > turn.ended:
                self._end_turn(gang, replace(turn, idle=False))

    def make_room(self, queued: QueuedGang, blocked: reasons.Blocked) -> Reason:
        state, waiting = self._state, queued.waiting
        under_way = state.earlier[queued.gang] if queued.gang in state.preempting else None
        if not waiting.vetted or not (under_way or self._may_evict(queued, blocked)):
            return blocked
        enough = under_way if under_way and self._will_do(queued, under_way) else None
        if not isinstance(found := enough or self._evict_for(queued, under_way), Reservation):
            return replace(blocked, budgets=found) if found else blocked
        queue = self._accounts.queue_of(waiting)
        asked = self._accounts.tree.limited({waiting.resource: waiting.chips, **waiting.host})
        host = {
            key: amount + self._accounts.allocations.of(queued.gang, Holding(key, queue, False))
            for key, amount in asked.items()
        }
        amount = host.pop(waiting.resource)
        found = replace(found, queue=queue, resource=waiting.resource, amount=amount, host=host)
        state.reservations[queued.gang] = found
        state.transaction.reserve(found)
        self._accounts.reserve(found)
        victims = sum(order.beneficiary == queued.gang for order in state.orders)
        return reasons.Evicting(victims, self._plans.get(queued.gang))

    def _may_evict(self, queued: QueuedGang, blocked: reasons.Blocked) -> bool:
        if isinstance(blocked, reasons.AtCeiling):
            hopeless = blocked.behind or blocked.chips > blocked.ceiling.chips
        else:
            hopeless = blocked.refusal.permanent
        return queued.waiting.may_preempt and not (hopeless or queued.gang in self._state.paused)

    def _will_do(self, queued: QueuedGang, reservation: Reservation) -> bool:
        """Whether the chips that are being freed for the gang will still start it."""
        if not reservation.chips.keys() <= self._index.nodes.keys() or not self._fits(queued):
            return False
        nodes = {name: settled(self._index.nodes[name]) for name in reservation.chips}
        request = what_if(self._index.request(queued))
        for name, chips in reservation.chips.items():
            if chips & (~nodes[name].free | reserved_from(request, nodes[name])):
                return False
        return isinstance(plan(request, nodes, quick(self._state.policy.placement)), Plan)

    def _evict_for(
        self, queued: QueuedGang, under_way: Reservation | None
    ) -> Reservation | tuple[str, ...]:
        """The chips that will come free for the gang, or else the budgets that are in the way."""
        state, gang, waiting = self._state, queued.gang, queued.waiting
        special = gang in state.earlier or gang in state.returning or state.borrowers(gang)
        queue, priority = self._accounts.queue_of(waiting), waiting.request.priority
        user = waiting.gang.user if self._accounts.tree.caps_users else ""
        key = gang if special else (waiting.signature, priority, queue, queued.alike.served, user)
        if key in self._failed:
            return self._failed[key]
        if not state.budget.request_search(gang):
            return under_way or ()
        causes = self._policy.candidates(queued)
        if gang in causes or self._evicted:
            causes = {v: c for v, c in causes.items() if v != gang and v not in self._evicted}
        if cleared := self._clear(queued, causes):
            found = cleared
        elif not (causes or under_way):
            return self._failed.setdefault(key, ())
        elif (names := self._index.if_stopped(queued, causes)) is None:
            if any(each.name == RECLAIMED for each in causes.values()):
                state.budget.note_failure(gang)  # this count is made anew for every queue
            return self._failed.setdefault(key, ())
        elif chosen := self._search(queued, names, causes, state.allowed):
            found = chosen
        else:
            state.budget.note_failure(gang)
            budgets = self._blocking_budgets(queued, names, causes) if self._explaining else ()
            return self._failed.setdefault(key, budgets)
        state.budget.note_success()
        self._plans[gang] = found.plan
        for victim in found.victims:
            self._order(self._running[victim], causes[victim], gang)
        state.transaction.evict({uid for v in found.victims for uid in self._running[v].pods})
        if under_way and not found.victims:
            return replace(under_way, chips=found.plan.chips)
        until = state.now + state.policy.order_seconds + state.policy.hold_seconds
        reservation = Reservation(gang, "preemption", until, found.plan.chips, since=state.now)
        # Priorities rank gangs only within a queue, so with several it yields to nobody.
        return (
            reservation if self._accounts.tree.defined else replace(reservation, priority=priority)
        )

    def _clear(self, queued: QueuedGang, causes: Causes) -> Preemption | None:
        """Move gangs out of the way, where that spares dearer victims. The rest are to go."""
        state, movable = self._state, self._policy.movable(queued.waiting)
        free = sum(node.free.bit_count() for node in self._index.nodes.values()) if movable else 0
        movable = {
            gang: cause
            for gang, cause in movable.items()
            if self._running[gang].chips <= free and gang != queued.gang
            if gang not in self._evicted and cause <= causes.get(gang, cause)
        }
        for _ in range(CLEARING_TRIES):
            either = {**causes, **movable}
            if not movable or (names := self._index.if_stopped(queued, either)) is None:
                break
            if not (found := self._search(queued, names, either, state.allowed)):
                state.budget.note_failure(queued.gang)
                break
            moving = [self._running[gang] for gang in found.victims if gang in movable]
            moves = clearing.moves_to_clear(state, queued.waiting.gang, found.plan, moving)
            if isinstance(moves, list):
                clearing.make(state, moves)
                self._evicted.update(each.id for each in moving)
                return replace(found, victims=tuple(v for v in found.victims if v not in movable))
            del movable[moves.id]
            state.budget.note_failure(queued.gang)
        return None

    def _search(
        self, queued: QueuedGang, roomy: list[str], causes: Causes, allowed: Mapping[str, int]
    ) -> Preemption | None:
        """Try the likeliest of the `roomy` nodes first, unless other nodes bear on the answer."""
        pods, request = queued.alike.pods, queued.waiting.request
        # Under a ceiling, a victim can help from anywhere.
        if not (is_local(queued) and self._fits(queued)):
            return self._search_among(queued, None, causes, allowed)
        if len(roomy) > (enough := LIKELY_NODES + 2 * pods):
            likely = nsmallest(enough, roomy, key=partial(self._price, queued, causes))
            if found := self._search_among(queued, likely, causes, allowed):
                return found
        return self._search_among(queued, roomy if stands_alone(request) else None, causes, allowed)

    def _price(self, queued: QueuedGang, causes: Causes, name: str) -> tuple[Any, ...]:
        """Roughly what room for one pod costs there: the highest rank, the chips and the age."""
        node, offers = as_occupied(self._index.nodes[name], queued.gang), []
        missing = queued.alike.smallest - (node.free | node.draining).bit_count()
        for tenant in node.tenants:
            if tenant.terminating:
                missing -= tenant.chips.bit_count()
            elif tenant.chips and (unit := unit_of(tenant, causes)):
                victim, cause = self._running[unit], causes[unit]
                least = queued.waiting.chips if cause.name == RECLAIMED else 0
                chips = weight_of(victim, victim.chips, least)
                cost = chips / min(queued.alike.pods, len(victim.pods) or 1)
                age = victim.ready, -victim.created
                offers.append((cause.rank, cost, age, tenant.chips.bit_count()))
        price: tuple[Any, ...] = (), 0.0
        for rank, cost, age, chips in sorted(offers):
            if missing > 0:
                price, missing = (rank, price[1] + cost, age), missing - chips
        return price

    def _search_among(
        self,
        queued: QueuedGang,
        names: list[str] | None,
        causes: Causes,
        allowed: Mapping[str, int],
    ) -> Preemption | None:
        """With no victims if what is already leaving makes room enough."""
        waiting, request = queued.waiting, what_if(self._index.request(queued))
        policy = quick(self._state.policy.placement)
        if names is not None:  # without their nodes, placed members would fix no domain
            names = [*names, *(p.node for p in request.placed if p.node in self._index.nodes)]
        view = self._index.view(queued, names, borrowing=False)
        nodes = {name: settled(as_occupied(node, queued.gang)) for name, node in view.items()}
        if self._fits(queued) and isinstance(answer := plan(request, nodes, policy), Plan):
            return Preemption((), answer)
        running = candidates(request, nodes, self._running)
        running = {victim: each for victim, each in running.items() if victim in causes}
        reclaimed = {victim for victim in running if causes[victim].name == RECLAIMED}
        limits = VictimLimits(
            ranks={victim: causes[victim].rank for victim in running},
            rationed=reclaimed,
            permits=lambda some: self._policy.may_reclaim(waiting, reclaimed.intersection(some)),
            suffices=lambda some: self._fits(queued, [v for v in some if causes[v] != IN_THE_WAY]),
            least_npus=int(waiting.chips) if reclaimed else 0,
        )
        return choose_victims(request, nodes, running, allowed, policy, limits)

    def _blocking_budgets(
        self, queued: QueuedGang, roomy: list[str], causes: Causes
    ) -> tuple[str, ...]:
        if not (names := {name for victim in causes for name in self._running[victim].budgets}):
            return ()
        found = self._search(queued, roomy, causes, dict.fromkeys(names, 2**62))
        cost: Counter[str] = Counter()
        for victim in found.victims if found else ():
            cost.update(self._running[victim].budgets)
        return exceeded_budgets(cost, self._state.allowed)

    def _fits(self, queued: QueuedGang, victims: Collection[str] = ()) -> bool:
        """Whether the gang is under its queue's ceilings once the victims have gone."""
        state, freed = self._state, partial(self._policy.chips_by_queue, victims=victims)
        return state.ceilings.fits_after(queued.waiting, state.routes[queued.gang], freed)

    def _order(self, victim: Running, cause: EvictionCause, beneficiary: str) -> None:
        state, gang = self._state, victim.gang
        assert gang
        until = state.now + state.policy.order_seconds
        notice = state.policy.notice_seconds if cause == ON_A_SPARE else 0.0
        state.orders.append(
            EvictionOrder(gang.id, victim.pods, cause.name, until, beneficiary, notice)
        )
        state.allowed = state.allowed - Counter(victim.budgets)
        self._evicted.add(victim.id)
        accounts, queue = self._accounts, self._accounts.queue_of_running(victim)
        reservation = state.returning.pop(victim.id, None)
        counted = (victim.resource, *accounts.limited_pools, *accounts.tree.host_limits)
        for key in accounts.with_user(dict.fromkeys(counted, 0), gang.user):
            unfilled, _ = accounts.paid_for(victim.id, key, queue)
            leaving = max(accounts.amount_of(victim, key) - (unfilled if reservation else 0), 0)
            accounts.charge(key, queue, -leaving, leaving)
        if reservation:
            state.transaction.revoke(reservation)
            self._accounts.release(victim.id)
        borrowed = cause in (ON_A_SPARE, BORROWED, FOR_A_RETURN)
        if cause.name in (YIELDED, OVERRAN, IDLE) and not borrowed:
            turn = Turn(self._policy.served(victim), state.now, idle=cause.name == IDLE)
            self._end_turn(victim.id, turn)

    def _end_turn(self, gang: str, turn: Turn) -> None:
        """Also forget the gangs that are gone, once each has had time to get new pods."""
        state = self._state
        if self.turns is state.memory.turns:
            recently = state.now - state.policy.order_seconds - state.policy.hold_seconds
            known = {*self._running, *state.waiting.by_id}
            self.turns = {g: t for g, t in self.turns.items() if g in known or t.ended > recently}
        self.turns = {**self.turns, gang: turn}
