"""The simulated nodes, and the pods that a job of so many NPUs has on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from npu_core.nodes import Node
from npu_core.options import Options
from npu_core.placement.hardware.pools import with_pools
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.hardware.selection import ACCELERATOR_TYPE, CARD_TYPE
from npu_core.placement.policy import PlacementPolicy
from npu_core.shapes import Shape

# The sandbox's short names for hardware profiles.
SHORT_NAMES = {
    "910": "910-module-x8",
    "910-half": "910-half-x4",
    "910-card": "910-card-x2",
    "910b": "910b-module-x8",
    "910b-16": "910b-module-x16",
    "910b-card": "910b-card-x2",
    "910b-infer": "910b-card-x2-infer",
    "a3": "a3-super-pod",
    "350": "350-mesh-x8",
    "350x16": "350-mesh-x16",
    "850": "850-super-pod",
    "950": "950-super-pod",
    "310": "310-chip",
    "310p": "310p-chip",
    "310p-duo": "310p-duo-chip",
}
DEFAULT_KIND = SHORT_NAMES["910"]
# These profiles allow far more chips than a usual server has.
USUAL_CHIPS = {"310-chip": 16, "310p-chip": 8, "310p-duo-chip": 8}
RACK_NODES = 8


@dataclass(frozen=True, slots=True)
class Cut:
    """A job, cut into equal pods."""

    pods: int
    shape: Shape
    options: Options
    node_chips: int
    kind: str

    @property
    def chips(self) -> int:
        return self.pods * self.shape.count


@dataclass(frozen=True)
class Hardware:
    groups: Sequence[tuple[HardwareProfile, int]]  # with the number of nodes
    super_pod_size: int = 48
    policy: PlacementPolicy = field(default_factory=PlacementPolicy)  # for its pools
    pools: Mapping[int, str] = field(default_factory=dict)  # whose labels a group has, by its index

    @cached_property
    def kinds(self) -> dict[str, HardwareProfile]:
        return {kind.name: kind for kind, _ in self.groups}

    @cached_property
    def nodes(self) -> dict[str, Node]:
        nodes: dict[str, Node] = {}
        super_pods = 0
        for group, (kind, count) in enumerate(self.groups):
            labels = {ACCELERATOR_TYPE: kind.accelerator_type, CARD_TYPE: kind.card_type}
            labels = {key: value for key, value in labels.items() if value}
            labels = {**self.policy.pools.get(self.pools.get(group, ""), {}), **labels}
            chips = (1 << chips_on(kind)) - 1
            for index in range(count):
                super_pod, place = divmod(index, self.super_pod_size)
                node = Node(
                    f"node-{len(nodes):05}",
                    kind.resource,
                    chips,
                    chips,
                    labels=labels,
                    super_pod=super_pods + super_pod if kind.super_pod else -1,
                    rack=place // RACK_NODES if kind.super_pod else -1,
                )
                nodes[node.name] = _of_kind(with_pools(node, self.policy), kind.name)
            super_pods += math.ceil(count / self.super_pod_size)
        return nodes

    def count(self, kind: str) -> int:
        return sum(count for each, count in self.groups if each.name == kind)

    def cut(self, npus: int, kind: str = "") -> Cut | None:
        """For that kind of node, by default the first. None if there are too few of them."""
        profile = self.kinds[kind] if kind else self.groups[0][0]
        largest = max(count for each, count in self.groups if each.name == profile.name)
        found = cut(npus, profile, min(largest, self.super_pod_size))
        if not found or found.pods > self.count(profile.name):
            return None
        only = ((profile.name,),) if len(self.kinds) > 1 else ()
        return replace(found, options=replace(found.options, pools=only))


def _of_kind(node: Node, kind: str) -> Node:
    """Some kinds cannot be told by their nodes' labels, but here each node's kind is given."""
    return replace(node, kind=kind, pools=tuple(dict.fromkeys((kind, *node.pools))))


def chips_on(kind: HardwareProfile) -> int:
    return USUAL_CHIPS.get(kind.name, kind.chips)


def cut(npus: int, kind: HardwareProfile, super_pod_size: int) -> Cut | None:
    """The fewest chips that the hardware allows, on at most twice the fewest nodes."""
    chips = chips_on(kind)
    fewest = math.ceil(npus / min(chips, max(kind.sizes)))
    ways = [
        (max(fewest, math.ceil(npus / size)) * size, max(fewest, math.ceil(npus / size)), size)
        for size in kind.valid_sizes(fewest > 1)
        if size <= chips and math.ceil(npus / size) <= (2 * fewest if fewest > 1 else 1)
    ]
    if not ways:
        return None
    # A job that must be rounded up anyway might as well be compact.
    _, pods, size = min(ways, key=lambda way: (way[0] != npus, way[1], way[0]))
    # Nodes that neither carry a label nor are known by their looks need the job to name them.
    policy = "" if kind.unlabelled or kind.accelerator_type else kind.schedule_policy
    block = 0
    if kind.super_pod and pods > 1:
        block = size * max(n for n in range(1, min(pods, super_pod_size) + 1) if pods % n == 0)
    options = Options(block, policy, fault_scheduling="force")
    return Cut(pods, Shape(kind.resource, size), options, chips, kind.name)
