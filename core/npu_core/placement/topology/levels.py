"""The levels of a network. Each tells which of its domains a node lies in, or why it cannot."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from npu_core.nodes import Node
from npu_core.options import NetworkTopology, Options, quoted
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.policy import PlacementPolicy, Topology
from npu_core.placement.reasons import NodeRejection, Why

TREE_LABEL = "huawei.com/topotree"
DEFAULT_TREE = "default"
RACKS_PER_MEMORY_DOMAIN = 16

Key = int | str | tuple[int, int]


class Level(NamedTuple):
    name: str  # of one of its domains, as messages call it
    locate: Callable[[Node], Key | NodeRejection]


_NO_SUPER_POD, _NO_RACK = Why.NO_SUPER_POD.of(), Why.NO_RACK.of()


def _super_pod(node: Node) -> Key | NodeRejection:
    return node.super_pod if node.super_pod >= 0 else _NO_SUPER_POD


def _racks(name: str, together: int) -> Level:
    def locate(node: Node) -> Key | NodeRejection:
        if node.super_pod < 0:
            return _NO_SUPER_POD
        return (node.super_pod, node.rack // together) if node.rack >= 0 else _NO_RACK

    return Level(name, locate)


SUPER_POD = Level("super-pod", _super_pod)
RACK = _racks("rack", 1)
MEMORY_DOMAIN = _racks("UB memory domain", RACKS_PER_MEMORY_DOMAIN)


def tree_name(node: Node) -> str:
    return node.labels.get(TREE_LABEL, DEFAULT_TREE)


def usable_tree(policy: PlacementPolicy, depth: int) -> Level:
    """A node's tree in `topologies`, if that is deep enough and the node has all its labels."""

    def locate(node: Node) -> Key | NodeRejection:
        name = tree_name(node)
        tree = policy.topologies.get(name)
        if tree is None:
            return Why.NO_TREE.of(name)
        if len(tree.labels) < depth:
            return Why.LOW_TREE.of(name, len(tree.labels))
        for label in tree.labels:
            value = node.labels.get(label)
            if value is None:
                return Why.NO_LABEL.of(label)
            if not value:
                return Why.BAD_LABEL.of(label, value)
        return name

    return Level("topology", locate)


ANY_TREE = Level("topology", tree_name)


def tree_level(policy: PlacementPolicy, number: int) -> Level:
    """Level 1 is nearest the nodes. Trees may use equal values, so it goes under ANY_TREE."""
    labels = {name: tree.labels[number - 1 : number] for name, tree in policy.topologies.items()}

    def locate(node: Node) -> Key | NodeRejection:
        name = tree_name(node)
        for label in labels.get(name, ()):
            return node.labels.get(label) or Why.NO_LABEL.of(label)
        return Why.LOW_TREE.of(name, number - 1)

    return Level(f"level-{number} domain", locate)


def label_level(label: str, only: str | None = None) -> Level:
    """The values of a node label. With `only`, nodes that have another value have no place."""
    name = f"{quoted(label)} domain"
    absent, outside = Why.NO_LABEL.of(label), Why.RULE_UNMET.of(name)

    def locate(node: Node) -> Key | NodeRejection:
        if (value := node.labels.get(label)) is None:
            return absent
        return value if only in (None, value) else outside

    return Level(name, locate)


def tier_level(tier: int) -> Level:
    """A node's widest HyperNode of at most this tier."""
    none = Why.NO_TIER.of(tier)

    def locate(node: Node) -> Key | NodeRejection:
        return next((each.name for each in reversed(node.hyper_nodes) if each.tier <= tier), none)

    return Level("HyperNode", locate)


def highest_tier(wanted: NetworkTopology | None) -> Level | None:
    """The level that a hard `networkTopology` confines a gang to."""
    if not wanted or not wanted.hard:
        return None
    if not (name := wanted.tier_name):
        return None if wanted.tier is None else tier_level(wanted.tier)
    none = Why.NO_TIER_NAME.of(name)

    def locate(node: Node) -> Key | NodeRejection:
        return next((each.name for each in node.hyper_nodes if each.tier_name == name), none)

    return Level("HyperNode", locate)


def levels_needed(
    options: Options, kind: HardwareProfile | None, policy: PlacementPolicy
) -> list[Level]:
    """Where a node must have a place to serve the job. Choosing the kind checks the super-pod."""
    levels = [level] if (level := highest_tier(options.network_topology)) else []
    if options.domain_label:
        levels.append(label_level(options.domain_label))
    if kind and kind.rack_nodes:
        levels.append(RACK)
    if kind and kind.multilevel:
        levels.append(usable_tree(policy, len(options.levels)))
    return levels


def confining_levels(options: Options, policy: PlacementPolicy) -> list[Level]:
    """A node can stand in for one of the job's if they lie in one domain of each of these."""
    levels = levels_needed(options, None, policy)
    if options.sp_block or options.schedule_policy.endswith("-sp"):
        levels.append(RACK if options.ra_block else SUPER_POD)
    if options.ub_memory:
        levels.append(MEMORY_DOMAIN)
    return [*levels, ANY_TREE, tree_level(policy, 1)] if options.levels else levels


def domains_of(node: Node, topologies: Mapping[str, Topology]) -> dict[str, str]:
    """The node's place in the trees that an administrator described, for display."""
    tree = topologies.get(tree_name(node))
    labels = enumerate(tree.labels if tree else (), 1)
    found = {f"level{at}": node.labels[label] for at, label in labels if label in node.labels}
    return found | {each.tier_name or f"tier{each.tier}": each.name for each in node.hyper_nodes}
