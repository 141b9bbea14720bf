"""Seat every member: greedily if that works, else by matching, else by bounded backtracking."""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from npu_core.placement.filters.affinity import HOSTNAME, domain
from npu_core.placement.filters.company import Attraction
from npu_core.placement.filters.kubernetes import clashing_port
from npu_core.placement.filters.member_classes import MemberClass
from npu_core.placement.hardware.fit import Fit
from npu_core.placement.search import counting
from npu_core.placement.search.matching import match
from npu_core.placement.search.seating import MemberCandidates, Order, Seating
from npu_core.plans import Refusal


class _Queue:
    """The best node for the next of several equal wants.

    Untouched nodes keep their order, so only those with a member on them are weighed again.
    """

    def __init__(self, seating: Seating, want: MemberCandidates) -> None:
        self._seating, self._want = seating, want
        self._fresh = [name for name in reversed(want.nodes) if name not in seating.touched]
        self._used: list[Order] = []
        self._crowds = seating.crowds
        self._unweighed = [name for name in want.nodes if name in seating.touched]

    def _order(self, name: str) -> Order | None:
        seating, want = self._seating, self._want
        fit = seating.judge(want, name)
        return (
            seating.order(want.member_class, seating.node(name), fit)
            if isinstance(fit, Fit)
            else None
        )

    def _weigh(self, names: Sequence[str]) -> None:
        for name in names:
            if order := self._order(name):
                heapq.heappush(self._used, order)

    def _pop(self) -> str:
        while self._fresh and self._used:
            order = self._order(self._fresh[-1])
            if order:
                return self._fresh.pop() if order < self._used[0] else heapq.heappop(self._used)[-1]
            self._fresh.pop()
        if self._used:
            return heapq.heappop(self._used)[-1]
        return self._fresh.pop() if self._fresh else ""

    def seat(self, want: MemberCandidates) -> bool:
        if self._crowds is not self._seating.crowds:
            names = [order[-1] for order in self._used]
            self._crowds, self._used = self._seating.crowds, []
            self._weigh(names)
        self._weigh(self._unweighed)
        passed = []
        while (name := self._pop()) and not self._seating.seat(want, name):
            if name in want.member.refused:
                passed.append(name)
        self._fresh += [each for each in reversed(passed) if each not in self._seating.touched]
        self._unweighed = [each for each in (*passed, name) if each in self._seating.touched]
        return bool(name)


class _Rotation:
    """A queue for each domain of pod affinity or spread, since each placement opens some."""

    def __init__(self, seating: Seating, want: MemberCandidates) -> None:
        keys = [key for rule in want.member_class.obeys for key in rule.keys]
        lists: dict[tuple[str | None, ...], list[str]] = {}
        for name in want.nodes:
            lists.setdefault(tuple(domain(seating.nodes[name], key) for key in keys), []).append(
                name
            )
        self._seating, self._lists = seating, deque(lists.values())
        self._queues: dict[str, _Queue] = {}

    def seat(self, want: MemberCandidates) -> bool:
        for _ in range(len(self._lists)):
            names = self._lists[0]
            self._lists.rotate(-1)
            if not self._seating.unmet(want, names[0]):
                if names[0] not in self._queues:
                    self._queues[names[0]] = _Queue(self._seating, want._replace(nodes=names))
                if self._queues[names[0]].seat(want):
                    return True
        return False


def greedy(seating: Seating, wants: Sequence[MemberCandidates]) -> list[MemberCandidates]:
    """Place each member on its best node. Returns the members that found none."""
    queues: dict[tuple[int, int], _Queue | _Rotation] = {}
    while True:
        standing = []
        for want in _go_home(seating, wants):
            key = id(want.nodes), want.row
            if key not in queues:
                queues[key] = (_Rotation if _is_social(want) else _Queue)(seating, want)
            if not queues[key].seat(want):
                standing.append(want)
        # Under pod affinity or spread, later members may have opened a domain to earlier ones.
        if len(standing) == len(wants) or not any(map(_is_social, standing)):
            return standing
        wants = standing


def _is_social(want: MemberCandidates) -> bool:
    return bool(want.member_class.obeys) and not want.relaxed


def _turn(want: MemberCandidates) -> tuple[bool, int, int]:
    """Those that others must be near come first, then the largest, then the hardest to place."""
    each = want.member_class
    follows = any(isinstance(r, Attraction) and r not in each.counted_by for r in each.obeys)
    return follows, -each.shape.count, len(each.fits)


def _go_home(seating: Seating, wants: Sequence[MemberCandidates]) -> list[MemberCandidates]:
    return [want for want in wants if not (want.home and seating.seat(want, want.home))]


def solve(seating: Seating, wants: Sequence[MemberCandidates], steps_to_leave: int = 0) -> bool:
    """Seats them all, or leaves the seating empty."""
    wants = sorted(wants, key=_turn)
    if not greedy(seating, wants):
        return True
    tried = {placement.member.key: placement.node for placement in seating.placements}
    seating.rewind()
    if hopeless(seating, wants):
        return False
    separated = counting.in_separate_domains(seating, wants)
    if isinstance(separated, Refusal):
        return False
    if any(one is not other for one, other in zip(separated, wants, strict=True)):
        if not greedy(seating, separated):
            return True
        seating.rewind()
    loners = _loners(seating, wants)
    lone = [want for want in wants if want.member_class in loners]
    start = {i: tried[want.member.key] for i, want in enumerate(lone) if want.member.key in tried}
    matched = match(lone, start)
    if matched is None:
        return False
    housed = [want._replace(home=matched[index]) for index, want in enumerate(lone)]
    if not greedy(seating, housed + [want for want in wants if want.member_class not in loners]):
        return True
    seating.rewind()
    away = _go_home(seating, wants)
    if len(seating) and _backtrack(seating, away, (seating.steps + steps_to_leave) // 2):
        return True
    seating.rewind()
    found = _backtrack(seating, wants, steps_to_leave)
    seating.gave_up |= not found and seating.steps <= steps_to_leave
    return found


def _capacity(seating: Seating, want: MemberCandidates, most: int) -> int:
    """How many like this fit, up to `most`, whatever kube-scheduler offered. They stay seated."""
    plain = MemberCandidates(
        replace(want.member, refused=frozenset()), want.member_class, want.nodes, relaxed=True
    )
    queue = _Queue(seating, plain)
    return next((seated for seated in range(most) if not queue.seat(plain)), most)


def hopeless(seating: Seating, wants: Sequence[MemberCandidates]) -> bool:
    """Whether counting shows that they cannot all be placed."""
    alike: dict[int, list[MemberCandidates]] = {}
    for want in wants:
        alike.setdefault(id(want.nodes), []).append(want)
    for first, *rest in alike.values():
        own = {key for rival, key in first.member_class.rivals if rival is first.member_class}
        # Across two overlapping topologies, a greedy count can fall short of the true one.
        if len(own - {HOSTNAME}) < 2:
            short = _capacity(seating, first, len(rest) + 1) <= len(rest)
            seating.rewind()
            if short:
                return True
    return counting.too_few_chips(seating, wants) or counting.too_skewed(seating, wants)


def _loners(seating: Seating, wants: Sequence[MemberCandidates]) -> list[MemberClass]:
    """The most members, by class, of which no two can share a node."""
    classes = counting.classes_in(wants)
    alone = {each for each in classes if counting.all_alone(seating, [each])}

    def apart(one: MemberClass, other: MemberClass) -> bool:
        repelled = (other, HOSTNAME) in one.rivals or clashing_port(one.shape, other.shape)
        return {one, other} <= alone or bool(repelled)

    def size(clique: list[MemberClass]) -> int:
        return sum(len(each.members) for each in clique)

    return max(counting.cliques(classes, apart), key=size, default=[])


def _backtrack(seating: Seating, wants: Sequence[MemberCandidates], steps_to_leave: int) -> bool:
    base = len(seating)
    chosen: list[int] = []
    position = 0
    while len(chosen) < len(wants):
        want = wants[len(chosen)]
        if seating.steps <= steps_to_leave or (position >= len(want.nodes) and not chosen):
            seating.rewind()
            return False
        if position >= len(want.nodes):
            position = chosen.pop() + 1
            seating.rewind(base + len(chosen))
            continue
        seating.steps -= 1
        if not seating.seat(want, want.nodes[position]):
            position += 1
            continue
        chosen.append(position)
        # Equal members are interchangeable, so only one order of them is tried.
        if len(chosen) < len(wants) and not _equal(want, wants[len(chosen)]):
            position = 0
    return True


def _equal(one: MemberCandidates, other: MemberCandidates) -> bool:
    """Under pod affinity or spread, the order in which nodes are taken matters."""
    same = one.nodes is other.nodes and one.row == other.row and not one.member_class.obeys
    return same and one.member.refused == other.member.refused
