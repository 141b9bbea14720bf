"""Each of a gang's rules narrows where its members may go. The first result that works wins."""

from collections.abc import Iterator
from dataclasses import replace

from npu_core.placement.filters.company import Attraction
from npu_core.placement.search.counting import NODES_PER_STEP
from npu_core.placement.search.gathering import Gathering
from npu_core.placement.search.seating import Seating
from npu_core.placement.search.solver import hopeless, solve
from npu_core.placement.topology.nslb1 import Nslb1
from npu_core.placement.topology.nslb2 import Nslb2
from npu_core.placement.topology.rule_sets import NestedRules, has_nested_rules
from npu_core.placement.topology.switch_tree import Arrangement
from npu_core.placement.topology.switches import Switches
from npu_core.plans import Placement


class Proposals:
    def __init__(self, seating: Seating) -> None:
        self._seating = seating
        self.switches: Switches | None = None
        if seating.request.options.tor_affinity and any(c.shape.resource for c in seating.classes):
            seating.apart = True
            self.switches = (Nslb2 if seating.policy.nslb_version == "2.0" else Nslb1)(seating)
        self.switches_allow = not self.switches  # until they propose something
        self.nested = NestedRules(seating) if has_nested_rules(seating) else None
        attracted = any(isinstance(r, Attraction) for c in seating.classes for r in c.obeys)
        self.gathering = Gathering(seating) if attracted else None

    def first_that_works(self) -> list[Placement] | None:
        seating = self._seating
        ruled = self.switches or self.nested or self.gathering
        for tried, arrangement in enumerate(self._arrangements()):
            # Another arrangement may be far easier, so no one of them gets all the steps.
            if solve(seating, arrangement.wants, seating.steps * 7 // 8 if ruled else 0):
                return self._finished(arrangement)
            if ruled and not tried:
                anywhere = [want for each in seating.classes for want in seating.anywhere(each)]
                if hopeless(seating, anywhere):
                    seating.gave_up = False
                    break  # no other arrangement can help
            if ruled:
                widest = max(len(want.nodes) for want in arrangement.wants)
                seating.steps -= widest // NODES_PER_STEP
        return None

    def _arrangements(self) -> Iterator[Arrangement]:
        seating, switches = self._seating, self.switches
        free = [each for each in seating.classes if not (switches and each.shape.resource)]
        others = [want for each in free for want in seating.anywhere(each)]
        for under_switches in switches.arrangements() if switches else [Arrangement(())]:
            self.switches_allow = True
            wants = [*under_switches.wants, *others]
            for gathered in self.gathering.narrow(wants) if self.gathering else [wants]:
                for confined in self.nested.narrow(gathered) if self.nested else [gathered]:
                    yield under_switches._replace(wants=confined)

    def _finished(self, arrangement: Arrangement) -> list[Placement]:
        placements = self._seating.placements
        if arrangement.annotate:
            added = arrangement.annotate([each for each in placements if each.chips])
            placements = [
                replace(p, annotations={**p.annotations, **added[p.node]}) if p.chips else p
                for p in placements
            ]
        return self.nested.numbered(placements) if self.nested else placements
