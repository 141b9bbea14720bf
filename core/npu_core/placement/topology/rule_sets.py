"""Try a job's sets of nested rules in turn."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npu_core.placement.filters.member_classes import MemberClass, follows_topology
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.reasons import NodeRejection, NotNow, Why
from npu_core.placement.search.counting import NODES_PER_STEP
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.placement.topology import levels, soft
from npu_core.placement.topology.domain_search import Nesting, SeatedNesting
from npu_core.placement.topology.rules import (
    WHOLE_JOB,
    RuleSet,
    related_nodes,
    rule_sets,
    seeks_company,
)
from npu_core.plans import Placement, Refusal


def _ruled(seating: Seating) -> list[MemberClass]:
    return [each for each in seating.classes if follows_topology(each.shape, seating.request)]


def _ruling_kind(seating: Seating) -> HardwareProfile | None:
    kinds = (each.named for each in seating.classes if each.named)
    return next((kind for kind in kinds if kind.super_pod or kind.multilevel), None)


def has_nested_rules(seating: Seating) -> bool:
    """A pod that works alone needs only a node that has a place in each level."""
    request = seating.request
    options = request.options
    if not (options.network_topology or options.domain_label or _ruling_kind(seating)):
        return False
    pods = sum(len(each.members) for each in _ruled(seating))
    together = pods > 1 or request.npu_pods > 1 or request.placed
    return pods > 0 and bool(together or seeks_company(options) or options.domain_label)


class NestedRules:
    def __init__(self, seating: Seating) -> None:
        request, nodes = seating.request, seating.nodes
        self._seating = seating
        self._classes, self._block_pods = _ruled(seating), seating.block_pods
        kind, with_npus = _ruling_kind(seating), bool(self._classes[0].shape.resource)
        seating.apart = seating.apart or bool(kind and request.npu_pods > 1)
        self._placed = [p for p in request.placed if p.member.shape.resource or not with_npus]
        self._related = related_nodes(request, kind, nodes.values()) if kind else []
        self._soft = request.options.soft_super_pod and self._block_pods > 1
        self._blocks = {p.member.rank: p.block for p in self._placed if p.block >= 0}
        sets = rule_sets(request, kind, nodes.values(), seating.policy)
        if self._soft and self._blocks:
            sets = list(map(self._as_it_was_cut, sets))
        self._required = next(s for s in reversed(sets) if all(r.required for r in s.rules))
        placed = [each.node for each in self._placed]
        homes = [seating.home(member, each) for each in self._classes for member in each.members]
        # A preference is not worth moving ranks that could return to their nodes.
        self._sets = sorted(
            (each for each in sets if self._allows(each, placed)),
            key=lambda each: not self._allows(each, homes),
        )

    @property
    def node_rejection(self) -> NodeRejection:
        return Why.RULE_UNMET.of(self._name)

    @property
    def _name(self) -> str:
        return self._required.rules[-1].level.name if self._required.rules else "topology"

    def narrow(self, wants: Sequence[MemberCandidates]) -> Iterator[list[MemberCandidates]]:
        """Ways to confine the members so that every rule holds, best first."""
        ruled = [want for want in wants if want.member_class in self._classes]
        others = [want for want in wants if want.member_class not in self._classes]
        for confined in self._arrangements(ruled):
            yield [*confined, *self._in_domain_of(confined[0], others)]

    def _in_domain_of(
        self, first: MemberCandidates, others: list[MemberCandidates]
    ) -> list[MemberCandidates]:
        """A PodGroup's topology key is the one rule that also binds members without NPUs."""
        nodes, label = self._seating.nodes, self._seating.request.options.domain_label
        if not (label and others and first.nodes):
            return others
        value = nodes[first.nodes[0]].labels[label]
        inside = {name for name, node in nodes.items() if node.labels.get(label) == value}
        return [
            want._replace(
                nodes=[name for name in want.nodes if name in inside],
                home=want.home if want.home in inside else "",
            )
            for want in others
        ]

    def shortage(self) -> Refusal | None:
        if not self._required.rules:
            return None
        wants = [want for each in self._classes for want in self._seating.anywhere(each)]
        if self._soft and not self._placed:
            nodes, first = self._seating.nodes, wants[0]
            linked = sum(first.member_class.linked(nodes[name]) for name in first.nodes)
            unlinked = linked < len(wants) <= len(first.nodes)
            return self._coded(NotNow.NO_FRAGMENTS.of(len(wants), linked)) if unlinked else None
        return self._coded(Nesting(self._seating, self._required, wants, self._placed).shortage())

    def unsuited(self) -> Refusal | None:
        return self._coded(NotNow.UNSUITED.of(self._name)) if self._required.rules else None

    def _coded(self, refusal: Refusal | None) -> Refusal | None:
        return replace(refusal, code="super-pod") if refusal and self._block_pods else refusal

    def numbered(self, placements: list[Placement]) -> list[Placement]:
        """Under soft affinity, the blocks follow from where the ranks went."""
        if not self._soft:
            return placements
        nodes, ours = self._seating.nodes, [each for each in placements if each.block >= 0]
        super_pod = {
            each.member.rank: nodes[each.node].super_pod
            for each in (*self._placed, *ours)
            if each.node in nodes
        }
        blocks = soft.number_blocks(
            self._blocks,
            (each.member.rank for each in ours),
            self._block_pods,
            lambda one, other: super_pod[one] == super_pod.get(other),
        )
        return [replace(p, block=blocks[p.member.rank]) if p.block >= 0 else p for p in placements]

    def _arrangements(self, wants: list[MemberCandidates]) -> Iterator[list[MemberCandidates]]:
        # A lesser preference that keeps off shunned nodes beats a greater one that needs them.
        postponed = []
        for rule_set in self._sets:
            if not rule_set.rules:
                yield wants
            elif (nesting := self._nesting(rule_set, wants)).clean:
                yield from self._search(nesting, rule_set, wants)
            else:
                postponed.append((nesting, rule_set))
        for nesting, rule_set in postponed:
            yield from self._search(nesting, rule_set, wants)
        for rule_set in self._with_fragments(wants):
            yield from self._search(self._nesting(rule_set, wants), rule_set, wants)

    def _search(
        self, nesting: Nesting, rule_set: RuleSet, wants: list[MemberCandidates]
    ) -> Iterator[list[MemberCandidates]]:
        """If the best arrangement cannot be seated, some other rule is in the way."""
        seating = self._seating
        # A mere preference must leave steps for the rules that the job has to keep.
        preferred = not all(rule.required for rule in rule_set.rules)
        arrangements = nesting.arrangements(seating.steps * 3 // 4 if preferred else 0)
        if best := next(arrangements, None):
            yield best
            guided = SeatedNesting(seating, rule_set, wants, self._placed, self._related)
            if seated := guided.first():
                yield seated
            yield from arrangements

    def _nesting(self, rule_set: RuleSet, wants: list[MemberCandidates]) -> Nesting:
        self._seating.steps -= len(wants[0].nodes) // NODES_PER_STEP
        return Nesting(self._seating, rule_set, wants, self._placed, self._related)

    def _with_fragments(self, wants: list[MemberCandidates]) -> Iterator[RuleSet]:
        if self._soft and any(rule.noun == "block" for rule in self._required.rules):
            first, nodes = wants[0], self._seating.nodes
            ranks = sorted(want.member.rank for want in wants)
            offered = (nodes[name] for name in first.nodes if name not in first.member.refused)
            usable = filter(first.member_class.linked, offered)
            if not self._blocks.keys() & ranks:  # a hot-switch backup stays with its old pod
                yield from soft.with_fragments(self._required, ranks, self._blocks, usable)

    def _as_it_was_cut(self, rule_set: RuleSet) -> RuleSet:
        ranks = (member.rank for each in self._classes for member in each.members)
        blocks = soft.number_blocks(self._blocks, ranks, self._block_pods)
        rules = (r._replace(uneven=blocks) if r.noun == "block" else r for r in rule_set.rules)
        return rule_set._replace(rules=tuple(rules))

    def _allows(self, rule_set: RuleSet, names: list[str]) -> bool:
        """Whether pods on these nodes leave the set's preferences within reach."""
        nodes = [node for name in names if (node := self._seating.nodes.get(name))]
        return all(
            len({(levels.tree_name(node), rule.level.locate(node)) for node in nodes}) < 2
            for rule in rule_set.rules
            if rule.pods == WHOLE_JOB and not rule.required
        )
