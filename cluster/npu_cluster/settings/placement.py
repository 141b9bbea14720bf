"""Settings that shape placement and rebalancing."""

import json
import re
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from npu_cluster.settings.base import Section, SettingsError
from npu_cluster.settings.weighers import load_weigher
from npu_core.options import quoted
from npu_core.placement.hardware.profiles import (
    ASCEND_910,
    BUILT_IN,
    HardwareProfile,
    Layout,
    up_to,
)
from npu_core.placement.policy import (
    DEFAULT_WEIGHERS,
    PlacementPolicy,
    RebalancePolicy,
    Topology,
    Weigher,
)
from npu_core.scheduling.queues import keys

_POLICY, _REBALANCE = PlacementPolicy(), RebalancePolicy()
Size = Annotated[int, Field(ge=1)]


def _level_names(count: int) -> list[str]:
    return [f"level{number}" for number in range(1, count + 1)]


class HardwareKind(Section):
    name: str = Field(min_length=1)
    """Shown in plans and reasons. The name of a built-in kind replaces that kind."""
    resource: str = Field(ASCEND_910, pattern=r"^huawei\.com/\S+$")
    """The resource that its nodes advertise."""
    chips: int = Field(ge=1, le=64)
    """Chips on one node."""
    accelerator_type: str = ""
    """The `accelerator-type` label of its nodes, by which jobs select it."""
    schedule_policy: str = ""
    """The `huawei.com/schedule_policy` by which jobs select it."""
    unlabelled: bool = False
    """Assume this kind for nodes that have no `accelerator-type` and at most this many chips."""
    layout: Layout = "any"
    """How a pod's chips must lie in groups: `any`, `ring`, `whole-groups` or `mesh`."""
    group_size: int = Field(0, ge=0)
    """Consecutive chips that form one ring, card or mesh. 0 means a single group."""
    sizes: tuple[Size, ...] = ()
    """Chips that a pod may ask for. Unset: every number that the layout can serve."""
    distributed_sizes: tuple[Size, ...] | None = None
    """The same for jobs with several NPU pods. Unset: as `sizes`. Empty: no such jobs."""
    super_pod: bool = False
    """Whether its nodes form super-pods, so that `sp-block` applies."""
    needs_network: bool = True
    """Keep distributed jobs off network-unhealthy chips."""
    one_pod_per_node: bool = True
    """Give each NPU pod of a distributed job a node of its own."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.group_size and self.chips % self.group_size:
            raise ValueError(f"groupSize {self.group_size} must divide chips, {self.chips}")
        if self.layout != "any" and not self.group_size:
            raise ValueError(f"layout {self.layout} needs a groupSize")
        if not (self.accelerator_type or self.schedule_policy or self.unlabelled):
            raise ValueError(
                "nothing selects it: set acceleratorType, schedulePolicy or unlabelled"
            )
        for size in (*self.sizes, *(self.distributed_sizes or ())):
            if size not in self._possible():
                raise ValueError(
                    f"{self.chips} chips as {self.layout} cannot serve size {size}: remove it"
                )
        return self

    def _possible(self) -> tuple[int, ...]:
        rings = self.chips // self.group_size if self.layout == "ring" else 1
        return tuple(n for n in up_to(self.chips) if n <= self.group_size or n % rings == 0)

    def kind(self) -> HardwareProfile:
        derived: dict[str, Any] = {
            "sizes": self.sizes or self._possible(),
            "schedule_policy": self.schedule_policy.lower(),
            "family": next((kind.family for kind in BUILT_IN if kind.name == self.name), ""),
        }
        return HardwareProfile(**dict(self) | derived)


class WeigherSettings(Section):
    multiplier: float | None = Field(None, ge=-1e6, le=1e6)
    """0 disables the weigher and a negative value reverses it. Defaults: `pack` 1, `fit` 0.1,
    `group` 2, `affinity` 2, `load` 0.5, `pressure` 10, `record` 2, your own 1."""
    path: str = ""
    """`module:function` of your own weigher, which takes a node and a request and returns 0-1."""


class SuperPodSettings(Section):
    size: int = Field(_POLICY.super_pod_size, ge=0)
    """Nodes in one physical super-pod, and so the largest block. 0 means the default."""
    reserve_nodes: int = Field(_POLICY.reserve_nodes, ge=0)
    """Spare nodes to leave in each super-pod, unless a job would otherwise wait."""


class TopologyLevel(Section):
    label: str = Field(min_length=1)
    """The node label whose equal values form one domain of this level."""
    reserved_node: int = Field(0, ge=0)
    """Spare nodes to leave in each domain, unless a job would otherwise wait. Level 1 only."""


class TorSettings(Section):
    nslb_version: Literal["1.0", "2.0"] = "1.0"
    """The rules for `tor-affinity` jobs. 2.0 needs iMaster NCE-Fabric to route traffic."""
    shared_tor_num: int = Field(_POLICY.shared_tor_num, ge=1, le=2)
    """Under NSLB 2.0, how many shared switches a large job may use."""

    @field_validator("nslb_version", mode="before")
    @classmethod
    def _yaml_reads_it_as_a_number(cls, given: Any) -> Any:
        return f"{given}.0" if str(given) in ("1", "2") else str(given)


class ReservedSettings(Section):
    npus_per_node: int = Field(0, ge=0)
    """NPUs on every node that are never handed out."""


class RebalanceWeights(Section):
    ring: float = Field(_REBALANCE.ring, ge=0)
    """Gain for each ring or card made whole."""
    node: float = Field(_REBALANCE.node, ge=0)
    """Gain for each node made wholly free."""
    super_pod_block: float = Field(_REBALANCE.super_pod_block, ge=0)
    """Gain for each block of free nodes formed within one super-pod."""
    relief: float = Field(_REBALANCE.relief, ge=0)
    """Gain for each pressured node that the job leaves."""
    restart: float = Field(_REBALANCE.restart, ge=0)
    """Cost for each NPU restarted."""


class RebalanceSettings(Section):
    enabled: bool = False
    """Move jobs labelled `npusched.io/movable: "true"` to free whole rings and nodes."""
    interval_seconds: float = Field(_REBALANCE.interval_seconds, gt=0)
    """Time between rounds."""
    min_gain: float = Field(_REBALANCE.min_gain, ge=0)
    """The least gain for which a job is moved."""
    max_concurrent_moves: int = Field(_REBALANCE.max_concurrent_moves, ge=1)
    """Moves under way at one time."""
    cooldown_seconds: float = Field(_REBALANCE.cooldown_seconds, ge=0)
    """How long a moved job is left alone."""
    hold_timeout_seconds: float = Field(_REBALANCE.hold_timeout_seconds, gt=0)
    """How long the target is held for the job's new pods."""
    block_nodes: int = Field(_REBALANCE.block_nodes, ge=1)
    """Free nodes of one super-pod that count as a block."""
    weights: RebalanceWeights = RebalanceWeights()
    """What a move gains and costs."""


class PoolSettings(Section):
    node_selector: dict[str, str] = Field(min_length=1)
    """The labels that its nodes have."""

    @field_validator("node_selector", mode="before")
    @classmethod
    def _labels_are_text(cls, given: Any) -> Any:
        pairs = given.items() if isinstance(given, dict) else ()
        return {k: str(v).lower() if isinstance(v, bool) else v for k, v in pairs} or given


class PlacementSettings(Section):
    hardware: tuple[HardwareKind, ...] = ()
    """Hardware kinds beyond the built-in ones."""
    pools: dict[str, PoolSettings] = Field(default_factory=dict)
    """Named sets of nodes, for queues' amounts and `pools`. Each hardware kind is one already."""
    weighers: dict[str, WeigherSettings] = Field(default_factory=dict)
    """Preferences among the nodes that fit, by name."""
    super_pod: SuperPodSettings = SuperPodSettings()
    """Placement of `sp-block` jobs."""
    topologies: dict[str, dict[str, TopologyLevel]] = Field(default_factory=dict)
    """Trees for `multilevel` jobs, as in Huawei's `resource-level-config`: by name, then by
    `level1`, `level2` and so on, outwards from the nodes."""
    tor: TorSettings = TorSettings()
    """Placement of `tor-affinity` jobs."""
    reserved: ReservedSettings = ReservedSettings()
    """Inventory kept from jobs."""
    rebalance: RebalanceSettings = RebalanceSettings()
    """Moving running jobs to undo fragmentation."""

    @field_validator("topologies", mode="before")
    @classmethod
    def _huawei_writes_it_as_json(cls, given: Any) -> Any:
        try:
            return json.loads(given.strip() or "{}") if isinstance(given, str) else given
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it should be a mapping, or that as JSON text ({error})") from None

    @field_validator("topologies")
    @classmethod
    def _levels_have_no_gaps(cls, trees: dict[str, dict[str, TopologyLevel]]) -> object:
        for name, levels in trees.items():
            expected = _level_names(len(levels) or 1)
            if set(levels) != set(expected):
                found = ", ".join(map(quoted, levels)) or "no level"
                raise ValueError(f"tree {quoted(name)} has {found}: use {', '.join(expected)}")
        return trees

    def policy(self) -> PlacementPolicy:
        """Imports custom weighers, so it raises SettingsError."""
        added = {each.name: each.kind() for each in self.hardware}
        built_in = {kind.name for kind in BUILT_IN}
        return PlacementPolicy(
            profiles=(
                *(kind for kind in added.values() if kind.name not in built_in),
                *(added.get(kind.name, kind) for kind in BUILT_IN),
            ),
            weighers=self._weighers(),
            super_pod_size=self.super_pod.size or _POLICY.super_pod_size,
            reserve_nodes=self.super_pod.reserve_nodes,
            nslb_version=self.tor.nslb_version,
            shared_tor_num=self.tor.shared_tor_num,
            reserved_npus=self.reserved.npus_per_node,
            topologies={
                name: Topology(
                    tuple(levels[key].label for key in _level_names(len(levels))),
                    levels["level1"].reserved_node,
                )
                for name, levels in self.topologies.items()
            },
            pools={name: pool.node_selector for name, pool in sorted(self.pools.items())},
        )

    def pool_names(self) -> frozenset[str]:
        """Those of the hardware kinds too. Raises SettingsError."""
        kinds = {kind.name for kind in self.policy().profiles}
        for name in self.pools:
            if name in kinds or not (keys.is_pool(name) and re.fullmatch(r"[\w.-]{1,63}", name)):
                raise SettingsError(
                    f"pools has {quoted(name)}. Give it a name of letters, digits and hyphens that "
                    "is not that of a hardware kind or a resource."
                )
        return frozenset({*kinds, *self.pools})

    def rebalance_policy(self) -> RebalancePolicy:
        values = dict(self.rebalance)
        weights = values.pop("weights")
        return RebalancePolicy(**values, **dict(weights))

    def _weighers(self) -> tuple[Weigher, ...]:
        built_in = {weigher.name: weigher for weigher in DEFAULT_WEIGHERS}
        weighers = dict(built_in)
        for name, given in self.weighers.items():
            if name in built_in and given.path:
                raise SettingsError(
                    f"weighers.{name}.path is set, but {name} is built in. Give yours another name."
                )
            if name not in built_in and not given.path:
                raise SettingsError(
                    f"weighers.{name} is not built in and has no path. Use one of "
                    f"{', '.join(built_in)}, or set weighers.{name}.path to module:function."
                )
            weigher = built_in.get(name) or Weigher(name, 1.0, load_weigher(name, given.path))
            if given.multiplier is not None:
                weigher = replace(weigher, multiplier=given.multiplier)
            weighers[name] = weigher
        return tuple(weighers.values())
