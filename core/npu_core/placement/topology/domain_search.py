"""Give each run of ranks a domain, under one set of nested rules.

The tree counts the nodes that most members fit. For whole runs of such members that count is
exact, so their first choice always works. The other runs go first, and may need backtracking.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from npu_core.placement.filters.kubernetes import preference
from npu_core.placement.reasons import NodeRejection, NotNow
from npu_core.placement.search.counting import NODES_PER_STEP, all_alone, classes_in, seats
from npu_core.placement.search.matching import extend
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.placement.search.solver import greedy
from npu_core.placement.topology.cuts import Cut, cut, weigh
from npu_core.placement.topology.domains import ANY, CLEAN, GRADES, Domain
from npu_core.placement.topology.levels import Key
from npu_core.placement.topology.rules import RuleSet
from npu_core.plans import Placement, Refusal

# When the search meets a dead end, this many sorts of member are each counted on their own.
SORTS_COUNTED = 4


class _Guests(NamedTuple):
    """The odd members in one innermost domain, and which node each could have."""

    anywhere: list[MemberCandidates]
    owners: dict[str, int]
    aside: list[MemberCandidates]  # the same members, kept to nodes that the tree does not count
    owners_aside: dict[str, int]


class Nesting:
    def __init__(
        self,
        seating: Seating,
        rule_set: RuleSet,
        wants: Sequence[MemberCandidates],
        placed: Sequence[Placement],
        related: Collection[str] = (),
    ) -> None:
        self._seating, self._set, self._placed = seating, rule_set, placed
        self._rules, self._wants = rule_set.rules, wants
        self._root, self._top = Domain(""), cut(wants, rule_set.rules)
        self._runs = sorted(self._top.below(), key=lambda run: run.depth)
        self._sorts = self._sort_members()
        self._lists: dict[int, dict[Domain, list[str]]] = {}
        self._guests: dict[Domain, list[_Guests]] = {}
        self._dead_ends: dict[Hashable, set[Domain]] = {}
        self._pin()
        self._leaves = self._locate_nodes()
        self._count()
        for name in related:
            for domain in self._path(name):
                domain.related += 1
        self._pinned = [run for run in self._runs if run.pinned]
        entered = [self._enter(run, run.pinned) for run in self._pinned if run.pinned]
        self.possible = all(entered) and self._root.has_room(0, ANY)

    @property
    def clean(self) -> bool:
        """Whether, by count, it can do without shunned nodes."""
        domains = (self._root, *(run.pinned for run in self._pinned if run.pinned))
        return all(domain.has_room(0, CLEAN) for domain in domains)

    def arrangements(self, steps_to_leave: int = 0) -> Iterator[list[MemberCandidates]]:
        """The members, each confined to a domain. Depth first, so the best comes first."""
        if not self.possible:
            return
        order, seating, counted = self._order(), self._seating, False
        if not order:
            yield self._confined()
            return
        choices = [self._choices(order[0])]
        while choices and seating.steps > steps_to_leave:
            run = order[len(choices) - 1]
            if run.domain:
                self._leave(run)
                seating.steps -= 1
            if (domain := next(choices[-1], None)) is None:
                choices.pop()
                if not counted and not self._each_sort_possible():
                    return
                counted = True
            elif not self._enter(run, domain):
                continue
            elif len(choices) < len(order):
                choices.append(self._choices(order[len(choices)]))
            else:
                yield self._confined()
                seating.steps -= len(self._wants)

    def shortage(self) -> Refusal | None:
        """What counting alone shows to be missing."""
        for run in reversed(self._pinned):
            if (domain := run.pinned) and not domain.has_room(0, ANY):
                key = domain.key
                name = "/".join(map(str, key)) if isinstance(key, tuple) else key
                level = self._rules[run.depth].level.name
                usable = domain.taken * domain.supply[ANY] // domain.owed
                return NotNow.DOMAIN_FULL.of(domain.taken, level, name, usable)
        refusals = map(self._shortage_at, reversed(range(len(self._rules))))
        return next(filter(None, refusals), None)

    def _shortage_at(self, depth: int) -> Refusal | None:
        runs = [run for run in self._runs if run.depth == depth and not run.pinned]
        size = max((len(run.wants) for run in runs), default=0)
        runs = [run for run in runs if len(run.wants) == size]
        domains = {leaf.path[depth] for leaf in self._leaves}
        usable = [domain.free for domain in domains]
        if whole := all(run.whole for run in runs):
            room = sum(domain.room[ANY] for domain in domains)
        else:
            room = sum(free // size for free in usable)
        if room >= len(runs):
            return None
        rule = self._rules[depth]
        level, most = rule.level.name, max(usable, default=0)
        if len(runs) > 1:
            facts = size, level, room, sum(usable), len(domains), level
            return NotNow.FEW_DOMAINS.of(len(runs), rule.noun, *facts)
        if most < size or not (whole and runs[0].children):
            return NotNow.NO_DOMAIN.of(size, level, most)
        inner = len(next(iter(runs[0].children.values())).wants)
        return NotNow.NO_NESTING.of(size, level, inner, self._rules[depth + 1].level.name)

    def _sort_members(self) -> list[tuple[frozenset[str], list[MemberCandidates]]]:
        """The members by the nodes that they may take, the most common sort first."""
        nodes, allowed = self._seating.nodes, dict[Hashable, frozenset[str]]()
        sorts: dict[frozenset[str], list[MemberCandidates]] = {}
        for want in self._wants:
            key = id(want.nodes), want.member.refused
            if key not in allowed:
                names = frozenset(want.nodes) - want.member.refused
                if self._set.needs_network:
                    names = frozenset(n for n in names if want.member_class.linked(nodes[n]))
                allowed[key] = next((known for known in sorts if known == names), names)
            sorts.setdefault(allowed[key], []).append(want)
        return sorted(sorts.items(), key=lambda sort: -len(sort[1]))

    def _pin(self) -> None:
        for placement in self._placed:
            outer = self._top
            for rule, domain in zip(self._rules, self._path(placement.node), strict=False):
                if not (inner := outer.children.get(rule.run_of(placement.member.rank))):
                    break
                inner.pinned, outer = inner.pinned or domain, inner

    def _path(self, name: str) -> list[Domain]:
        """The node's domains, as far down as it has any."""
        node, path, domain = self._seating.nodes.get(name), [], self._root
        for rule in self._rules:
            if node is None or isinstance(key := rule.level.locate(node), NodeRejection):
                break
            if key not in domain.children:
                domain.children[key] = Domain(key, domain)
            domain = domain.children[key]
            path.append(domain)
        return path

    def _locate_nodes(self) -> dict[Domain, list[str]]:
        """The nodes that some member may take, by innermost domain."""
        nodes, locators = self._seating.nodes, [rule.level.locate for rule in self._rules]
        known: dict[tuple[Key | NodeRejection, ...], Domain | None] = {}
        leaves: dict[Domain, list[str]] = {}
        leaf_of: dict[str, Domain] = {}
        for name in frozenset().union(*(names for names, _ in self._sorts)):
            node = nodes[name]
            keys = tuple([locate(node) for locate in locators])
            if keys not in known:
                path = self._path(name)
                known[keys] = path[-1] if len(path) == len(keys) else None
            if leaf := known[keys]:
                leaf_of[name] = leaf
                leaves.setdefault(leaf, []).append(name)
        for want in self._wants:
            if id(want.nodes) not in self._lists:
                lists = self._lists[id(want.nodes)] = {}
                for name in filter(leaf_of.__contains__, want.nodes):
                    lists.setdefault(leaf_of[name], []).append(name)
        return leaves

    def _count(self) -> None:
        seating, classes = self._seating, classes_in(self._wants)
        # Members that can share a node cannot be matched to nodes, so for them the count is loose.
        matched = len(self._sorts) > 1 and all_alone(seating, classes)
        odd = {want.member.key for _, wants in self._sorts[1:] for want in wants if matched}
        for run in self._runs if odd else ():
            run.odd = [want for want in run.wants if want.member.key in odd]
        depths = reversed(range(len(self._rules)))
        per_run = [weigh([run for run in self._runs if run.depth == at]) for at in depths][::-1]
        homes, common = {want.home for want in self._wants}, self._sorts[0][0]
        shape = classes[0].shape
        heeded = shape.preferred and seating.policy.multiplier("affinity") > 0
        for leaf, names in self._leaves.items():
            usable = counted = clean = 0
            preferred = 0.0
            for name in names:
                usable += (pods := seats(seating, classes, name))
                preferred += pods * preference(shape, seating.nodes[name]) if heeded else 0
                if not odd or name in common:
                    counted += pods
                    clean += 0 if seating.shunned(name) and name not in homes else pods
            spare = self._set.spare(seating.nodes[names[0]])
            leaf.supply = [clean - spare, clean - spare // 2, clean, counted]
            for domain, weight in zip(leaf.path, per_run, strict=True):
                domain.usable += usable
                domain.preferred += preferred
                domain.per_run = weight
            leaf.owe(0)
        self._top.domain = self._root
        self._root.owe(sum(run.whole for run in self._top.children.values()))

    def _enter(self, run: Cut, domain: Domain) -> bool:
        """Whether everything still fits. Either way, `_leave` undoes it."""
        assert domain.parent
        run.domain, suited = domain, True
        domain.taken += len(run.wants)
        domain.owe(run.weight)
        domain.parent.owe(-run.whole)
        if run.odd and not run.children:
            suited = self._add_guests(run.odd, domain)
        return suited and not domain.overdrawn()

    def _leave(self, run: Cut) -> None:
        domain, run.domain = run.domain, None
        assert domain
        assert domain.parent
        if run.odd and not run.children:
            stack = self._guests[domain]
            domain.owe(len(stack.pop().owners_aside) - len(stack[-1].owners_aside))
        domain.taken -= len(run.wants)
        domain.owe(-run.weight)
        domain.parent.owe(run.whole)

    def _add_guests(self, wants: list[MemberCandidates], leaf: Domain) -> bool:
        """An odd member on a node that the tree does not count needs none that it does."""
        stack = self._guests.setdefault(leaf, [_Guests([], {}, [], {})])
        before, common = stack[-1], self._sorts[0][0]
        anywhere = [self._within(want, leaf) for want in wants]
        aside = [
            w._replace(nodes=[name for name in w.nodes if name not in common]) for w in anywhere
        ]
        after = _Guests(
            before.anywhere + anywhere,
            dict(before.owners),
            before.aside + aside,
            dict(before.owners_aside),
        )
        stack.append(after)
        leaf.owe(-extend(after.aside, after.owners_aside, len(before.aside)))
        return extend(after.anywhere, after.owners, len(before.anywhere)) == len(wants)

    def _within(self, want: MemberCandidates, leaf: Domain) -> MemberCandidates:
        names = self._lists[id(want.nodes)].setdefault(leaf, [])
        return want._replace(
            nodes=names, home=want.home if want.home and want.home in names else ""
        )

    def _confined(self) -> list[MemberCandidates]:
        return [
            self._within(want, run.domain)
            for run in self._runs
            if run.domain and not run.children
            for want in run.wants
        ]

    def _each_sort_possible(self) -> bool:
        return len(self._sorts) == 1 or all(
            Nesting(self._seating, self._set, wants, self._placed).possible
            for _, wants in self._sorts[:SORTS_COUNTED]
        )

    def _order(self) -> list[Cut]:
        """The runs that the counts do not cover, then those that return, then the rest."""
        returning = [run for run in self._returning() if run.whole]
        runs = list(self._top.below(lambda run: (not run.returns, -len(run.wants), -len(run.odd))))
        uncounted = [run for run in runs if not (run.whole or run.pinned)]
        return [*uncounted, *returning, *(run for run in runs if run.whole and not run.returns)]

    def _returning(self) -> list[Cut]:
        """The runs that fit their former domains again, the least damaged first."""
        layout = self._seating.request.layout
        before = {w.member.key: w.home or layout.get(w.member.rank, "") for w in self._wants}
        paths = {key: self._path(name) for key, name in before.items() if name}
        for run in (run for run in self._runs if paths and not run.pinned):
            found = (
                paths.get(want.member.key, ())[run.depth : run.depth + 1] for want in run.wants
            )
            for domain, _ in Counter(each for one in found for each in one).most_common(1):
                run.former = domain
        known = [run for run in self._runs if run.former]
        returning = []
        for run in sorted(known, key=lambda run: (run.depth, sum(not w.home for w in run.wants))):
            if run.former and run.parent and run.former.parent is run.parent.domain:
                run.returns = self._enter(run, run.former) and run.former.has_room(0, CLEAN)
                if run.returns:
                    returning.append(run)
                else:
                    self._leave(run)
        for run in reversed(returning):
            self._leave(run)
        return returning

    def _choices(self, run: Cut) -> Iterator[Domain]:
        """A domain that led one run nowhere is no better for a sibling that is just like it."""
        dead_ends = self._dead_ends_of(run) if self._dead_ends else set()
        tried: list[Domain] = []
        for domain in self._candidates(run):
            if domain not in dead_ends:
                yield domain
                dead_ends = dead_ends if tried else self._dead_ends_of(run)
                dead_ends.add(domain)
                tried.append(domain)
        dead_ends.difference_update(tried)

    def _dead_ends_of(self, run: Cut) -> set[Domain]:
        return self._dead_ends.setdefault((run.parent, run.signature()), set())

    def _candidates(self, run: Cut) -> Iterator[Domain]:
        """Best first, with repeats. Spare nodes are spent before shunned ones are."""
        parent, prefer = run.parent and run.parent.domain, self._rules[run.depth].prefer
        assert parent

        def holds(domain: Domain, grade: int) -> bool:
            aside = len(run.odd) if grade == ANY and not run.children else 0
            return domain.has_room(run.weight - aside, grade) and domain.free >= len(run.wants)

        if run.returns and run.former and run.former.parent is parent:
            yield run.former
        elif prefer.sticky and not run.former and parent.latest and holds(*parent.latest):
            yield parent.latest[0]
        for grade in GRADES:
            if self._dead_ends:
                self._seating.steps -= len(parent.children) // NODES_PER_STEP // len(GRADES)
            roomy = [domain for domain in parent.children.values() if holds(domain, grade)]
            roomy.sort(key=lambda each: (prefer.key(each, grade), each.key))
            roomy.sort(
                key=lambda each: (each is not run.former, -min(each.preferred, len(run.wants)))
            )
            for domain in roomy:
                parent.latest = domain, grade
                yield domain


class SeatedNesting(Nesting):
    """Also seats each run as it chooses its domain, and so sees rules that tie runs together.

    Those are switch positions, spread and anti-affinity. It can miss a placement, because it tries
    only one way to seat each run.
    """

    def __init__(
        self,
        seating: Seating,
        rule_set: RuleSet,
        wants: Sequence[MemberCandidates],
        placed: Sequence[Placement],
        related: Collection[str],
    ) -> None:
        self._seated_before: dict[Cut, int] = {}
        super().__init__(seating, rule_set, wants, placed, related)

    def first(self) -> list[MemberCandidates] | None:
        """The members, each with the node to try first. It spends at most half the steps."""
        seating = self._seating
        wants = next(self.arrangements(seating.steps // 2), None)
        homes = {each.member.key: each.node for each in seating.placements}
        seating.rewind()
        return wants and [want._replace(home=homes[want.member.key]) for want in wants]

    def _enter(self, run: Cut, domain: Domain) -> bool:
        self._seated_before[run] = len(self._seating)
        if not super()._enter(run, domain):
            return False
        wants = () if run.children else run.wants
        return not greedy(self._seating, [self._within(want, domain) for want in wants])

    def _leave(self, run: Cut) -> None:
        self._seating.rewind(self._seated_before[run])
        super()._leave(run)

    def _dead_ends_of(self, run: Cut) -> set[Domain]:
        """A domain that is closed to one run can be open to the next."""
        return set()
