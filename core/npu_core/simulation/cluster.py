"""The simulated cluster: eight-chip 910 servers, their faults, tenants and holds."""

from collections.abc import Iterable
from dataclasses import replace

from npu_core.nodes import Hold, Node, occupy, vacate
from npu_core.placement.hardware.profiles import ASCEND_910
from npu_core.plans import Plan, Request
from npu_core.simulation.traces import NODE_CHIPS, Fault

ALL_CHIPS = (1 << NODE_CHIPS) - 1


class Cluster:
    def __init__(self, size: int) -> None:
        self._names = [f"node-{index:05}" for index in range(size)]
        self.nodes = {name: Node(name, ASCEND_910, ALL_CHIPS, ALL_CHIPS) for name in self._names}
        self.holds: dict[str, Hold] = {}
        self.changes = 0  # grows with everything but waiting holds, which come and go often
        self._faults: list[Fault] = []

    def free_chips(self) -> int:
        return sum(node.free.bit_count() for node in self.nodes.values())

    def admit(self, request: Request, plan: Plan) -> None:
        self.changes += 1
        for each in plan.placements:
            self.nodes[each.node] = occupy(self.nodes[each.node], [request.tenant(each)])

    def release(self, job: str, names: Iterable[str]) -> None:
        self.changes += 1
        for name in names:
            node = self.nodes[name]
            self.nodes[name] = vacate(node, [each for each in node.tenants if each.job == job])

    def hold(self, job: str, hold: Hold | None) -> None:
        """Set, replace or end the job's hold."""
        old = self.holds.pop(job, None)
        self.changes += any(each and each.reason != "waiting" for each in (old, hold))
        if hold:
            self.holds[job] = hold
        for name in {*(old.chips if old else ()), *(hold.chips if hold else ())}:
            here = tuple(each for each in self.holds.values() if name in each.chips)
            self.nodes[name] = replace(self.nodes[name], holds=here)

    def fail(self, fault: Fault) -> list[str]:
        """Returns the jobs that it hits."""
        self._faults.append(fault)
        node = self._refresh(fault.node)
        return [tenant.job for tenant in node.tenants if tenant.chips & fault.chips]

    def repair(self, fault: Fault) -> None:
        self._faults.remove(fault)
        self._refresh(fault.node)

    def _refresh(self, index: int) -> Node:
        self.changes += 1
        node, broken = self.nodes[self._names[index]], 0
        for fault in self._faults:
            broken |= fault.chips if fault.node == index else 0
        free = ALL_CHIPS & ~broken & ~sum(tenant.chips for tenant in node.tenants)
        self.nodes[node.name] = node = replace(node, free=free, unhealthy=broken)
        return node
