"""Which waiting gangs compete for the same hardware."""

from collections import Counter
from collections.abc import Hashable, Mapping

from npu_core.nodes import Node
from npu_core.placement.planner import suitable_nodes
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Request

Pool = frozenset[str]


class Pools:
    """A gang's pool is the nodes that suit it. Most gangs share a few, so each is found once."""

    def __init__(self, nodes: Mapping[str, Node], policy: PlacementPolicy) -> None:
        self._nodes, self._policy = nodes, policy
        self._by_needs: dict[Hashable, Pool] = {}
        self._distinct: dict[Pool, Pool] = {}

    def of(self, request: Request) -> Pool:
        shapes = {member.shape for member in request.members}
        needs = frozenset(
            (s.resource, s.count, s.selector, s.affinity, s.volume_rules) for s in shapes
        )
        key = needs, request.options, request.npu_pods > 1
        if key not in self._by_needs:
            pool = suitable_nodes(request, self._nodes, self._policy)
            # One object for equal pools makes comparing them quick.
            self._by_needs[key] = self._distinct.setdefault(pool, pool)
        return self._by_needs[key]


class Positions:
    def __init__(self) -> None:
        self._overlap: dict[tuple[Pool, Pool], bool] = {}
        self._waiting: Counter[Pool] = Counter()

    def join(self, pool: Pool) -> int:
        """Add a gang to the line, and return how many before it could use a node of its pool."""
        ahead = 0
        for other, count in self._waiting.items():
            if (pool, other) not in self._overlap:
                self._overlap[pool, other] = not pool.isdisjoint(other)
            ahead += count * self._overlap[pool, other]
        self._waiting[pool] += 1
        return ahead
