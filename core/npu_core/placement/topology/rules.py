"""A job's topology labels, spelt as nested rules.

A rule says that each run of so many ranks lies in one domain of a level. A preference is a
stricter set of rules, which is tried before the set that the job must keep.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from npu_core.nodes import Node
from npu_core.options import Options
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.topology import levels, preferences
from npu_core.placement.topology.levels import Level
from npu_core.placement.topology.preferences import COMPACT, FEWEST_FREE, NEAR_SERVICE, Preference
from npu_core.placement.topology.runs import block_pods, rack_pods
from npu_core.plans import Request

WHOLE_JOB = 0
SERVICE_LABEL = "inferserviceid"
# The label may be on the PodGroup alone, so each pod of a service is also given this annotation.
SERVICE = "npusched.io/service"


class Rule(NamedTuple):
    level: Level
    pods: int = WHOLE_JOB  # in each run
    required: bool = True
    prefer: Preference = COMPACT
    noun: str = "run"
    uneven: Mapping[int, int] | None = None  # rank -> run, in place of `pods`

    def run_of(self, rank: int) -> int:
        if self.uneven is not None:
            return self.uneven.get(rank, -1)
        return rank // self.pods if self.pods else 0


class RuleSet(NamedTuple):
    """A run lies within one run of each rule before it, so their levels need not be one tree."""

    rules: tuple[Rule, ...]
    spare: Callable[[Node], int] = lambda node: 0  # nodes to leave in its innermost domain
    needs_network: bool = False  # keep off network-unhealthy chips that the job could otherwise use


def rule_sets(
    request: Request, kind: HardwareProfile | None, nodes: Iterable[Node], policy: PlacementPolicy
) -> list[RuleSet]:
    """Most preferred first. A set without rules leaves the job free."""
    label = request.options.domain_label
    domain = (Rule(levels.label_level(label)),) if label else ()
    outer = [(*domain, *tiers) for tiers in _tiers(request, nodes)]
    found = []
    for own in _own_rules(request, kind, policy):
        found += [own._replace(rules=(*tiers, *own.rules)) for tiers in outer]
    return found


def seeks_company(options: Options) -> bool:
    """Whether even a lone pod chooses its super-pod by the other instances of its service."""
    in_super_pod = options.sp_block or options.schedule_policy.endswith("-sp")
    return bool(in_super_pod and (options.service or options.mindie))


def is_mindie(request: Request, kind: HardwareProfile) -> bool:
    options = request.options
    return options.mindie and kind.super_pod and not (options.service or kind.rack_nodes)


def related_nodes(request: Request, kind: HardwareProfile, nodes: Iterable[Node]) -> list[str]:
    """Where the job's service runs, or the MindIE jobs that it names. Only its namespace counts."""
    service = request.options.service
    wanted = _related_labels(request) if is_mindie(request, kind) else ()
    return [
        node.name
        for node in (nodes if service or wanted else ())
        if any(
            service in (t.annotations.get(SERVICE), t.labels.get(SERVICE_LABEL))
            if service
            else all(t.labels.get(key) == value for key, value in wanted)
            for t in node.tenants
            if t.namespace == request.namespace and t.chips and not t.terminating
        )
    ]


def _related_labels(request: Request) -> tuple[tuple[str, str], ...]:
    return next((member.shape.related for member in request.members if member.shape.related), ())


def _own_rules(
    request: Request, kind: HardwareProfile | None, policy: PlacementPolicy
) -> Iterable[RuleSet]:
    if kind and kind.multilevel:
        return _multilevel(request, policy)
    if kind and kind.super_pod:
        return _racks(request, kind) if kind.rack_nodes else [_blocks(request, kind, policy)]
    return [RuleSet(())]


def _blocks(request: Request, kind: HardwareProfile, policy: PlacementPolicy) -> RuleSet:
    options = request.options
    block = Rule(levels.SUPER_POD, block_pods(options, kind, request.npu_pods), noun="block")
    if options.service:
        return RuleSet((block._replace(prefer=NEAR_SERVICE),))
    if is_mindie(request, kind):
        related = bool(_related_labels(request))
        block = block._replace(prefer=preferences.mindie(related, options.sp_fit_idlest))
    return RuleSet((block,), lambda node: policy.spare_nodes)


def _racks(request: Request, kind: HardwareProfile) -> Iterator[RuleSet]:
    """Only a job that leaves its super-pod uses the chips' network."""
    options, pods = request.options, request.npu_pods
    block = Rule(levels.SUPER_POD, block_pods(options, kind, pods), noun="block")
    rack = Rule(levels.RACK, rack_pods(options, kind, pods), prefer=FEWEST_FREE, noun="rack group")
    if options.service:
        block = block._replace(prefer=preferences.near_service_racks(kind.rack_nodes))
        rack = rack._replace(prefer=NEAR_SERVICE)
    elif pods <= kind.rack_nodes:
        yield RuleSet((Rule(levels.RACK, required=False),))
    # Runs of one only pack a new job into few racks. They must not tie a hot-switch backup.
    inner = (rack,) if rack.pods > 1 or options.service or not request.placed else ()
    if options.ub_memory:
        yield RuleSet((Rule(levels.MEMORY_DOMAIN), *inner))
    elif block.pods >= pods:
        yield RuleSet((block, *inner))
    else:
        ways = [
            RuleSet((Rule(levels.SUPER_POD, required=False), *inner)),
            RuleSet((block, *inner), needs_network=True),
        ]
        yield from reversed(ways) if options.service else ways


def _multilevel(request: Request, policy: PlacementPolicy) -> Iterator[RuleSet]:
    def spare(node: Node) -> int:
        return policy.topologies[levels.tree_name(node)].spare_nodes

    tree = Rule(levels.ANY_TREE)
    sizes = enumerate(request.options.levels, 1)
    rules = [Rule(levels.tree_level(policy, number), pods) for number, pods in sizes]
    if len(rules) == 1:
        yield RuleSet((tree, Rule(levels.tree_level(policy, 2), required=False), *rules), spare)
    yield RuleSet((tree, *reversed(rules)), spare)


def _tiers(request: Request, nodes: Iterable[Node]) -> Iterator[tuple[Rule, ...]]:
    """Under `networkTopology`, the lowest tier of HyperNodes that holds the whole gang is best."""
    wanted = request.options.network_topology
    limit = levels.highest_tier(wanted)
    required = (Rule(limit),) if limit else ()
    if wanted:
        present = {each for node in nodes for each in node.hyper_nodes}
        named = (each.tier for each in present if each.tier_name == wanted.tier_name)
        top = max(named, default=0) if wanted.tier_name else wanted.tier or 0
        for tier in sorted({each.tier for each in present if not limit or each.tier < top}):
            yield (*required, Rule(levels.tier_level(tier), required=False))
    yield required
