"""Plan a gang: validate it, screen the nodes, let its rules propose places, seat the members."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from npu_core.nodes import Node, Tenant, once_per_node
from npu_core.placement.explain import refusals
from npu_core.placement.filters.affinity import disagreement
from npu_core.placement.filters.kubernetes import mismatch
from npu_core.placement.filters.queues import outside_pools
from npu_core.placement.filters.validity import invalid
from npu_core.placement.hardware import sharing, vnpu
from npu_core.placement.hardware.families import families_of, family_of
from npu_core.placement.hardware.selection import build_of, kind_on, named_kind
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.reasons import NodeRejection, Why, gave_up_after
from npu_core.placement.search.counting import too_few_domains
from npu_core.placement.search.proposals import Proposals
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.placement.topology.levels import levels_needed
from npu_core.placement.topology.reserve import is_idle_in_super_pod
from npu_core.placement.topology.rules import seeks_company
from npu_core.plans import Placement, Plan, Refusal, Request
from npu_core.shapes import DYNAMIC_VNPU

LOAD_BUCKETS = 20


@dataclass(frozen=True, slots=True)
class Ranking:
    placements: tuple[Placement, ...] = ()  # best first
    refusal: Refusal | None = None  # set when there is no placement
    refused: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def best(self) -> Plan | Refusal:
        return self.refusal or Plan(self.placements[:1])


def plan(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> Plan | Refusal:
    """Placements come in the order of `request.members`.

    If the best plan spreads a collective over chip families, each family is tried by itself.
    """
    answer = _plan(request, nodes, policy)
    if isinstance(answer, Refusal) or request.npu_pods < 2:
        return answer
    placed = families_of(request.placed, request, nodes, policy)
    mixed = families_of((*request.placed, *answer.placements), request, nodes, policy)
    if len(mixed) < 2 or len(placed) > 1:
        return answer
    present = sorted({family_of(node, policy) for node in nodes.values()} - {""})
    refused = []
    for family in placed or dict.fromkeys((*mixed, *present)):
        if isinstance(answer := _plan(replace(request, family=family), nodes, policy), Plan):
            return answer
        refused.append(answer)
    return replace(refused[0], permanent=False, gave_up=any(each.gave_up for each in refused))


def _plan(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> Plan | Refusal:
    if refusal := invalid(request, nodes, policy) or disagreement(request.members, nodes):
        return refusal
    seating = Seating(request, nodes, policy)
    if refusal := too_few_domains(seating):
        return refusals.by_rule(seating, refusal, Why.ANTI_AFFINITY.of())
    proposals = Proposals(seating)
    if (placements := proposals.first_that_works()) is not None:
        by_key = {placement.member.key: placement for placement in placements}
        ordered = tuple(by_key[member.key] for member in request.members)
        return Plan(ordered, tuple(seating.scorer.warnings))
    gave_up = seating.gave_up or seating.steps <= 0
    refusal = _explain(seating, proposals)
    if gave_up:
        reason = f"{refusal.reason} {gave_up_after(policy.search_steps)}"
        return replace(refusal, reason=reason, gave_up=True)
    return refusal


def rank_nodes(
    request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy, among: Iterable[str]
) -> Ranking:
    """Every place among these nodes for a lone member that no topology rule binds."""
    names = list(dict.fromkeys(among))
    known = [nodes[name] for name in names if name in nodes]
    (member,) = request.members
    # Only if these nodes rule the size out need the others be asked.
    refusal = invalid(request, {node.name: node for node in known[:1]}, policy)
    if refusal := (refusal and invalid(request, nodes, policy)) or disagreement([member], nodes):
        return Ranking((), refusal, dict.fromkeys(names, refusal.reason))
    seating = Seating(request, nodes, policy, known)
    (member_class,) = seating.classes
    want = MemberCandidates(member, member_class, ())
    rejections = {name: Why.UNKNOWN.of() for name in names if name not in nodes}
    rejections |= member_class.rejections
    placements = []
    for name in member_class.fits:
        verdict = Why.NOT_OFFERED.of() if name in member.refused else seating.judge(want, name)
        if isinstance(verdict, NodeRejection):
            rejections[name] = verdict
        else:
            placements.append(seating.placement(want, name, verdict))
    home = seating.home(member, member_class)
    placements.sort(key=lambda p: (p.node != home, seating.order_by(p.score, nodes[p.node])))
    # kube-scheduler may take any node that is returned, so last resorts go only among their like.
    resorts = [(nodes[p.node].suspect, seating.in_reserve(nodes[p.node])) for p in placements]
    placements = [p for p, resort in zip(placements, resorts, strict=True) if resort <= resorts[0]]
    refused = {name: rejection.text for name, rejection in rejections.items()}
    if not placements:
        causes = refusals.main_causes(rejections.values())
        refusal = refusals.Shortfall(1, 0, member_class.size, causes, refused).refusal()
    return Ranking(tuple(placements), refusal, refused, tuple(seating.scorer.warnings))


def stands_alone(request: Request) -> bool:
    """Whether the request has one member, and no topology rule chooses its node."""
    options = request.options
    ruled = options.tor_affinity or options.domain_label or seeks_company(options)
    return len(request.members) == 1 == request.npu_pods and not ruled


def judged_by_signature(request: Request) -> bool:
    """Whether nodes with equal `node_signature` are equally good for the lone member."""
    shape = request.members[0].shape
    personal = shape.group or shape.preferred or request.layout or request.avoid
    return shape.in_chips and not (personal or depends_on_neighbours(request))


def depends_on_neighbours(request: Request) -> bool:
    """Whether any pod that comes or goes can change the answer, although it frees nothing."""
    shapes = (member.shape for member in request.members)
    return bool(request.options.soft_share) or any(shape.minds_neighbours for shape in shapes)


def may_share(placement: Placement, tenant: Tenant) -> bool:
    """Whether the two may be on one chip. That the chip has room for both is the plan's concern."""
    if placement.template or tenant.template:
        return bool(placement.template and tenant.template)
    ours, theirs = sharing.share_in(placement.annotations), sharing.share_in(tenant.annotations)
    return bool(ours and theirs and ours.policy == theirs.policy)


def suitable_nodes(
    request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy
) -> frozenset[str]:
    """The nodes whose hardware and labels suit some NPU member, however full or ill they are."""
    found: set[str] = set()
    for shape in {member.shape for member in request.members if member.shape.resource}:
        named = named_kind(request.options, shape, policy.profiles)
        named = None if isinstance(named, Refusal) else named
        levels = levels_needed(request.options, named, policy)
        for node in nodes.values():
            if node.resource != shape.resource or mismatch(shape, node):
                continue
            if outside_pools(request.options, node):
                continue
            if levels and any(isinstance(level.locate(node), NodeRejection) for level in levels):
                continue
            if named and named.soft_share:
                suits = node.soft_shared
            elif not (suits := shape.resource == DYNAMIC_VNPU):
                kind = kind_on(build_of(node), named, policy.profiles)
                sizes = (
                    ()
                    if isinstance(kind, NodeRejection)
                    else kind.valid_sizes(request.is_distributed(shape.count))
                )
                suits = shape.count in sizes
            if suits:
                found.add(node.name)
    return frozenset(found)


class NodeSignature(NamedTuple):
    sort: Hashable
    idle_in: int  # its super-pod if it is idle there, and so may be one of the spares; else -1


@once_per_node
def node_signature(node: Node) -> NodeSignature:
    """Equal for nodes that give a lone, ungrouped pod the same chips and the same built-in rank.

    The fault score is left out, since it counts only for gangs of several pods.
    """
    slices: Hashable = None
    if node.resource == DYNAMIC_VNPU:
        cuts = sorted(
            (t.chips, t.template, t.shape.count, t.annotations.get(vnpu.REAL_CHIPS, ""))
            for t in node.tenants
        )
        slices = vnpu.model_of(node.labels), node.unhealthy, tuple(cuts)
    sort = (
        build_of(node),
        node.pools,
        node.chips,
        node.free,
        node.network_unhealthy,
        node.sub_healthy,
        node.suspect,
        node.withheld,
        node.undescribed,
        node.ready,
        node.pressured,
        None if node.load is None else round(node.load * LOAD_BUCKETS),
        tuple(
            (each.holder, each.purpose, each.priority, each.needed, each.chips.get(node.name, 0))
            for each in node.reservations
        ),
        slices,
    )
    return NodeSignature(sort, node.super_pod if is_idle_in_super_pod(node) else -1)


def _explain(seating: Seating, proposals: Proposals) -> Refusal:
    """The most telling cause first: a rule's count, then a lack of room, then their combination."""
    switches, nested, gathering = proposals.switches, proposals.nested, proposals.gathering
    at_switch = Why.RULE_UNMET.of("switch")
    if switches and (refusal := switches.refusal()).permanent:
        return refusals.by_rule(seating, refusal, at_switch)
    if nested and (shortage := nested.shortage()):
        return refusals.by_rule(seating, shortage, nested.node_rejection)
    if shortfall := refusals.shortfall(seating):
        return shortfall.refusal()
    if gathering and (shortage := gathering.shortage()):
        return refusals.by_rule(seating, shortage, Why.GANG_TOO_LARGE.of())
    if nested and proposals.switches_allow and (unsuited := nested.unsuited()):
        return refusals.by_rule(seating, unsuited, nested.node_rejection)
    if switches:
        return refusals.by_rule(seating, switches.refusal(), at_switch)
    return refusals.crowded(seating)
