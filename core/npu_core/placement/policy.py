"""What an administrator decides about placement."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from npu_core.nodes import Node
from npu_core.placement.hardware.profiles import BUILT_IN, HardwareProfile
from npu_core.plans import Request

WeighFunction = Callable[[Node, Request], float]


@dataclass(frozen=True, slots=True)
class Weigher:
    """Without a function, it is the built-in weigher of that name."""

    name: str
    multiplier: float = 1.0
    function: WeighFunction | None = None


DEFAULT_WEIGHERS = (
    Weigher("pack", 1.0),
    Weigher("fit", 0.1),
    Weigher("group", 2.0),
    Weigher("affinity", 2.0),
    Weigher("load", 0.5),
    Weigher("pressure", 10.0),
    Weigher("record", 2.0),
)


@dataclass(frozen=True, slots=True)
class Topology:
    """A tree for multilevel jobs. Nodes with equal values of a level's label share its domain."""

    labels: tuple[str, ...]  # from level 1, which is nearest the nodes
    spare_nodes: int = 0  # to leave free in each level-1 domain


@dataclass(frozen=True, slots=True)
class PlacementPolicy:
    profiles: tuple[HardwareProfile, ...] = BUILT_IN  # where several match, the first wins
    weighers: tuple[Weigher, ...] = DEFAULT_WEIGHERS
    super_pod_size: int = 48
    reserve_nodes: int = 2
    nslb_version: str = "1.0"
    shared_tor_num: int = 2
    reserved_npus: int = 0
    # Seats that backtracking may try in one decision. Greedy passes and matching are not counted.
    search_steps: int = 20_000
    topologies: Mapping[str, Topology] = field(default_factory=dict, hash=False)
    # The site's own pools, each with the labels that its nodes have.
    pools: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)

    @property
    def has_custom_weighers(self) -> bool:
        return any(weigher.function and weigher.multiplier for weigher in self.weighers)

    @property
    def spare_nodes(self) -> int:
        """A reserve as large as the super-pod would mean nothing, so it falls back."""
        if self.reserve_nodes < self.super_pod_size:
            return self.reserve_nodes
        return 2 if self.super_pod_size > 2 else 0

    def multiplier(self, name: str) -> float:
        return next((weigher.multiplier for weigher in self.weighers if weigher.name == name), 0.0)


@dataclass(frozen=True, slots=True)
class RebalancePolicy:
    enabled: bool = False
    interval_seconds: float = 300.0
    min_gain: float = 1.0
    max_concurrent_moves: int = 1
    cooldown_seconds: float = 1800.0
    hold_timeout_seconds: float = 600.0
    ring: float = 1.0
    node: float = 2.0
    super_pod_block: float = 4.0
    relief: float = 1.0
    restart: float = 0.25
    block_nodes: int = 4  # free nodes of one super-pod that count as a block
