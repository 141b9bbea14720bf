"""Which waiting gangs compete for the same hardware."""

from collections import Counter
from collections.abc import Hashable, Mapping

from npu_core.nodes import Node
from npu_core.placement.planner import suitable_nodes
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Request

Suitable = frozenset[str]


class Suitability:
    """Finds the nodes that suit a gang. Most gangs share a few sets, so each is found once."""

    def __init__(self, nodes: Mapping[str, Node], policy: PlacementPolicy) -> None:
        self._nodes, self._policy = nodes, policy
        self._by_needs: dict[Hashable, Suitable] = {}
        self._distinct: dict[Suitable, Suitable] = {}

    def of(self, request: Request) -> Suitable:
        shapes = {member.shape for member in request.members}
        needs = frozenset(
            (s.resource, s.count, s.selector, s.affinity, s.volume_rules) for s in shapes
        )
        key = needs, request.options, request.npu_pods > 1
        if key not in self._by_needs:
            suitable = suitable_nodes(request, self._nodes, self._policy)
            # One object for equal sets makes comparing them quick.
            self._by_needs[key] = self._distinct.setdefault(suitable, suitable)
        return self._by_needs[key]


class Positions:
    def __init__(self) -> None:
        self._overlap: dict[tuple[Suitable, Suitable], bool] = {}
        self._waiting: Counter[Suitable] = Counter()

    def join(self, suitable: Suitable) -> int:
        """Add a gang to the line, and return how many before it could use one of its nodes."""
        ahead = 0
        for other, count in self._waiting.items():
            if (suitable, other) not in self._overlap:
                self._overlap[suitable, other] = not suitable.isdisjoint(other)
            ahead += count * self._overlap[suitable, other]
        self._waiting[suitable] += 1
        return ahead
