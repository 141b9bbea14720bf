"""What would have to leave for a job to fit. Preemption and accumulation both ask this."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from npu_core.nodes import Node, Tenant, chips_of, vacate
from npu_core.placement.filters.member_classes import MemberClass, add_constraints, classes_of
from npu_core.placement.hardware.chips import groups_of
from npu_core.placement.hardware.fit import Fit
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Request

# Tenants leave in units: a whole job for preemption, a single pod for accumulation.
UnitOf = Callable[[Tenant], str | None]
Cost = Callable[[str], float]


class Step(NamedTuple):
    """Once these units have left the node, it takes a member or, as a last resort, is empty."""

    last_resort: bool
    cost: float
    node: str
    units: frozenset[str]


class VictimSearch:
    def __init__(
        self, request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy, unit_of: UnitOf
    ) -> None:
        self._nodes = nodes
        self._kinds = {kind.name: kind for kind in policy.profiles}
        self._units: dict[str, dict[str, list[Tenant]]] = {}
        anchors = {unit_of(tenant) for tenant in _attracting(request, nodes)}
        for node in nodes.values():
            for tenant in node.tenants:
                if (unit := unit_of(tenant)) is not None and unit not in anchors:
                    self._units.setdefault(node.name, {}).setdefault(unit, []).append(tenant)
        self.emptied = dict(nodes) | {n: self.without(n, units) for n, units in self._units.items()}
        emptied = list(self.emptied.values())
        self._classes = classes_of(request, policy, emptied)
        add_constraints(self._classes, request.namespace, emptied, offered=False)

    def without(self, name: str, units: Collection[str]) -> Node:
        here = self._units.get(name, {})
        leaving = [tenant for unit in here if unit in units for tenant in here[unit]]
        return vacate(self._nodes[name], leaving) if leaving else self._nodes[name]

    def suits(self, name: str) -> bool:
        """Whether some NPU member could go there, were it emptied."""
        node = self.emptied[name]
        return any(c.shape.resource and isinstance(c.judge(node), Fit) for c in self._classes)

    def steps(self, cost: Cost) -> list[Step]:
        """Cheapest first. Taking them all empties the cluster."""
        steps = set()
        for name, units in self._units.items():
            steps.add(Step(True, sum(map(cost, units)), name, frozenset(units)))
            for member_class in self._classes:
                if least := self._least(member_class, name, cost):
                    steps.add(Step(False, sum(map(cost, sorted(least))), name, least))
        return sorted(steps, key=lambda step: (*step[:3], sorted(step.units)))

    def _least(self, member_class: MemberClass, name: str, cost: Cost) -> frozenset[str]:
        fit, units = member_class.judge(self.emptied[name]), self._units[name]
        if not isinstance(fit, Fit) or isinstance(member_class.judge(self._nodes[name]), Fit):
            return frozenset()
        # Sparing the dearest unit first can doom a whole ring of cheap ones, so try each ring.
        kind, pools = self._kinds.get(fit.kind), [list(units)]
        if kind and kind.layout != "any" and member_class.shape.count <= kind.group_size:
            chips = self._nodes[name].chips
            rings = (ring for ring in groups_of(kind, chips) if ring & chips)
            pools += [[u for u in units if chips_of(units[u]) & ring] for ring in rings]
        found = (self._spare(member_class, name, pool, cost) for pool in pools)
        return min(filter(None, found), key=lambda s: sum(map(cost, s)), default=frozenset())

    def _spare(
        self, member_class: MemberClass, name: str, pool: list[str], cost: Cost
    ) -> frozenset[str]:
        node, units = self._nodes[name], self._units[name]

        def enough(leaving: frozenset[str]) -> bool:
            free = node.free | chips_of(tenant for unit in leaving for tenant in units[unit])
            if free.bit_count() < member_class.chips:
                return False
            return isinstance(member_class.judge(self.without(name, leaving)), Fit)

        leaving = frozenset(pool)
        if not enough(leaving):
            return frozenset()
        for unit in sorted(pool, key=lambda unit: (-cost(unit), unit)):
            if enough(leaving - {unit}):
                leaving -= {unit}
        return leaving


def _attracting(request: Request, nodes: Mapping[str, Node]) -> Iterator[Tenant]:
    """Pods that the request must be near. Removing them would not help it."""
    for terms in {member.shape.pod_affinity for member in request.members} - {()}:
        for node in nodes.values():
            for tenant in node.tenants:
                if all(term.matches(tenant.namespace, tenant.labels) for term in terms):
                    yield tenant


def fewest(most: int, works: Callable[[int], bool]) -> int | None:
    """The least number from 1 to `most` that works, given that every larger one does too."""
    low, high = 0, min(1, most)
    while not works(high):
        if high >= most:
            return None
        low, high = high, min(most, high * 4)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if works(middle) else (middle, high)
    return high
