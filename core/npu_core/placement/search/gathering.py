"""Members that must be near each other: try each domain that could hold them all."""

from collections.abc import Iterator, Sequence

from npu_core.placement.filters.affinity import domain
from npu_core.placement.filters.company import Attraction
from npu_core.placement.search.counting import seats
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.plans import Refusal

Place = tuple[str, ...]


class Gathering:
    def __init__(self, seating: Seating) -> None:
        self._seating = seating
        obeyed = (rule for each in seating.classes for rule in each.obeys)
        rules = list(dict.fromkeys(rule for rule in obeyed if isinstance(rule, Attraction)))
        self._rules = rules
        self._keys = list(dict.fromkeys(key for rule in rules for key in rule.keys))
        self._classes = [
            each
            for each in seating.classes
            if any(rule in each.obeys or rule in each.counted_by for rule in rules)
        ]
        self._pods = sum(len(each.members) for each in self._classes)
        # Otherwise they may also gather in several domains, which is left to the search.
        self._only_way = (
            len(rules) == 1
            and not rules[0].pods
            and all(
                rules[0] in each.obeys and rules[0] in each.counted_by for each in self._classes
            )
        )
        self._nodes: dict[Place, set[str]] = {}
        for name in {name for each in self._classes for name in each.fits}:
            place = tuple(domain(seating.nodes[name], key) or "" for key in self._keys)
            self._nodes.setdefault(place, set()).add(name)

    def narrow(self, wants: Sequence[MemberCandidates]) -> Iterator[Sequence[MemberCandidates]]:
        """The domain that most members return to comes first, and then the tightest."""
        homes = {want.home for want in wants}

        def preference(place: Place) -> tuple[int, bool, int, Place]:
            names = self._nodes[place]
            clean = {name for name in names if name in homes or not self._seating.shunned(name)}
            return -len(names & homes), self._room(clean) < self._pods, self._room(names), place

        roomy = (place for place, names in self._nodes.items() if self._room(names) >= self._pods)
        for place in sorted(roomy, key=preference):
            if self._seating.steps > 0:
                yield self._within(wants, self._nodes[place])
        if not self._only_way:
            yield wants

    def shortage(self) -> Refusal | None:
        most = max(map(self._room, self._nodes.values()), default=0)
        if not self._only_way or most >= self._pods:
            return None
        return self._rules[0].shortage(self._pods, most)

    def _room(self, names: set[str]) -> int:
        return sum(seats(self._seating, self._classes, name) for name in names)

    def _within(self, wants: Sequence[MemberCandidates], names: set[str]) -> list[MemberCandidates]:
        lists: dict[int, list[str]] = {}
        confined = []
        for want in wants:
            if want.member_class not in self._classes:
                confined.append(want)
                continue
            if id(want.nodes) not in lists:
                lists[id(want.nodes)] = [name for name in want.nodes if name in names]
            home = want.home if want.home in names else ""
            confined.append(want._replace(nodes=lists[id(want.nodes)], home=home))
        return confined
