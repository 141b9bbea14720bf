"""Small snapshots, described in a line."""

from dataclasses import replace

from npu_core.nodes import Reservation, vacate
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.eligibility import request_signature
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.snapshot import Running, Snapshot, Waiting
from npu_core.workloads import Gang
from tests.placement.builders import cluster, job, node, run

NOW = 10_000.0
WHOLE = range(8)


def gang(name):
    return Gang(f"ns/{name}", "ns", name, name)


def waiting(name, *shapes, priority=0, age=100, options=None, **fields):
    request = job(*shapes, name=f"ns/{name}", priority=priority, created=NOW - age, options=options)
    return Waiting(gang(name), request, request_signature(request), NOW - age, **fields)


class Site:
    """Nodes are given by name, or whole. It remembers from one cycle to the next."""

    def __init__(self, *nodes, **policy):
        self.nodes = cluster(*(node(each) if isinstance(each, str) else each for each in nodes))
        self.policy, self.memory = SchedulingPolicy(**policy), Memory()
        self.running, self.fields = {}, {}

    def run(self, name, where, tenant=None, **fields):
        self.nodes = run(self.nodes, f"ns/{name}", where, **(tenant or {}))
        pods, chips = tuple(f"ns/{name}@{host}" for host in where), sum(map(len, where.values()))
        entry = Running(f"ns/{name}", gang=gang(name), pods=pods, chips=chips)
        self.running[entry.id] = replace(entry, **fields)
        return self

    def end(self, name):
        del self.running[f"ns/{name}"]
        for host, each in self.nodes.items():
            self.nodes[host] = vacate(each, [t for t in each.tenants if t.job == f"ns/{name}"])

    def restart(self, name, amount=8, **fields):
        """The gang's pods have gone, and its chips are kept for it."""
        holder, entry = f"ns/{name}", self.running[f"ns/{name}"]
        tenants = ((host, t) for host, each in self.nodes.items() for t in each.tenants)
        chips = {host: tenant.chips for host, tenant in tenants if tenant.job == holder}
        charge = {"queue": name[0], "resource": entry.resource, "amount": amount, "since": NOW}
        kept = replace(Reservation(holder, "recovery", NOW + 600, chips, **charge), **fields)
        self.end(name)
        self.running[holder] = replace(entry, pods=())
        self.fields["returning"] = {**self.fields.get("returning", {}), holder: kept}
        for host in chips:
            self.nodes[host] = replace(self.nodes[host], reservations=(kept,))
        return self

    def decide(self, *line, at=0):
        snapshot = Snapshot(dict(self.nodes), line, dict(self.running), **self.fields)
        self.decisions = cycle(snapshot, self.memory, self.policy, NOW + at)
        self.memory = self.decisions.memory
        return [start.waiting.gang.name for start in self.decisions.starts]

    @property
    def victims(self):
        return sorted(order.gang.removeprefix("ns/") for order in self.memory.orders)

    @property
    def reserved(self):
        holds = self.memory.reservations.items()
        return {name.removeprefix("ns/"): sorted(hold.chips) for name, hold in holds}
