"""The scratch state of one decision: the members placed so far. Nothing outside it is changed."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from npu_core.nodes import Node, occupy
from npu_core.placement.filters.affinity import domain, group_count
from npu_core.placement.filters.member_classes import (
    ANTI_AFFINITY,
    MemberClass,
    add_constraints,
    classes_of,
)
from npu_core.placement.hardware.fit import Fit
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.reasons import NodeRejection, Why
from npu_core.placement.scoring.weighers import ScoredNode, Scorer
from npu_core.placement.topology.reserve import Reserve, is_idle_in_super_pod
from npu_core.plans import Member, Placement, Request

ONE_PER_NODE = Why.ONE_PER_NODE.of()

Order = tuple[bool, bool, bool, bool, float, str]


class MemberCandidates(NamedTuple):
    """A member and the nodes that topology leaves it, best first. Equals share one list."""

    member: Member
    member_class: MemberClass
    nodes: Sequence[str]
    home: str = ""  # tried before any other
    row: int = -1  # members of one row need different positions under their switches
    relaxed: bool = False  # ignore pod affinity and spread among the members, to get a bound


class _Seat(NamedTuple):
    placement: Placement
    member_class: MemberClass
    before: Node | None
    marks: list[Hashable]
    crowds: dict[str, int]


class Seating:
    def __init__(
        self,
        request: Request,
        nodes: Mapping[str, Node],
        policy: PlacementPolicy,
        offered: Sequence[Node] | None = None,
    ) -> None:
        self.request, self.nodes, self.policy = request, nodes, policy
        self.steps = policy.search_steps
        self.gave_up = False  # some arrangement was dropped before its search had ended
        self.apart = False  # set by topology rules that give every NPU pod its own node
        self.touched: dict[str, Node] = {}
        self.hosts = {
            placed.node
            for placed in request.placed
            if (shape := placed.member.shape).resource and request.in_collective(shape.count)
        }
        self.marks: Counter[Hashable] = Counter(("npu", name) for name in self.hosts)
        self._seats: list[_Seat] = []
        among = list(nodes.values()) if offered is None else offered
        repels = any(member.shape.anti_affinity for member in request.members)
        self.classes = classes_of(request, policy, list(nodes.values()) if repels else among)
        add_constraints(
            self.classes, request.namespace, nodes.values(), offered=offered is not None
        )
        self.block_pods = max((each.block_pods for each in self.classes), default=0)
        # Nodes that other ranks ran on are left to those ranks, should they come back.
        self._former = frozenset(request.layout.values())
        self.crowds: dict[str, int] = {}  # group -> the most members on any candidate
        for member_class in self.classes:
            member_class.keep_to_domain(nodes)
            member_class.screen(among)
            if group := member_class.shape.group:
                counts = [
                    group_count(group, nodes[name], request.job) for name in member_class.fits
                ]
                self.crowds[group.name] = max([self.crowds.get(group.name, 0), *counts])
        usable = dict.fromkeys(name for member_class in self.classes for name in member_class.fits)
        self.scorer = Scorer(request, [nodes[name] for name in usable], policy)
        self._ranked: dict[MemberClass, list[str]] = {}

    def __len__(self) -> int:
        return len(self._seats)

    @property
    def placements(self) -> list[Placement]:
        return [seat.placement for seat in self._seats]

    def ranked(self, member_class: MemberClass) -> list[str]:
        """The nodes that fit before anyone is seated, best first."""
        if member_class not in self._ranked:
            nodes = self.nodes
            orders = [
                self.order(member_class, nodes[name], fit)
                for name, fit in member_class.fits.items()
            ]
            self._ranked[member_class] = [order[-1] for order in sorted(orders)]
        return self._ranked[member_class]

    def anywhere(self, member_class: MemberClass) -> list[MemberCandidates]:
        """Its members, free to take any node that fits them."""
        names = self.ranked(member_class)
        return [
            MemberCandidates(member, member_class, names, self.home(member, member_class))
            for member in member_class.members
        ]

    def home(self, member: Member, member_class: MemberClass) -> str:
        """Where the layout wants the member, if it can go there and has no cause to leave."""
        name = self.request.layout.get(member.rank, "")
        valid = name in member_class.fits and name not in member.refused
        stays = valid and not (name in self.request.avoid or self.nodes[name].suspect)
        return name if stays else ""

    def shunned(self, name: str) -> bool:
        node = self.nodes[name]
        if name in self.request.avoid or node.sub_healthy or node.suspect:
            return True
        return node.pressured and self.policy.multiplier("pressure") > 0

    def needs_own_node(self, member_class: MemberClass, fit: Fit) -> bool:
        """Whether the member shares its node with none of the job's other such members."""
        ruled = self.apart and self.request.in_collective(member_class.shape.count)
        return bool(fit.chips) and (fit.alone or ruled)

    def node(self, name: str) -> Node:
        return self.touched.get(name) or self.nodes[name]

    def order(self, member_class: MemberClass, node: Node, fit: Fit) -> Order:
        return self.order_by(self.scorer.score(self._candidate(member_class, node, fit)), node)

    def order_by(self, score: float, node: Node) -> Order:
        name, doubted = node.name, node.sub_healthy or node.suspect
        avoided, former = name in self.request.avoid, name in self._former
        return avoided, doubted, former, self.in_reserve(node), -score, name

    def in_reserve(self, node: Node) -> bool:
        return is_idle_in_super_pod(node) and node in self._reserve

    @cached_property
    def _reserve(self) -> Reserve:
        """A gang with blocks minds the spare nodes as it chooses its super-pods."""
        pods = sum(bool(member.shape.resource) for member in self.request.members)
        in_blocks = self.block_pods and self.request.npu_pods > 1
        return Reserve(self.nodes.values(), 0 if in_blocks else pods, self.policy)

    def judge(self, want: MemberCandidates, name: str) -> Fit | NodeRejection:
        """Whether the member fits there now. A rejection stands however many more are seated.

        `refused` is left to callers, since it differs by pod.
        """
        member_class, marks = want.member_class, self.marks
        fit = member_class.fits.get(name)
        if fit is None:
            return member_class.rejections[name]
        node = self.node(name)
        if marks.get(("npu", name)) and self.needs_own_node(member_class, fit):
            return ONE_PER_NODE
        for rival, key in member_class.rivals:
            if marks.get((rival, key, domain(node, key))):
                return ANTI_AFFINITY
        if want.row >= 0 and node.switch and marks.get((want.row, node.switch.position)):
            return Why.SAME_POSITION.of()
        return member_class.judge(node) if name in self.touched else fit

    def unmet(self, want: MemberCandidates, name: str) -> NodeRejection | None:
        """Pod affinity or spread that keeps the member out, at least until others are placed."""
        member_class = want.member_class
        for rule in () if want.relaxed else member_class.obeys:
            if rejection := rule.rejection(self.nodes[name], rule in member_class.counted_by):
                return rejection
        return None

    def placement(self, want: MemberCandidates, name: str, fit: Fit) -> Placement:
        shares = self.scorer.shares(self._candidate(want.member_class, self.node(name), fit))
        block = -1
        if self.block_pods and fit.chips:
            block = want.member.rank // self.block_pods if self.request.npu_pods > 1 else 0
        annotations = want.member_class.annotations
        return Placement(
            want.member, name, fit.chips, fit.template, block, fit.kind, annotations, shares
        )

    def seat(self, want: MemberCandidates, name: str) -> bool:
        fit = self.judge(want, name)
        if isinstance(fit, NodeRejection) or name in want.member.refused:
            return False
        node, member_class = self.node(name), want.member_class
        if member_class.obeys and self.unmet(want, name):
            return False
        for rule in member_class.counted_by:
            rule.add(node, 1)
        marks: list[Hashable] = (
            [("npu", name)] if self.needs_own_node(want.member_class, fit) else []
        )
        for key in {key for _, key in member_class.rivals}:
            if (value := domain(node, key)) is not None:
                marks.append((member_class, key, value))
        if want.row >= 0 and node.switch:
            marks.append((want.row, node.switch.position))
        placement = self.placement(want, name, fit)
        self._seats.append(
            _Seat(placement, member_class, self.touched.get(name), marks, self.crowds)
        )
        for mark in marks:
            self.marks[mark] += 1
        self.touched[name] = node = occupy(node, [self.request.tenant(placement)])
        if group := member_class.shape.group:
            here = group_count(group, node, self.request.job)
            if here > self.crowds[group.name]:
                self.crowds = self.crowds | {group.name: here}
        return True

    def rewind(self, length: int = 0) -> None:
        while len(self._seats) > length:
            placement, member_class, before, marks, self.crowds = self._seats.pop()
            for rule in member_class.counted_by:
                rule.add(self.nodes[placement.node], -1)
            for mark in marks:
                self.marks[mark] -= 1
            if before:
                self.touched[placement.node] = before
            else:
                del self.touched[placement.node]

    def _candidate(self, member_class: MemberClass, node: Node, fit: Fit) -> ScoredNode:
        group, value = member_class.shape.group, 1.0
        if group and (most := self.crowds[group.name]):
            share = group_count(group, node, self.request.job) / most
            value = share if group.policy == "soft-affinity" else 1 - share
        load, pods = self.scorer.usual_load, self.request.npu_pods
        return ScoredNode(node, fit, value, load, member_class.shape, pods)
