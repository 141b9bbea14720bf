"""A cluster that does just what the cycle decides. Estimates and the simulator both drive one."""

from collections.abc import Collection
from dataclasses import replace

from npu_core.nodes import Hold, occupy, vacate
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.decisions import Decisions, Start
from npu_core.scheduling.eligibility import running_from
from npu_core.scheduling.lanes import Lanes
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.pools import Pools
from npu_core.snapshot import Snapshot, Transaction, Waiting


class Playback:
    def __init__(self, snapshot: Snapshot, memory: Memory, policy: SchedulingPolicy) -> None:
        self.memory, self._policy = memory, policy
        transaction = Transaction(snapshot)
        for reservation in memory.reservations.values():
            transaction.release(reservation.hold)
        self.nodes = transaction.nodes
        self.line = Lanes(snapshot.waiting, memory.turns, Pools(self.nodes, policy.placement))
        self.running, self._holds = dict(snapshot.running), dict(snapshot.holds)
        self._charged = dict(snapshot.charged)
        self._homes: dict[str, set[str]] = {}  # gang id -> its nodes
        for node in self.nodes.values():
            for tenant in node.tenants:
                self._homes.setdefault(tenant.job, set()).add(node.name)
        # It changes with every step, so it is good only until the next.
        self.snapshot = replace(
            snapshot,
            nodes=self.nodes,
            waiting=self.line,
            running=self.running,
            holds=self._holds,
            charged=self._charged,
        )

    def join(self, waiting: Waiting) -> None:
        self.line.add(waiting, self.memory.turns.get(waiting.gang.id))

    def decide(self, now: float) -> Decisions:
        """Run a cycle and start what it admits. Its eviction orders are left to the caller."""
        decisions = cycle(self.snapshot, self.memory, self._policy, now, explain=False)
        self.memory = decisions.memory
        for start in decisions.starts:
            self._start(start, now)
        return decisions

    def stop(self, gang: str) -> None:
        """Its pods begin to terminate."""
        del self.running[gang]
        for node in map(self.nodes.__getitem__, self._homes[gang]):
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

    def hold(self, gang: str, hold: Hold | None) -> None:
        """Set, replace or end the operator's hold for the gang."""
        old = self._holds.pop(gang, None)
        if hold:
            self._holds[gang] = hold
        for name in {
            *(old.chips if old else ()),
            *(hold.chips if hold else ()),
        } & self.nodes.keys():
            node = self.nodes[name]
            others = (each for each in node.holds if each.job != gang)
            mine = (hold,) if hold and name in hold.chips else ()
            self.nodes[name] = replace(node, holds=(*others, *mine))

    def _start(self, start: Start, now: float) -> None:
        gang, request = start.waiting.gang, start.waiting.request
        self.running[gang.id] = running_from(self.line.tickets[gang.id], now)
        self.line.remove(gang.id)
        if gang.id in self._holds:
            self.hold(gang.id, None)
        for each in start.plan.placements:
            self.nodes[each.node] = occupy(self.nodes[each.node], [request.tenant(each)])
            self._homes.setdefault(gang.id, set()).add(each.node)
        if self.snapshot.queues.defined:
            self._charged[gang.id] = self.snapshot.queues.charged(gang.queue, gang.namespace)
