"""The simulated nodes, and the pods that a job of so many NPUs has on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from npu_core.nodes import Node
from npu_core.options import Options
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.hardware.selection import ACCELERATOR_TYPE, CARD_TYPE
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

    @property
    def chips(self) -> int:
        return self.pods * self.shape.count


@dataclass(frozen=True)
class Hardware:
    groups: Sequence[tuple[HardwareProfile, int]]  # with the number of nodes
    super_pod_size: int = 48

    @cached_property
    def nodes(self) -> dict[str, Node]:
        nodes: dict[str, Node] = {}
        super_pods = 0
        for kind, count in self.groups:
            labels = {ACCELERATOR_TYPE: kind.accelerator_type, CARD_TYPE: kind.card_type}
            chips = (1 << chips_on(kind)) - 1
            for index in range(count):
                super_pod, place = divmod(index, self.super_pod_size)
                name = f"node-{len(nodes):05}"
                nodes[name] = Node(
                    name,
                    kind.resource,
                    chips,
                    chips,
                    labels={key: value for key, value in labels.items() if value},
                    super_pod=super_pods + super_pod if kind.super_pod else -1,
                    rack=place // RACK_NODES if kind.super_pod else -1,
                )
            super_pods += math.ceil(count / self.super_pod_size)
        return nodes

    def cut(self, npus: int, resource: str = "") -> Cut | None:
        """For the first kind of node that there are enough of. None if there is no such kind."""
        resource = resource or self.groups[0][0].resource
        for kind, count in self.groups:
            found = cut(npus, kind, min(count, self.super_pod_size))
            if kind.resource == resource and found and found.pods <= count:
                return found
        return None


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
    return Cut(pods, Shape(kind.resource, size), options, chips)
