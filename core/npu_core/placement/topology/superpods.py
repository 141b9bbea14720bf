"""Blocks of consecutive ranks, each inside one physical super-pod."""

from collections import Counter
from collections.abc import Iterator, Mapping

from npu_core.placement.filters.member_classes import MemberClass
from npu_core.placement.filters.verdicts import counted
from npu_core.placement.search.matching import match
from npu_core.placement.search.seating import Seating
from npu_core.placement.topology.tree import Arrangement, Tree
from npu_core.plans import Member, Refusal


def share_out(free: Mapping[int, int], size: int, blocks: int, spare: int) -> list[int]:
    """A super-pod for each of as many blocks as fit while leaving `spare` nodes in each.

    The roomiest are used until one can hold all the rest, and then the tightest that can.
    """
    room = {pod: (nodes - spare) // size for pod, nodes in free.items() if nodes - spare >= size}
    roomiest = sorted(room, key=lambda pod: (-room[pod], free[pod], pod))
    chosen: list[int] = []
    for index, pod in enumerate(roomiest):
        left = blocks - len(chosen)
        if room[pod] >= left:
            enough = (other for other in roomiest[index:] if room[other] >= left)
            return chosen + [min(enough, key=lambda other: (free[other], other))] * left
        chosen += [pod] * room[pod]
    return chosen


class SuperPods:
    def __init__(self, seating: Seating, size: int) -> None:
        self._seating, self._size = seating, size
        self._tree = tree = Tree(seating, lambda n: n.super_pod if n.super_pod >= 0 else None)
        self._blocks: dict[int, list[tuple[Member, MemberClass]]] = {}
        for member, member_class in tree.members:
            self._blocks.setdefault(member.rank // size, []).append((member, member_class))
        self._fixed: dict[int, int] = {}
        for placed in tree.placed:
            block, pod = placed.member.rank // size, tree.branch(placed.node)
            if block in self._blocks and pod is not None:
                self._fixed.setdefault(block, pod)
        # With equal members, counting nodes is enough to know that a block fits.
        self._alike = len(tree.classes) == 1 and not any(m.refused for m, _ in tree.members)

    def arrangements(self) -> Iterator[Arrangement]:
        """Depth first over blocks. The first descent takes every block's favourite."""
        if self.short() or not (self._alike or self._each_fits_somewhere()):
            return
        favourites = self._favourites()
        order = [*favourites, *(block for block in self._blocks if block not in favourites)]
        guests: dict[int, list[int]] = {pod: [] for pod in self._tree.leaves}
        chosen: list[int] = []
        choices = [self._choices(order[0], favourites)]
        while choices and self._seating.steps > 0:
            block, pod = order[len(chosen)], next(choices[-1], None)
            if pod is None:
                choices.pop()
            elif self._holds(pod, [*guests[pod], block]):
                guests[pod].append(block)
                chosen.append(pod)
                if len(chosen) < len(order):
                    choices.append(self._choices(order[len(chosen)], favourites))
                    continue
                yield self._arrangement(guests)
                self._seating.steps -= len(self._tree.members)
            else:
                self._seating.steps -= len(self._blocks[block]) * (1 + len(guests[pod]))
                continue
            if chosen:
                guests[chosen.pop()].pop()

    def refusal(self) -> Refusal:
        size = counted(self._size, "node")
        reason = self.short() or (
            f"Needs {counted(len(self._blocks), 'block')} of {size}, each within one super-pod; "
            "enough nodes are free, but not ones that suit every pod of a block."
        )
        return Refusal("super-pod", reason)

    def short(self) -> str:
        """Why counting alone rules the job out, or nothing."""
        free = {pod: len(names) for pod, names in self._tree.leaves.items()}
        for block, pod in self._fixed.items():
            needed, there = len(self._blocks[block]), free.get(pod, 0)
            if there < needed:
                return (
                    f"Block {block} needs {counted(needed, 'more node')} in super-pod {pod}, "
                    f"where its other ranks run; {there} can be used."
                )
            free[pod] = there - needed
        sizes = [len(self._blocks[block]) for block in self._blocks if block not in self._fixed]
        for size in set(sizes):
            needed = sum(each >= size for each in sizes)
            room = sum(nodes // size for nodes in free.values())
            if room < needed:
                return (
                    f"Needs {counted(needed, 'block')} of {counted(size, 'node')}, each within "
                    f"one super-pod; there is room for {room}, with "
                    f"{counted(sum(free.values()), 'usable node')} in "
                    f"{counted(len(free), 'super-pod')}."
                )
        return ""

    def _each_fits_somewhere(self) -> bool:
        pods = self._tree.leaves
        return all(any(self._holds(pod, [block]) for pod in pods) for block in self._blocks)

    def _favourites(self) -> dict[int, int]:
        """Block -> super-pod, the strongest claims first."""
        leaves, size = self._tree.leaves, self._size
        free = {pod: len(names) for pod, names in leaves.items()}
        favourites: dict[int, int] = {}
        for block, pod in (*self._fixed.items(), *self._former()):
            if block not in favourites and free.get(pod, 0) >= len(self._blocks[block]):
                favourites[block] = pod
                free[pod] -= len(self._blocks[block])
        shunned = {pod: sum(map(self._seating.shunned, names)) for pod, names in leaves.items()}
        waiting = [block for block in self._blocks if block not in favourites]
        # Spares go before shunned nodes do, and one at a time, so no super-pod is bared early.
        for spare in (*range(self._seating.policy.spare_nodes, -1, -1), None):
            usable = free if spare is None else {p: n - shunned[p] for p, n in free.items()}
            pods = share_out(usable, size, len(waiting), spare or 0)
            for block, pod in zip(waiting, pods, strict=False):
                favourites[block] = pod
                free[pod] -= size
            waiting = waiting[len(pods) :]
        return favourites

    def _former(self) -> list[tuple[int, int]]:
        """Where blocks ran before, the least damaged first."""
        seating, found = self._seating, []
        for block, members in self._blocks.items():
            ranks = range(block * self._size, (block + 1) * self._size)
            pods = [self._tree.branch(seating.request.layout.get(rank, "")) for rank in ranks]
            for pod, _ in Counter(pod for pod in pods if pod is not None).most_common(1):
                lost = sum(
                    not seating.home(member, member_class) for member, member_class in members
                )
                found.append((lost, block, pod))
        return [(block, pod) for _, block, pod in sorted(found)]

    def _choices(self, block: int, favourites: Mapping[int, int]) -> Iterator[int]:
        if block in favourites:
            yield favourites[block]
        if block not in self._fixed:
            leaves = self._tree.leaves
            others = (pod for pod in leaves if pod != favourites.get(block))
            yield from sorted(others, key=lambda pod: (-len(leaves[pod]), pod))

    def _holds(self, pod: int, blocks: list[int]) -> bool:
        names = self._tree.leaves[pod]
        if sum(len(self._blocks[block]) for block in blocks) > len(names):
            return False
        members = (pair for block in blocks for pair in self._blocks[block])
        return self._alike or match(self._tree.wants(members, names), {}) is not None

    def _arrangement(self, guests: Mapping[int, list[int]]) -> Arrangement:
        wants = []
        for pod, blocks in guests.items():
            if blocks:
                members = (pair for block in sorted(blocks) for pair in self._blocks[block])
                wants += self._tree.wants(members, self._tree.leaves[pod])
        return Arrangement([want._replace(block=want.member.rank // self._size) for want in wants])
