"""Plans the restart of a healthy gang elsewhere, orders it, and reserves its destination."""

from collections.abc import Iterable
from dataclasses import replace

from npu_core.nodes import Reservation
from npu_core.options import Options
from npu_core.orders import CLEARED, DRAINED, MOVED, RESTARTED, UPDATED, EvictionOrder
from npu_core.placement.hardware.pools import kinds_of
from npu_core.placement.planner import plan
from npu_core.plans import Plan
from npu_core.recovery.scope import never_widens, restarts_in_part, runs_around, widenings
from npu_core.scheduling import elastic, rebalance
from npu_core.scheduling.decisions import Move
from npu_core.scheduling.disruption import CannotStop, exceeded_budgets
from npu_core.scheduling.requests import placement_of, restart_request
from npu_core.scheduling.state import CycleState
from npu_core.shapes import host_amounts
from npu_core.snapshot import MoveRequest
from npu_core.workloads import Gang, Pod, chips_for, queue_named

_VACATING = (CLEARED, DRAINED, MOVED, RESTARTED)  # the gang is to stay off the nodes that it leaves


class Mover:
    def __init__(self, state: CycleState) -> None:
        self._state, self._transaction = state, state.transaction
        self._ordered = {order.gang for order in state.orders}

    def cannot_stop(self, request: MoveRequest) -> CannotStop | None:
        """An earlier step of this cycle may have started or evicted pods of the gang."""
        gang_id = request.gang.id
        starting = any(start.waiting.gang.id == gang_id for start in self._state.starts)
        busy = starting or gang_id in self._ordered
        return request.cannot_stop or (CannotStop.LEAVING if busy else None)

    def is_free_to_stop(self, request: MoveRequest) -> bool:
        return not (self.cannot_stop(request) or self._budgets_against(request.pods))

    def relocation(self, request: MoveRequest) -> Move:
        """The smallest restart that takes the pods off their nodes. A drain needs no room."""
        choices = self._choices(request)
        move = Move(request, choices[-1], refused=self.cannot_stop(request))
        if move.refused:
            return move
        # A budget that allows not even the smallest restart saves all the planning.
        for pods in () if self._budgets_against(choices[0]) else choices:
            if destination := self._plan(request, pods):
                move = Move(request, pods, destination)
                break
        if budgets := self._budgets_against(move.pods):
            return replace(move, refused=CannotStop.BUDGET, budgets=budgets)
        stuck = request.cause != DRAINED and not move.destination
        return replace(move, refused=CannotStop.NO_ROOM) if stuck else move

    def resize(self, request: MoveRequest, named: str) -> None:
        """Give an elastic gang the largest of its sizes that fits, and that its queue admits."""
        state, gang = self._state, request.gang
        sizes = elastic.admitted_sizes(request, named, state.ceilings)
        queue = state.accounts.tree.charged(named, gang.namespace)

        def options_at(size: int) -> Options:
            chips = size * chips_for(gang.seats[0].shape, gang.options)
            return self._on_its_hardware(gang, state.ceilings.confined(gang, queue, chips))

        with self._transaction.what_if():
            self._transaction.remove(request.pods)
            nodes, policy = self._transaction.nodes, state.policy.placement
            fit = elastic.largest_fit(gang, nodes, policy, sizes, options_at)
        if fit:
            self.decide(Move(request, request.pods, fit), named, size=len(fit.placements))

    def rebalance(self, requests: list[MoveRequest]) -> None:
        """Make the best moves that are allowed, each on nodes that nothing else is changing."""
        state, policy = self._state, self._state.policy
        made = (move.reservation for move in state.moves if move.reservation)
        kept = [*state.returning.values(), *made, *state.reservations.values()]
        busy = {n for each in kept if each.purpose != "waiting" for n in (*each.chips, *each.avoid)}
        moving = sum(each.purpose == "move" for each in kept)
        for _ in range(policy.rebalance.max_concurrent_moves - moving if requests else 0):
            allowed = (
                replace(each, gang=replace(each.gang, options=self._confined(each.gang)))
                for each in requests
                if self.is_free_to_stop(each)
            )
            if not (move := rebalance.best_move(allowed, self._transaction, policy, busy)):
                return
            self.decide(move)
            busy.update(move.sources, move.targets)

    def decide(self, move: Move, named: str = "", size: int = 0) -> None:
        """Unless the move is refused, order it and reserve its chips."""
        state, gang, cause = self._state, move.request.gang, move.request.cause
        if not move.refused:
            until = state.now + state.policy.order_seconds
            uids = tuple(sorted(pod.uid for pod in move.pods))
            order = EvictionOrder(gang.id, uids, cause, until, size=size)
            state.orders.append(order)
            self._ordered.add(gang.id)
            state.allowed = state.allowed - state.snapshot.budgets.cost(move.pods)
            # What an update frees is kept for its workload, like any pod that it replaces.
            reservation = None if cause == UPDATED else self._reserve(move, order, named)
            move = replace(move, order=order, reservation=reservation)
        state.moves.append(move)

    def _reserve(self, move: Move, order: EvictionOrder, named: str) -> Reservation:
        """Without a destination the gang keeps the chips that it has, as it does after a fault."""
        state, gang = self._state, move.request.gang
        staying = (pod for pod in move.pods if pod.node not in move.sources)
        plan = move.destination or Plan(tuple(placement_of(gang, pod) for pod in move.pods))
        ranked = plan.placements if move.destination else [placement_of(gang, p) for p in staying]
        shapes = [each.member.shape for each in plan.placements]
        shapes += (pod.shape for pod in gang.bound if pod.uid not in order.pods)
        shared = gang.options.soft_share or any(each.template for each in plan.placements)
        groups: dict[str, tuple[str, ...]] = {}
        for each in ranked:
            if group := each.member.shape.group:
                groups[each.node] = (*groups.get(each.node, ()), group.name)
        reservation = Reservation(
            gang.id,
            "move" if move.destination else "recovery",
            order.until + state.policy.hold_seconds,
            {} if shared and not move.destination else plan.chips,
            layout={each.member.rank: each.node for each in ranked if each.chips},
            avoid=tuple(move.sources) if move.request.cause in _VACATING else (),
            groups=groups,
            since=state.now,
            queue=named or queue_named(gang, gang.bound),
            resource=max(shape.resource for shape in shapes),
            amount=sum(chips_for(shape, gang.options) for shape in shapes),
            host=host_amounts(shapes),
        )
        state.accounts.reserve(reservation)
        if move.destination:
            # The chips that it leaves stay taken, so that no gang is sent there too early.
            self._transaction.assume(restart_request(gang, ()), move.destination)
        return reservation

    def _choices(self, request: MoveRequest) -> list[tuple[Pod, ...]]:
        """What could restart, smallest first: these pods, their racks, their blocks, the gang."""
        gang, pods = request.gang, request.pods
        spared = gang.spared - {request.asked_on, *(pod.uid for pod in pods)}
        everyone = tuple(pod for pod in gang.bound if pod.uid not in spared)
        if request.cause == RESTARTED:
            return [everyone]
        if gang.options.pod_only or gang.is_doubled:
            # Its pods are instances of a service, so a tight budget lets them go one by one.
            return [pods[:1] if self._budgets_against(pods) else pods]
        if never_widens(gang.options) or not restarts_in_part(gang, pods):
            return [everyone]
        ranks = [gang.ranks.get(pod.uid, -1) for pod in pods]
        steps = widenings(gang, self._state.policy.recovery)
        runs = (runs_around(gang, ranks, step.run) for step in steps)
        return [pods, *(tuple(run) for run in runs if run), everyone]

    def _confined(self, gang: Gang) -> Options:
        """Its options, with the pools closed in which its queue has no room for it."""
        chips = sum(chips_for(pod.shape, gang.options) for pod in gang.bound)
        options = self._state.ceilings.confined(gang, gang.options.queue, chips)
        return self._on_its_hardware(gang, options)

    def _on_its_hardware(self, gang: Gang, options: Options) -> Options:
        hosts = (pod.node for pod in gang.bound if pod.shape.resource)
        return replace(options, hardware=kinds_of(hosts, self._state.snapshot.nodes))

    def _budgets_against(self, pods: Iterable[Pod]) -> tuple[str, ...]:
        return exceeded_budgets(self._state.snapshot.budgets.cost(pods), self._state.allowed)

    def _plan(self, asked: MoveRequest, pods: tuple[Pod, ...]) -> Plan | None:
        """Plan a restart of `pods` in which only those that were asked to leave change node."""
        gang, uids = asked.gang, {pod.uid for pod in pods}
        moving, leaving = {pod.uid for pod in asked.pods}, {pod.node for pod in asked.pods}
        request, barred = restart_request(gang, pods), asked.closed | leaving
        # Two ranks that swapped nodes would have moved, and yet have freed nothing.
        beside = {pod.uid for pod in pods if pod.node in leaving} - moving
        request = replace(
            request,
            options=self._confined(gang),
            members=tuple(
                replace(member, refused=asked.closed if member.key in beside else barred)
                for member in request.members
            ),
            placed=tuple(placement_of(gang, pod) for pod in gang.bound if pod.uid not in uids),
            layout={gang.ranks.get(p.uid, -1): p.node for p in pods if p.uid not in moving},
        )
        with self._transaction.what_if():
            self._transaction.remove(pods)
            answer = plan(request, self._transaction.nodes, self._state.policy.placement)
        return answer if isinstance(answer, Plan) else None
