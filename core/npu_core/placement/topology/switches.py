"""`tor-affinity`: what both NSLB versions share, and jobs that stay under one switch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain

from npu_core.placement.reasons import Never, NotNow
from npu_core.placement.search.seating import Seating
from npu_core.placement.topology.switch_tree import Annotate, Arrangement, SwitchTree
from npu_core.placement.topology.traffic import NORMAL, traffic
from npu_core.plans import Refusal

LARGE_FROM = 4  # a smaller large-model job is a filler


class Switches(ABC):
    def __init__(self, seating: Seating) -> None:
        request = seating.request
        self.seating = seating
        self.tree = tree = SwitchTree(seating)
        self.traffic = traffic(seating.nodes.values(), but=request.job)
        self.normal = request.options.tor_affinity == NORMAL
        self.needed = len(tree.members)
        self.switch = next((node.switch for node in seating.nodes.values() if node.switch), None)
        filler = not self.normal and request.npu_pods < LARGE_FROM
        self.may_cross = bool(self.switch and not self.switch.single_layer and not filler)
        self.own = self._switches(placed.node for placed in tree.placed)
        self.former = self._switches(seating.home(*pair) for pair in tree.members)
        self.leaves: dict[str, list[str]] = {}

    @abstractmethod
    def across(self) -> Iterator[Arrangement]:
        """Arrangements over several switches that keep every rule."""

    @abstractmethod
    def overflow(self) -> Iterator[Arrangement]:
        """What a normal job settles for."""

    @abstractmethod
    def obstacle(self) -> Refusal:
        """Why the job cannot span switches."""

    def wear(self, ip: str) -> int:
        """Single-switch jobs go first where this is lowest."""
        return 0

    def annotate_single(self) -> Annotate | None:
        return None

    def arrangements(self) -> Iterator[Arrangement]:
        everything = self.tree.leaves
        clean = {
            ip: [name for name in names if not self.seating.shunned(name)]
            for ip, names in everything.items()
        }
        for leaves in (everything,) if clean == everything else (clean, everything):
            self.leaves = {ip: sorted(leaves[ip], key=self.position) for ip in sorted(leaves)}
            ways = [self._single(), self.across() if self.may_cross else iter(())]
            yield from chain(*(ways[::-1] if len(self.former) > 1 else ways))
        if self.normal and self.may_cross:
            yield from self.overflow()

    def refusal(self) -> Refusal:
        if self.switch is None:
            return Never.NO_SWITCH_MAP.of()
        if self.may_cross:
            return self.obstacle()
        pods = self.seating.request.npu_pods
        if pods > self.switch.width:
            return Never.SWITCH_WIDTH.of(pods, self.switch.width)
        most = max(map(self.room, self.own or self.leaves), default=0)
        return (NotNow.OWN_SWITCH if self.own else NotNow.ONE_SWITCH).of(self.needed, most)

    def position(self, name: str) -> int:
        switch = self.seating.nodes[name].switch
        return switch.position if switch else -1

    def room(self, ip: str) -> int:
        return len(self.leaves.get(ip, ()))

    def under(self, switches: Iterable[str]) -> list[str]:
        return [name for ip in dict.fromkeys(switches) for name in self.leaves.get(ip, ())]

    def roomiest(self, switches: Iterable[str]) -> list[str]:
        return sorted(filter(self.room, switches), key=lambda ip: -self.room(ip))

    def over(self, switches: Iterable[str], annotate: Annotate | None) -> Iterator[Arrangement]:
        names = self.under(switches)
        if len(names) >= self.needed:
            yield Arrangement(self.tree.wants(self.tree.members, names), annotate)

    def _switches(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self.tree.branch, names))))

    def _single(self) -> Iterator[Arrangement]:
        def preference(ip: str) -> tuple[bool, int, int]:
            return ip not in self.former, self.wear(ip), self.room(ip)

        for ip in sorted(self.own or self.leaves, key=preference) if len(self.own) < 2 else ():
            names = self.leaves.get(ip, [])
            if len(names) < self.needed:
                continue
            # The best nodes, in the order of their positions; then the others.
            best = set([n for n in self.tree.leaves[ip] if n in names][: self.needed])
            wants = self.tree.wants(self.tree.members, sorted(names, key=lambda n: n not in best))
            yield Arrangement(wants, self.annotate_single())
