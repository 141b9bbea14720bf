"""A cluster that does just what the cycle decides. Estimates and the simulator both drive one."""

from collections.abc import Collection
from dataclasses import replace

from npu_core.nodes import Reservation, occupy, vacate
from npu_core.scheduling.classes import WaitingGangs
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.decisions import Decisions, Start
from npu_core.scheduling.eligibility import Standing, running_from, running_of
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.suitability import Suitability
from npu_core.snapshot import Snapshot, Transaction, Waiting


class Playback:
    def __init__(self, snapshot: Snapshot, memory: Memory, policy: SchedulingPolicy) -> None:
        self.memory, self._policy = memory, policy
        transaction = Transaction(snapshot)
        for reservation in memory.all_kept():
            transaction.release(reservation)
        self.nodes = transaction.nodes
        suitability = Suitability(self.nodes, policy.placement)
        self.waiting = WaitingGangs(snapshot.waiting, memory.turns, suitability)
        self.running, self._returning = dict(snapshot.running), dict(snapshot.returning)
        self._spared = dict(snapshot.with_spares)
        self._homes: dict[str, set[str]] = {}  # gang id -> its nodes
        for node in self.nodes.values():
            for tenant in node.tenants:
                self._homes.setdefault(tenant.job, set()).add(node.name)
        # It changes with every step, so it is good only until the next.
        live = replace(snapshot, nodes=self.nodes, waiting=self.waiting, running=self.running)
        self.snapshot = replace(live, returning=self._returning, moves=(), with_spares=self._spared)

    def join(self, waiting: Waiting) -> None:
        gang = waiting.gang
        self.waiting.add(waiting, self.memory.turns.get(gang.id))
        if kept := self._returning.get(gang.id):
            standing, budgets = Standing(reservation=kept), self.snapshot.budgets
            away = running_of(replace(gang, pods=()), standing, budgets, ours=True)
            self.running |= {each.id: each for each in away}

    def decide(self, now: float) -> Decisions:
        """Run a cycle and start what it admits. Stopping pods is left to the caller."""
        if (tree := self.snapshot.queues).defined:
            allocations = self.snapshot.allocations.brought_up_to(self.nodes, tree.extras)
            self.snapshot = replace(self.snapshot, allocations=allocations)
        for gone in self._spared.keys() - self._homes.keys() - self._returning.keys():
            del self._spared[gone]
        decisions = cycle(self.snapshot, self.memory, self._policy, now, explain=False)
        self.memory = decisions.memory
        for start in decisions.starts:
            self._start(start, now)
        for move in decisions.moves:
            self.reserve(move.request.gang.id, move.reservation)
        for order in decisions.memory.orders:
            if order.beneficiary and order.gang in self._returning:
                self.reserve(order.gang, None)
                decisions = replace(decisions, due=now)
        return decisions

    def stop(self, gang: str) -> None:
        """Its pods begin to terminate."""
        del self.running[gang]
        for node in map(self.nodes.__getitem__, self._homes.get(gang, ())):
            tenants = (replace(t, terminating=True) if t.job == gang else t for t in node.tenants)
            self.nodes[node.name] = replace(node, tenants=tuple(tenants))

    def leave(self, gang: str, pods: Collection[str] | None = None) -> None:
        """These pods of the gang, or all, are gone."""
        self.running.pop(gang, None)
        for node in map(self.nodes.__getitem__, self._homes.get(gang, ())):
            leaving = [t for t in node.tenants if t.job == gang and (not pods or t.key in pods)]
            self.nodes[node.name] = vacate(node, leaving)
        if not pods:
            self._homes.pop(gang, None)

    def reserve(self, gang: str, reservation: Reservation | None) -> None:
        """Set, replace or end the reservation of a gang that is coming back."""
        old = self._returning.pop(gang, None)
        if reservation:
            self._returning[gang] = reservation
        elif gang in self.running and not self.running[gang].pods:
            del self.running[gang]
        names = {name for each in (old, reservation) if each for name in each.chips}
        for node in filter(None, map(self.nodes.get, names)):
            others = (each for each in node.reservations if each.holder != gang)
            mine = (reservation,) if reservation and node.name in reservation.chips else ()
            self.nodes[node.name] = replace(node, reservations=(*others, *mine))

    def _start(self, start: Start, now: float) -> None:
        gang, request = start.waiting.gang.id, start.request
        self.running[gang] = running_from(start, now)
        if gang in self.snapshot.idle:
            self.snapshot = replace(self.snapshot, idle=self.snapshot.idle - {gang})
        self.waiting.remove(gang)
        if request.options.spares:
            self._spared[gang] = start.waiting.gang
        if gang in self._returning:
            self.reserve(gang, None)
        for each in start.plan.placements:
            self.nodes[each.node] = occupy(self.nodes[each.node], [request.tenant(each)])
            self._homes.setdefault(gang, set()).add(each.node)
