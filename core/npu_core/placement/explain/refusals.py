"""Turn the reasons of many nodes into one that a person can act on."""

from collections import Counter
from collections.abc import Iterable, Mapping

from npu_core.placement.filters.verdicts import NodeRejection, counted
from npu_core.placement.search.seating import NOT_OFFERED, ONE_PER_NODE, MemberCandidates, Seating
from npu_core.placement.search.solver import greedy
from npu_core.plans import Refusal
from npu_core.shapes import DYNAMIC_VNPU, Shape

SHOWN = 3
GANG_TOO_LARGE = "the rest of the gang does not fit"
# Rules that a user chose come first, and nodes that were never meant for the job last.
_ELSEWHERE = {"no-npus": 4, "selector": 3, "kind": 2, "size": 2, "accelerator-type": 1}
_TELLING = {"group": -1, "anti-affinity": -1, "held": -1, "reserved": -1, "network": -1}


def pods(number: int, shape: Shape) -> str:
    unit = "AI core" if shape.resource == DYNAMIC_VNPU else "NPU"
    size = f"of {counted(shape.count, unit)}" if shape.resource else "without NPUs"
    return f"{counted(number, 'pod')} {size}"


def no_room(needed: int, available: int, shape: Shape, bars: Iterable[NodeRejection]) -> Refusal:
    weights = _ELSEWHERE | _TELLING
    tally = sorted(
        Counter(bars).items(), key=lambda it: (weights.get(it[0].code, 0), -it[1], it[0])
    )
    causes = "; ".join(f"{bar.text} ({counted(nodes, 'node')})" for bar, nodes in tally[:SHOWN])
    causes = causes or f"the cluster has no {'further ' if available else ''}nodes"
    room = f"Needs room for {pods(needed, shape)}; there is room for {available}."
    reason = f"{room} Blocked by: {causes}."
    return Refusal(tally[0][0].code if tally else "no-nodes", reason)


def shortfall(seating: Seating) -> Refusal | None:
    """The first cohort that does not fit even with the cluster to itself."""
    for member_class in seating.classes:
        names = sorted(member_class.fits)
        wants = [MemberCandidates(member, member_class, names) for member in member_class.members]
        if refusal := _fill(seating, wants):
            return refusal
    return None


def crowded(seating: Seating, wants: list[MemberCandidates]) -> Refusal:
    """Each cohort fits alone, but not all of them together."""
    refusal = _fill(seating, wants) or Refusal("gang", "The pods do not fit together.")
    reason = refusal.reason.replace(";", " beside the job's other pods;", 1)
    return Refusal(refusal.code, reason, nodes=refusal.nodes)


def _fill(seating: Seating, wants: list[MemberCandidates]) -> Refusal | None:
    standing = greedy(seating, wants)
    refusal = None
    if standing:
        want = standing[0]
        member_class, bars = want.member_class, dict(want.member_class.bars)
        for name in member_class.fits:
            # On a node that the job itself has filled, being full is the better reason.
            verdict = member_class.judge(seating.node(name)) if name in seating.touched else None
            verdict = verdict if isinstance(verdict, NodeRejection) else seating.judge(want, name)
            bars[name] = verdict if isinstance(verdict, NodeRejection) else NOT_OFFERED
        needed = len(member_class.members)
        available = needed - sum(each.member_class is member_class for each in standing)
        # A node that the job's own pods would fill is room, and no obstacle.
        rules = {*_TELLING, ONE_PER_NODE.code}
        blocking = (b for n, b in bars.items() if n not in seating.touched or b.code in rules)
        found = no_room(needed, available, member_class.shape, blocking)
        texts = {name: bar.text for name, bar in bars.items()}
        texts |= dict.fromkeys(seating.touched, GANG_TOO_LARGE)
        refusal = Refusal(found.code, found.reason, nodes=texts)
    seating.rewind()
    return refusal


def by_node(seating: Seating, otherwise: str) -> Mapping[str, str]:
    bars = seating.classes[0].bars
    return {name: bars[name].text if name in bars else otherwise for name in seating.nodes}
