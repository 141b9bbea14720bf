"""A request's members, cut into the nested runs that a set of rules asks for."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from npu_core.placement.search.seating import MemberCandidates
from npu_core.placement.topology.domains import Domain
from npu_core.placement.topology.rules import Rule


@dataclass(eq=False, slots=True)
class Cut:
    """The members of one run of ranks."""

    depth: int
    parent: "Cut | None"
    wants: list[MemberCandidates] = field(default_factory=list)
    children: dict[int, "Cut"] = field(default_factory=dict)
    odd: list[MemberCandidates] = field(default_factory=list)  # fit other nodes than most do
    pinned: Domain | None = None  # where its placed members are
    former: Domain | None = None  # where most of it ran before
    returns: bool = False  # it fits there again
    weight: int = 0  # what its domain owes it: pods, or whole inner runs
    whole: bool = False  # unpinned, without odd members, and as large as any such run of its level
    domain: Domain | None = None

    def below(self, key: Callable[["Cut"], tuple[int, ...]] | None = None) -> Iterator["Cut"]:
        """Every run within this one, each just before its own inner runs."""
        inner = self.children.values()
        for child in sorted(inner, key=key) if key else inner:
            yield child
            yield from child.below(key)

    def signature(self) -> Hashable:
        """Equal for runs that could swap places."""
        if self.children:
            return tuple(child.signature() for child in self.children.values())
        return tuple((id(want.nodes), want.member.refused, want.row) for want in self.wants)


def cut(wants: Sequence[MemberCandidates], rules: Sequence[Rule]) -> Cut:
    top = Cut(-1, None)
    for want in sorted(wants, key=lambda want: want.member.rank):
        run = top
        for depth, rule in enumerate(rules):
            number = rule.run_of(want.member.rank)
            run = run.children.get(number) or run.children.setdefault(number, Cut(depth, run))
            run.wants.append(want)
    return top


def weigh(runs: Sequence[Cut]) -> int:
    """Marks the whole runs of one level, once its inner levels are done. Returns their weight."""
    plain = []
    for run in runs:
        inner = run.children.values()
        run.weight = sum(child.whole for child in inner) if inner else len(run.wants)
        if not (run.pinned or run.odd) and all(child.whole for child in inner):
            plain.append(run)
    most = max((run.weight for run in plain), default=1)
    for run in plain:
        run.whole = run.weight == most
    return most
