"""The top-of-rack switches, and the nodes under each that a job could use."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from npu_core.placement.filters.member_classes import MemberClass
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.plans import Member, Placement

Annotate = Callable[[Sequence[Placement]], Mapping[str, Mapping[str, str]]]


class Arrangement(NamedTuple):
    """Rules propose these, best first, and the planner seats the first that works."""

    wants: Sequence[MemberCandidates]
    annotate: Annotate | None = None  # node -> annotations for the NPU pod on it


class SwitchTree:
    """Under each switch, the nodes where some NPU member fits, best first."""

    def __init__(self, seating: Seating) -> None:
        self.seating = seating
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
        self.leaves: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for c in self.classes for name in seating.ranked(c)):
            branch = self.branch(name)
            if branch is not None and name not in seating.hosts:
                self.leaves.setdefault(branch, []).append(name)

    def branch(self, name: str) -> str | None:
        node = self.seating.nodes.get(name)
        return node.switch.ip if node and node.switch else None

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
