"""Give each run of ranks a domain, under one set of nested rules.

Where the pods are alike, the tree's counts are exact, so the first choices always work. Runs that
are short, and pods that fit different nodes, are settled by matching and by backtracking.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from npu_core.placement.reasons import NodeRejection, NotNow
from npu_core.placement.search.counting import all_alone, seats
from npu_core.placement.search.matching import match
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.placement.topology.domains import ANY, CLEAN, GRADES, Domain
from npu_core.placement.topology.levels import Key
from npu_core.placement.topology.rules import RuleSet
from npu_core.plans import Placement, Refusal

# When the search meets a dead end, this many sorts of member are each counted on their own.
SORTS_COUNTED = 4


@dataclass(eq=False, slots=True)
class _Run:
    depth: int
    parent: "_Run | None"
    wants: list[MemberCandidates] = field(default_factory=list)
    children: dict[int, "_Run"] = field(default_factory=dict)
    pinned: Domain | None = None  # where its placed members are
    former: Domain | None = None  # where most of it ran before
    returns: bool = False  # it fits there again
    weight: int = 0  # what its domain owes it: pods, or whole inner runs
    whole: bool = False  # free to go anywhere, and as large as any such run of its level
    domain: Domain | None = None


def _sort_of(want: MemberCandidates) -> Hashable:
    """Equal for members that may go to the same nodes."""
    return id(want.nodes), want.member.refused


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
        self._sorts = {_sort_of(want): want for want in wants}
        self._root, self._top = Domain(""), _Run(-1, None)
        self._leaves: dict[tuple[Key | NodeRejection, ...], Domain | None] = {}
        self._lists: dict[int, dict[Domain, list[str]]] = {}
        self._runs = self._cut_runs()
        self._count_nodes()
        for name in related:
            for domain in self._path(name):
                domain.related += 1
        classes = {want.member_class for want in self._sorts.values()}
        self._needs_matching = len(self._sorts) > 1 and all_alone(seating, classes)
        self._picky: dict[tuple[Domain, Hashable], bool] = {}
        self._matched: dict[Domain, list[tuple[list[MemberCandidates], dict[int, str]]]] = {}
        self._dead_ends: dict[Hashable, set[Domain]] = {}
        self._top.domain = self._root
        self._root.owe(self._top.weight)
        self._pinned = [run for run in self._runs if run.pinned]
        entered = [self._enter(run, run.pinned) for run in self._pinned if run.pinned]
        self.possible = all(entered) and self._root.has_room(0, ANY)

    @property
    def clean(self) -> bool:
        """Whether, by count, it can do without shunned nodes."""
        domains = (self._root, *(run.pinned for run in self._pinned if run.pinned))
        return all(domain.has_room(0, CLEAN) for domain in domains)

    def arrangements(self) -> Iterator[list[MemberCandidates]]:
        """The members, each confined to a domain. Depth first, so the best comes first."""
        if not self.possible:
            return
        order, seating, counted = self._order(), self._seating, False
        if not order:
            yield self._confined()
            return
        choices = [self._choices(order[0])]
        while choices and seating.steps > 0:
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
        for depth in reversed(range(len(self._rules))):
            if refusal := self._shortage_at(depth):
                return refusal
        return None

    def _shortage_at(self, depth: int) -> Refusal | None:
        runs = [run for run in self._runs if run.depth == depth and run.whole]
        domains = {leaf.path[depth] for leaf in self._leaves.values() if leaf and leaf.names}
        room = sum(domain.room[ANY] for domain in domains)
        if room >= len(runs):
            return None
        rule, size = self._rules[depth], len(runs[0].wants)
        level, usable = rule.level.name, [domain.free for domain in domains]
        if len(runs) > 1:
            facts = size, level, room, sum(usable), len(domains), level
            return NotNow.FEW_DOMAINS.of(len(runs), rule.noun, *facts)
        if max(usable, default=0) < size or not runs[0].children:
            return NotNow.NO_DOMAIN.of(size, level, max(usable, default=0))
        inner = next(iter(runs[0].children.values()))
        return NotNow.NO_NESTING.of(
            size, level, len(inner.wants), self._rules[depth + 1].level.name
        )

    def _cut_runs(self) -> list[_Run]:
        """Outer runs come before inner ones."""
        by_depth: list[list[_Run]] = [[] for _ in self._rules]
        for want in sorted(self._wants, key=lambda want: want.member.rank):
            run = self._top
            for depth, rule in enumerate(self._rules):
                number = rule.run_of(want.member.rank)
                if number not in run.children:
                    run.children[number] = _Run(depth, run)
                    by_depth[depth].append(run.children[number])
                run = run.children[number]
                run.wants.append(want)
        for placement in self._placed:
            outer = self._top
            for rule, domain in zip(self._rules, self._path(placement.node), strict=False):
                if not (inner := outer.children.get(rule.run_of(placement.member.rank))):
                    break
                inner.pinned, outer = inner.pinned or domain, inner
        self._per_run = [self._weigh(runs) for runs in reversed(by_depth)][::-1]
        self._top.weight = sum(run.whole for run in self._top.children.values())
        return [run for runs in by_depth for run in runs]

    @staticmethod
    def _weigh(runs: list[_Run]) -> int:
        """Marks the whole runs of one level, and returns their weight."""
        free = []
        for run in runs:
            inner = run.children.values()
            run.weight = sum(child.whole for child in inner) if inner else len(run.wants)
            if not run.pinned and all(child.whole for child in inner):
                free.append(run)
        most = max((run.weight for run in free), default=1)
        for run in free:
            run.whole = run.weight == most
        return most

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

    def _count_nodes(self) -> None:
        seating, locators = self._seating, [rule.level.locate for rule in self._rules]
        classes = list(dict.fromkeys(want.member_class for want in self._sorts.values()))
        leaf_of: dict[str, Domain] = {}
        for want in self._sorts.values():
            for name in want.nodes:
                if name in leaf_of or name in want.member.refused:
                    continue
                node = seating.nodes[name]
                if self._set.needs_network and not want.member_class.linked(node):
                    continue
                keys = tuple([locate(node) for locate in locators])
                if keys not in self._leaves:
                    path = self._path(name)
                    self._leaves[keys] = path[-1] if len(path) == len(keys) else None
                if leaf := self._leaves[keys]:
                    leaf_of[name] = leaf
                    leaf.names.append(name)
        for want in self._sorts.values():
            if id(want.nodes) not in self._lists:
                lists = self._lists[id(want.nodes)] = {}
                for name in filter(leaf_of.__contains__, want.nodes):
                    lists.setdefault(leaf_of[name], []).append(name)
        homes = {want.home for want in self._wants}
        for leaf in filter(None, self._leaves.values()):
            room = {name: seats(seating, classes, name) for name in leaf.names}
            usable = sum(room.values())
            clean = usable - sum(
                n for name, n in room.items() if seating.shunned(name) and name not in homes
            )
            spare = self._set.spare(seating.nodes[leaf.names[0]])
            leaf.supply = [clean - spare, clean - spare // 2, clean, usable]
            for domain, per_run in zip(leaf.path, self._per_run, strict=True):
                domain.usable += usable
                domain.per_run = per_run
            leaf.owe(0)

    def _enter(self, run: _Run, domain: Domain) -> bool:
        """Whether everything still fits. Either way, `_leave` undoes it."""
        run.domain = domain
        domain.taken += len(run.wants)
        if run.whole and domain.parent:
            domain.parent.owed -= 1  # settled by the next line, which updates the domains above
        domain.owe(run.weight)
        if domain.parent:
            domain.parent.owe(0)
        suited = self._match(run, domain) if self._needs_matching and not run.children else True
        return suited and not domain.overdrawn()

    def _leave(self, run: _Run) -> None:
        domain, run.domain = run.domain, None
        assert domain and domain.parent
        domain.taken -= len(run.wants)
        domain.owe(-run.weight)
        domain.parent.owe(run.whole)
        if self._needs_matching and not run.children:
            self._matched[domain].pop()

    def _match(self, run: _Run, leaf: Domain) -> bool:
        """A member that fits every node here can take whichever is left, so it needs no match."""
        stack = self._matched.setdefault(leaf, [([], {})])
        guests, matched = stack[-1]
        picky = [self._within(want, leaf) for want in run.wants if self._is_picky(want, leaf)]
        found = match(guests + picky, matched) if picky else matched
        stack.append((guests + picky if picky else guests, found or {}))
        return found is not None

    def _is_picky(self, want: MemberCandidates, leaf: Domain) -> bool:
        key = leaf, _sort_of(want)
        if key not in self._picky:
            suited = set(self._within(want, leaf).nodes) - want.member.refused
            self._picky[key] = len(suited) < len(leaf.names)
        return self._picky[key]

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
        counts = Counter(map(_sort_of, self._wants))
        for sort, _ in counts.most_common(SORTS_COUNTED if len(counts) > 1 else 0):
            wants = [want for want in self._wants if _sort_of(want) == sort]
            if not Nesting(self._seating, self._set, wants, self._placed).possible:
                return False
        return True

    def _order(self) -> list[_Run]:
        """Short runs go first, since the counts cover only whole ones. Then those that return."""
        runs = [run for run in self._runs if not run.pinned]
        returning = self._returning(runs)
        short = sorted(
            (run for run in runs if not run.whole),
            key=lambda run: (run.depth, not run.returns, -len(run.wants)),
        )

        def hardest_first(run: _Run) -> tuple[int, int, int]:
            choice = min(len(want.nodes) - len(want.member.refused) for want in run.wants)
            return choice, run.wants[0].member.rank, run.depth

        rest = sorted((run for run in runs if run.whole and not run.returns), key=hardest_first)
        return [*short, *(run for run in returning if run.whole), *rest]

    def _returning(self, runs: list[_Run]) -> list[_Run]:
        """The runs that fit their former domains again, the least damaged first."""
        layout = self._seating.request.layout
        before = {w.member.key: w.home or layout.get(w.member.rank, "") for w in self._wants}
        paths = {key: self._path(name) for key, name in before.items() if name}
        for run in runs if paths else ():
            found = (
                paths.get(want.member.key, ())[run.depth : run.depth + 1] for want in run.wants
            )
            for domain, _ in Counter(each for one in found for each in one).most_common(1):
                run.former = domain
        known = [run for run in runs if run.former]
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

    def _choices(self, run: _Run) -> Iterator[Domain]:
        """A domain that led one run nowhere is no better for a sibling that is just like it."""
        likeness: Hashable = None
        tried: list[Domain] = []
        for domain in self._candidates(run):
            if self._dead_ends:
                likeness = likeness or self._signature(run)
                if domain in self._dead_ends.get(likeness, ()):
                    continue
            yield domain
            likeness = likeness or self._signature(run)
            self._dead_ends.setdefault(likeness, set()).add(domain)
            tried.append(domain)
        if tried:
            self._dead_ends[likeness].difference_update(tried)

    @staticmethod
    def _signature(run: _Run) -> Hashable:
        return (run.parent, *((_sort_of(w), w.row) for w in run.wants)) if run.whole else run

    def _candidates(self, run: _Run) -> Iterator[Domain]:
        """Best first, with repeats. Spare nodes are spent before shunned ones are."""
        parent, prefer = run.parent and run.parent.domain, self._rules[run.depth].prefer
        assert parent

        def holds(domain: Domain, grade: int) -> bool:
            return domain.has_room(run.weight, grade) and domain.free >= len(run.wants)

        if run.returns and run.former and run.former.parent is parent:
            yield run.former
        elif prefer.sticky and not run.former and parent.latest and holds(*parent.latest):
            yield parent.latest[0]
        for grade in GRADES:
            roomy = [domain for domain in parent.children.values() if holds(domain, grade)]
            roomy.sort(key=lambda each: (each is not run.former, prefer.key(each, grade), each.key))
            for domain in roomy:
                parent.latest = domain, grade
                yield domain
