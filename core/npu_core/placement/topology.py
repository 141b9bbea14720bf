"""The topology tree: the cluster, its branches (super-pods or switches), and their nodes.

A topology rule proposes arrangements, best first. The planner seats the first that works.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from npu_core.nodes import Node
from npu_core.placement.cohorts import Cohort
from npu_core.placement.seating import Seating, Want
from npu_core.plans import Member, Placement

Branch = TypeVar("Branch", bound=Hashable)
Annotate = Callable[[Sequence[Placement]], Mapping[str, Mapping[str, str]]]


class Arrangement(NamedTuple):
    wants: Sequence[Want]
    annotate: Annotate | None = None  # node -> annotations for the NPU pod on it


class Tree(Generic[Branch]):
    """Under each branch, the nodes where some NPU member fits, best first."""

    def __init__(self, seating: Seating, branch_of: Callable[[Node], Branch | None]) -> None:
        self.seating, self._branch_of = seating, branch_of
        self.cohorts = [cohort for cohort in seating.cohorts if cohort.shape.resource]
        self.members: list[tuple[Member, Cohort]] = sorted(
            ((member, cohort) for cohort in self.cohorts for member in cohort.members),
            key=lambda pair: (pair[0].rank, pair[0].key),
        )
        self.placed = [each for each in seating.request.placed if each.member.shape.resource]
        taken = {each.node for each in self.placed}
        self.leaves: dict[Branch, list[str]] = {}
        for name in dict.fromkeys(name for c in self.cohorts for name in seating.ranked(c)):
            branch = branch_of(seating.nodes[name])
            if branch is not None and name not in taken:
                self.leaves.setdefault(branch, []).append(name)

    def branch(self, name: str) -> Branch | None:
        node = self.seating.nodes.get(name)
        return self._branch_of(node) if node else None

    def wants(self, members: Iterable[tuple[Member, Cohort]], names: Sequence[str]) -> list[Want]:
        """These members, confined to these nodes."""
        lists: dict[Cohort, list[str]] = {}
        allowed, wants = set(names), []
        for member, cohort in members:
            if cohort not in lists:
                lists[cohort] = [name for name in names if name in cohort.fits]
            home = self.seating.home(member, cohort)
            wants.append(Want(member, cohort, lists[cohort], home if home in allowed else ""))
        return wants
