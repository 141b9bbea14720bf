"""Plan a job: validate it, screen the nodes, let topology propose, and seat the members."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from npu_core.nodes import Node, Tenant
from npu_core.placement.explain import refusals
from npu_core.placement.filters.affinity import disagreement
from npu_core.placement.filters.kubernetes import mismatch
from npu_core.placement.filters.member_classes import MemberClass
from npu_core.placement.filters.validity import invalid
from npu_core.placement.filters.verdicts import NodeRejection
from npu_core.placement.hardware import sharing, vnpu
from npu_core.placement.hardware.selection import build_of, kind_on, named_kind
from npu_core.placement.policy import Policy
from npu_core.placement.search.seating import NOT_OFFERED, MemberCandidates, Seating
from npu_core.placement.search.solver import hopeless, solve
from npu_core.placement.topology.nslb1 import Nslb1
from npu_core.placement.topology.nslb2 import Nslb2
from npu_core.placement.topology.superpods import SuperPods
from npu_core.placement.topology.switches import Switches
from npu_core.placement.topology.tree import Arrangement
from npu_core.plans import Placement, Plan, Refusal, Request
from npu_core.shapes import DYNAMIC_VNPU

LOAD_BUCKETS = 20


@dataclass(frozen=True, slots=True)
class Ranking:
    placements: tuple[Placement, ...] = ()  # best first
    refusal: Refusal | None = None  # set when there is no placement
    refused: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def plan(request: Request, nodes: Mapping[str, Node], policy: Policy) -> Plan | Refusal:
    """Placements come in the order of `request.members`."""
    if refusal := invalid(request, nodes, policy) or disagreement(request.members, nodes):
        return refusal
    seating = Seating(request, nodes, policy, list(nodes.values()))
    rule = _topology_rule(seating)
    loose = [
        member_class
        for member_class in seating.classes
        if not (rule and member_class.shape.resource)
    ]
    others = [want for member_class in loose for want in _anywhere(seating, member_class)]
    for tried, arrangement in enumerate(rule.arrangements() if rule else [Arrangement(())]):
        if solve(seating, [*arrangement.wants, *others]):
            return _finish(seating, arrangement)
        if (
            rule
            and not tried
            and any(hopeless(seating, _anywhere(seating, c)) for c in seating.classes)
        ):
            break  # no other arrangement can help
        # Members outside the rule look at every node again.
        seating.steps -= len(nodes) // 10 if rule and others else 0
    refusal = _explain(seating, rule, others)
    if seating.steps <= 0:
        gave_up = f"{refusal.reason} The search stopped after {policy.search_steps} steps."
        return replace(refusal, reason=gave_up, gave_up=True)
    return refusal


def rank_nodes(
    request: Request, nodes: Mapping[str, Node], policy: Policy, among: Iterable[str]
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
    want = MemberCandidates(member, member_class, (), block=0 if member_class.block_nodes else -1)
    bars = {
        name: NodeRejection("unknown", "node is not known yet")
        for name in names
        if name not in nodes
    }
    bars |= member_class.bars
    placements = []
    for name in member_class.fits:
        verdict = NOT_OFFERED if name in member.refused else seating.judge(want, name)
        if isinstance(verdict, NodeRejection):
            bars[name] = verdict
        else:
            placements.append(seating.placement(want, name, verdict))
    home, avoid = seating.home(member, member_class), request.avoid
    placements.sort(
        key=lambda p: (p.node != home, p.node in avoid, nodes[p.node].sub_healthy, -p.score, p.node)
    )
    refused = {name: bar.text for name, bar in bars.items()}
    if not placements:
        refusal = replace(refusals.no_room(1, 0, member.shape, bars.values()), nodes=refused)
    return Ranking(tuple(placements), refusal, refused, tuple(seating.scale.warnings))


def stands_alone(request: Request) -> bool:
    """Whether the request has one member, and no topology rule chooses its node."""
    options = request.options
    ruled = options.tor_affinity or options.service
    return len(request.members) == 1 == request.npu_pods and not ruled


def judged_by_signature(request: Request) -> bool:
    """Whether nodes with equal `node_signature` are equally good for the lone member."""
    shape = request.members[0].shape
    personal = shape.group or request.layout or request.avoid or depends_on_neighbours(request)
    return not personal and shape.resource not in ("", DYNAMIC_VNPU)


def depends_on_neighbours(request: Request) -> bool:
    """Whether any pod that comes or goes can change the answer, although it frees nothing."""
    shapes = (member.shape for member in request.members)
    return bool(request.options.soft_share) or any(
        shape.anti_affinity or shape.pod_affinity or shape.spread or shape.host_ports
        for shape in shapes
    )


def may_share(placement: Placement, tenant: Tenant) -> bool:
    """Whether the two may be on one chip. That the chip has room for both is the plan's concern."""
    if placement.template or tenant.template:
        return bool(placement.template and tenant.template)
    ours, theirs = sharing.share_in(placement.annotations), sharing.share_in(tenant.annotations)
    return bool(ours and theirs and ours.policy == theirs.policy)


def suitable_nodes(request: Request, nodes: Mapping[str, Node], policy: Policy) -> frozenset[str]:
    """The nodes whose hardware and labels suit some NPU member, however full or ill they are."""
    found: set[str] = set()
    for shape in {member.shape for member in request.members if member.shape.resource}:
        named = named_kind(request.options, shape, policy.kinds)
        named = None if isinstance(named, Refusal) else named
        for node in nodes.values():
            if node.resource != shape.resource or mismatch(shape, node):
                continue
            kind = kind_on(build_of(node), named, policy.kinds)
            if shape.resource == DYNAMIC_VNPU or (
                not isinstance(kind, NodeRejection)
                and shape.count in kind.valid_sizes(request.npu_pods > 1)
            ):
                found.add(node.name)
    return frozenset(found)


def node_signature(node: Node) -> Hashable:
    """Equal for nodes that give an ungrouped pod the same chips and the same built-in score."""
    slices: Hashable = None
    if node.resource == DYNAMIC_VNPU:
        cuts = sorted(
            (t.chips, t.template, t.shape.count, t.annotations.get(vnpu.REAL_CHIPS, ""))
            for t in node.tenants
        )
        slices = vnpu.model_of(node.labels), node.unhealthy, tuple(cuts)
    return (
        build_of(node),
        node.chips,
        node.free,
        node.network_unhealthy,
        node.sub_healthy,
        node.withheld,
        node.ready,
        node.pressured,
        None if node.load is None else round(node.load * LOAD_BUCKETS),
        tuple(
            (hold.job, hold.priority, hold.created, hold.needed, hold.chips.get(node.name, 0))
            for hold in node.holds
        ),
        slices,
    )


def _topology_rule(seating: Seating) -> SuperPods | Switches | None:
    request = seating.request
    member_class = next(
        (member_class for member_class in seating.classes if member_class.shape.resource), None
    )
    if member_class and member_class.block_nodes and request.npu_pods > 1:
        seating.apart = True
        return SuperPods(seating, member_class.block_nodes)
    if member_class and request.options.tor_affinity:
        seating.apart = True
        return Nslb2(seating) if seating.policy.nslb_version == "2.0" else Nslb1(seating)
    return None


def _anywhere(seating: Seating, member_class: MemberClass) -> list[MemberCandidates]:
    names, block = seating.ranked(member_class), 0 if member_class.block_nodes else -1
    return [
        MemberCandidates(m, member_class, names, seating.home(m, member_class), block)
        for m in member_class.members
    ]


def _finish(seating: Seating, arrangement: Arrangement) -> Plan:
    placements = {placement.member.key: placement for placement in seating.placements}
    if arrangement.annotate:
        with_chips = [placement for placement in placements.values() if placement.chips]
        annotations = arrangement.annotate(with_chips)
        for each in with_chips:
            placements[each.member.key] = replace(each, annotations=annotations[each.node])
    ordered = tuple(placements[member.key] for member in seating.request.members)
    return Plan(ordered, tuple(seating.scale.warnings))


def _explain(
    seating: Seating, rule: SuperPods | Switches | None, wants: list[MemberCandidates]
) -> Refusal:
    if rule is None:
        return refusals.shortfall(seating) or refusals.crowded(seating, wants)
    refusal = rule.refusal()
    shortfall = None if refusal.permanent else refusals.shortfall(seating)
    if shortfall is None:
        what = "super-pod" if isinstance(rule, SuperPods) else "switch"
        return replace(
            refusal, nodes=refusals.by_node(seating, f"the job's {what} rule is not met")
        )
    if isinstance(rule, SuperPods) and rule.short():
        causes = shortfall.reason[shortfall.reason.index("Blocked by") :]
        return replace(refusal, reason=f"{refusal.reason} {causes}", nodes=shortfall.nodes)
    return shortfall
