"""Upper bounds on what fits. They settle most refusals, which spares those the search."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence

from npu_core.placement.filters.affinity import HOSTNAME, domain
from npu_core.placement.filters.company import Balance
from npu_core.placement.filters.member_classes import MemberClass
from npu_core.placement.reasons import NotNow
from npu_core.placement.search.matching import match
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.plans import Refusal

# Looking at this many nodes costs about as much as one step of backtracking.
NODES_PER_STEP = 10


def classes_in(wants: Iterable[MemberCandidates]) -> list[MemberClass]:
    return list(dict.fromkeys(want.member_class for want in wants))


def all_alone(seating: Seating, classes: Iterable[MemberClass]) -> bool:
    """Whether each of their members needs a node to itself."""
    return all(
        each.shape.resource and all(seating.needs_own_node(each, fit) for fit in each.fits.values())
        for each in classes
    )


def seats(seating: Seating, classes: Iterable[MemberClass], name: str) -> int:
    """The most members of these classes that one node could take."""
    alone = sharing = 0
    for each in classes:
        if (fit := each.fits.get(name)) is None:
            continue
        if seating.needs_own_node(each, fit):
            alone = name not in seating.hosts
            continue
        node = seating.nodes[name]
        limits = [node.room.get(key, 0) // amount for key, amount in each.shape.requests if amount]
        limits += [node.free.bit_count() // each.chips] if each.chips else []
        sharing += min([len(each.members), *limits])
    return alone + sharing


def too_few_chips(seating: Seating, wants: Sequence[MemberCandidates]) -> bool:
    lists = {id(want.nodes): want.nodes for want in wants}
    names = {name for nodes in lists.values() for name in nodes}
    free = sum(seating.nodes[name].free.bit_count() for name in names)
    return sum(want.member_class.chips for want in wants) > free


def cliques(
    classes: Collection[MemberClass], apart: Callable[[MemberClass, MemberClass], bool]
) -> Iterator[list[MemberClass]]:
    """Groups of classes among which every two members are `apart`."""
    left = [each for each in classes if len(each.members) == 1 or apart(each, each)]
    while left:
        clique: list[MemberClass] = []
        for each in left:
            if all(apart(each, other) for other in clique):
                clique.append(each)
        yield clique
        left = [each for each in left if each not in clique]


def in_separate_domains(
    seating: Seating, wants: Sequence[MemberCandidates]
) -> list[MemberCandidates] | Refusal:
    """Confine members that repel each other across a zone or the like to one domain each."""
    confined, classes = list(wants), classes_in(wants)
    for key in sorted({key for each in classes for _, key in each.rivals} - {HOSTNAME}):
        groups: dict[Hashable, dict[str, list[str]]] = {}
        for clique in cliques(classes, lambda one, other: (other, key) in one.rivals):  # noqa: B023
            indexes, domains = [], []
            for index, want in enumerate(wants):
                if want.member_class in clique:
                    sort = id(want.nodes), want.member.refused
                    if sort not in groups:
                        groups[sort] = _by_domain(seating, want, key)
                    # A node without the label is in no domain, so any number can go there.
                    if "" not in groups[sort]:
                        indexes.append(index)
                        domains.append(groups[sort])
            asks = [wants[i]._replace(nodes=list(d)) for i, d in zip(indexes, domains, strict=True)]
            if (matched := match(asks, {})) is None:
                usable = {value for each in domains for value in each}
                return NotNow.REPELLED.of(len(asks), key, len(usable))
            for at, index in enumerate(indexes if len(indexes) > 1 else ()):
                confined[index] = wants[index]._replace(nodes=domains[at][matched[at]], home="")
    return confined


def too_few_domains(seating: Seating) -> Refusal | None:
    """Asked before anything else, since it needs no ranking of the nodes."""
    classes = seating.classes
    wide = any(key != HOSTNAME for each in classes for _, key in each.rivals)
    if not wide or any(len(each.fits) < len(each.members) for each in classes):
        return None  # too few nodes is the better reason
    lists = {each: list(each.fits) for each in seating.classes}
    wants = [MemberCandidates(m, each, lists[each]) for each in lists for m in each.members]
    found = in_separate_domains(seating, wants)
    return found if isinstance(found, Refusal) else None


def _by_domain(seating: Seating, want: MemberCandidates, key: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in want.nodes:
        if name not in want.member.refused:
            value = domain(seating.nodes[name], key)
            found.setdefault("" if value is None else f"{key}={value}", []).append(name)
    return found


def too_skewed(seating: Seating, wants: Sequence[MemberCandidates]) -> bool:
    """Whether a domain with little room caps the others below what the members need."""
    classes = classes_in(wants)
    rules = {rule for each in classes for rule in each.obeys if isinstance(rule, Balance)}
    for rule in rules:
        counted = [each for each in classes if rule in each.counted_by]
        bound = [each for each in counted if rule in each.obeys]
        room: Counter[str | None] = Counter()
        for name in {name for each in counted for name in each.fits}:
            room[domain(seating.nodes[name], *rule.keys)] += seats(seating, counted, name)
        reachable = (pods + room[value] for value, pods in rule.pods.items())
        cap = rule.spread.max_skew + (0 if rule.too_few_domains else min(reachable, default=0))
        most = sum(max(0, min(room[value], cap - pods)) for value, pods in rule.pods.items())
        if most < sum(want.member_class in bound for want in wants):
            return True
    return False
