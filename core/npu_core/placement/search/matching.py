"""Bipartite matching, for members that each need a node of their own."""

from collections import deque
from collections.abc import Sequence

from npu_core.placement.search.seating import MemberCandidates


def match(wants: Sequence[MemberCandidates], start: dict[int, str]) -> dict[int, str] | None:
    """Extend `start` (index of want -> node) to all, moving as few as possible for each."""
    owners = {name: index for index, name in start.items()}
    for index in range(len(wants)):
        if index not in start and not _augment(wants, index, owners):
            return None
    return {index: name for name, index in owners.items()}


def extend(wants: Sequence[MemberCandidates], owners: dict[str, int], first: int) -> int:
    """Add the wants from `first` on to `owners` (node -> index), and count those that get one."""
    return sum(_augment(wants, index, owners) for index in range(first, len(wants)))


def _augment(wants: Sequence[MemberCandidates], first: int, owners: dict[str, int]) -> bool:
    reached_by: dict[str, int] = {}
    leaves: dict[int, str] = {}
    # Wants share lists, and a node need be looked at only once, so this pass is linear.
    unseen: dict[int, Sequence[str]] = {}
    queue = deque([first])
    while queue:
        index = queue.popleft()
        want, skipped = wants[index], []
        for name in unseen.get(id(want.nodes), want.nodes):
            if name in reached_by:
                continue
            if name in want.member.refused:
                skipped.append(name)
                continue
            reached_by[name] = index
            if name not in owners:
                while name:
                    owners[name] = reached_by[name]
                    name = leaves.get(owners[name], "")
                return True
            leaves[owners[name]] = name
            queue.append(owners[name])
        unseen[id(want.nodes)] = skipped
    return False
