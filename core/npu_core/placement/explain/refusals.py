"""Turn the rejections of many nodes into one refusal that a person can act on."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from npu_core.placement.reasons import NodeRejection, NotNow, PodSize, Why, blocked_by
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.placement.search.solver import greedy
from npu_core.plans import Refusal

SHOWN = 3
# Rules that a user chose come first, and nodes that were never meant for the job last.
_ELSEWHERE = {"no-npus": 4, "selector": 3, "kind": 2, "size": 2, "accelerator-type": 1}
_TELLING = dict.fromkeys(
    (
        *("group", "anti-affinity", "pod-affinity", "spread", "host-port"),
        *(
            "family",
            "held",
            "quota",
            "reserved",
            "network",
            "topology-label",
            "volume",
            "one-per-node",
        ),
    ),
    -1,
)

Causes = list[tuple[NodeRejection, int]]


class Shortfall(NamedTuple):
    """Fewer members of one class fit than are needed."""

    needed: int
    available: int
    size: PodSize
    causes: Causes
    nodes: Mapping[str, str]

    def refusal(self, why: NotNow = NotNow.ROOM) -> Refusal:
        refusal = why.of(self.needed, self.size, self.available)
        return replace(
            refusal,
            code=self.causes[0][0].code if self.causes else refusal.code,
            reason=f"{refusal.reason} {blocked_by(self.causes, bool(self.available))}",
            nodes=self.nodes,
        )


def main_causes(rejections: Iterable[NodeRejection]) -> Causes:
    weights = _ELSEWHERE | _TELLING
    tally = Counter(rejections).items()
    return sorted(tally, key=lambda it: (weights.get(it[0].code, 0), -it[1], it[0].text))[:SHOWN]


def shortfall(seating: Seating) -> Shortfall | None:
    """The first class of members that does not fit even with the cluster to itself."""
    for each in seating.classes:
        names = sorted(each.fits)
        wants = [MemberCandidates(member, each, names, relaxed=True) for member in each.members]
        if found := _fill(seating, wants):
            return found
    return None


def crowded(seating: Seating) -> Refusal:
    """Each class fits alone, but not all of them together."""
    found = _fill(seating, [want for each in seating.classes for want in seating.anywhere(each)])
    if not found:
        return NotNow.TOGETHER.of()
    return found.refusal(NotNow.ROOM_TOGETHER if seating.classes[1:] else NotNow.ROOM)


def by_rule(seating: Seating, refusal: Refusal, otherwise: NodeRejection) -> Refusal:
    """A rule's refusal, with what keeps the other nodes from being used."""
    rejections = seating.classes[0].rejections
    nodes = {name: rejections.get(name, otherwise).text for name in seating.nodes}
    others = (each for name, each in rejections.items() if name not in seating.hosts)
    causes = [] if refusal.permanent else main_causes(others)
    reason = f"{refusal.reason} {blocked_by(causes, True)}" if causes else refusal.reason
    return replace(refusal, reason=reason, nodes=nodes)


def _fill(seating: Seating, wants: list[MemberCandidates]) -> Shortfall | None:
    standing = greedy(seating, wants)
    found = None
    if standing:
        want = standing[0]
        member_class = want.member_class
        rejections = member_class.rejections | {
            name: _rejection(seating, want, name) for name in member_class.fits
        }
        needed = len(member_class.members)
        available = needed - sum(each.member_class is member_class for each in standing)
        # A node that the job's own pods would fill is room, and no obstacle.
        blocking = (
            rejection
            for name, rejection in rejections.items()
            if name not in seating.touched or rejection.code in _TELLING
        )
        texts = {name: rejection.text for name, rejection in rejections.items()}
        texts |= dict.fromkeys(seating.touched, Why.GANG_TOO_LARGE.of().text)
        found = Shortfall(needed, available, member_class.size, main_causes(blocking), texts)
    seating.rewind()
    return found


def _rejection(seating: Seating, want: MemberCandidates, name: str) -> NodeRejection:
    # On a node that the job itself has filled, being full is the better reason.
    verdict = want.member_class.judge(seating.node(name)) if name in seating.touched else None
    verdict = verdict if isinstance(verdict, NodeRejection) else seating.judge(want, name)
    if isinstance(verdict, NodeRejection):
        return verdict
    return seating.unmet(want, name) or Why.NOT_OFFERED.of()
