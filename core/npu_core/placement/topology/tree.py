"""The topology tree: the cluster, its branches (super-pods or switches), and their nodes.

A topology rule proposes arrangements, best first. The planner seats the first that works.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from npu_core.nodes import Node
from npu_core.placement.filters.member_classes import MemberClass
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.plans import Member, Placement

Branch = TypeVar("Branch", bound=Hashable)
Annotate = Callable[[Sequence[Placement]], Mapping[str, Mapping[str, str]]]


class Arrangement(NamedTuple):
    wants: Sequence[MemberCandidates]
    annotate: Annotate | None = None  # node -> annotations for the NPU pod on it


class Tree(Generic[Branch]):
    """Under each branch, the nodes where some NPU member fits, best first."""

    def __init__(self, seating: Seating, branch_of: Callable[[Node], Branch | None]) -> None:
        self.seating, self._branch_of = seating, branch_of
        self.classes = [
            member_class for member_class in seating.classes if member_class.shape.resource
        ]
        self.members: list[tuple[Member, MemberClass]] = sorted(
            (
                (member, member_class)
                for member_class in self.classes
                for member in member_class.members
            ),
            key=lambda pair: (pair[0].rank, pair[0].key),
        )
        self.placed = [each for each in seating.request.placed if each.member.shape.resource]
        taken = {each.node for each in self.placed}
        self.leaves: dict[Branch, list[str]] = {}
        for name in dict.fromkeys(name for c in self.classes for name in seating.ranked(c)):
            branch = branch_of(seating.nodes[name])
            if branch is not None and name not in taken:
                self.leaves.setdefault(branch, []).append(name)

    def branch(self, name: str) -> Branch | None:
        node = self.seating.nodes.get(name)
        return self._branch_of(node) if node else None

    def wants(
        self, members: Iterable[tuple[Member, MemberClass]], names: Sequence[str]
    ) -> list[MemberCandidates]:
        """These members, confined to these nodes."""
        lists: dict[MemberClass, list[str]] = {}
        allowed, wants = set(names), []
        for member, member_class in members:
            if member_class not in lists:
                lists[member_class] = [name for name in names if name in member_class.fits]
            home = self.seating.home(member, member_class)
            wants.append(
                MemberCandidates(
                    member, member_class, lists[member_class], home if home in allowed else ""
                )
            )
        return wants
