"""The waiting gangs, grouped so that a long line costs a cycle little more than a short one."""

import math
from bisect import bisect_left, insort
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from npu_core.scheduling.memory import Turn
from npu_core.scheduling.suitability import Suitability, Suitable
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.snapshot import Waiting


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    """Gangs that differ only in age, oldest first. If one cannot start, nor can the younger."""

    key: Hashable
    sample: Waiting  # which may have left the line since
    served: float  # about how long each ran before it last gave up its turn
    pods: int  # with NPUs
    smallest: int  # whole chips in its smallest such pod; 0 if its pods take parts of chips
    gangs: list["QueuedGang"] = field(default_factory=list)
    suitable: Suitable | None = None  # found when it is first needed


class QueuedGang(NamedTuple):
    since: float  # its place in the line
    gang: str
    serial: int
    waiting: Waiting
    alike: EquivalenceClass


class WaitingGangs(Collection[Waiting]):
    """Grouped by identical request. Mutable, so that the simulator can reuse it between cycles."""

    def __init__(
        self, waiting: Iterable[Waiting], turns: Mapping[str, Turn], suitability: Suitability
    ) -> None:
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.by_id: dict[str, QueuedGang] = {}
        self.suitability, self._serials = suitability, count()
        for each in waiting:
            self.add(each, turns.get(each.gang.id))

    def add(self, waiting: Waiting, turn: Turn | None) -> None:
        """A gang that gave up its turn goes to the back."""
        waiting = replace(waiting, may_preempt=False) if turn and turn.idle else waiting
        gang, request = waiting.gang, waiting.request
        # Rounding keeps the classes few.
        served = 2.0 ** math.ceil(math.log2(max(turn.served, 1))) if turn else 0.0
        key = (
            *(waiting.signature, request.priority, gang.namespace, waiting.queue),
            *(gang.time_limit, gang.preemptible, served, gang.user, waiting.pause, waiting.top),
            *(waiting.vetted, waiting.may_preempt, waiting.not_before, bool(waiting.cannot_start)),
        )
        if not (alike := self.classes.get(key)):
            alike = self.classes[key] = _new_class(key, waiting, served)
        since = max(request.created, turn.ended) if turn else request.created
        self.by_id[gang.id] = QueuedGang(since, gang.id, next(self._serials), waiting, alike)
        insort(alike.gangs, self.by_id[gang.id])

    def remove(self, gang: str) -> None:
        queued = self.by_id.pop(gang)
        gangs = queued.alike.gangs
        del gangs[bisect_left(gangs, queued[:3])]
        if not gangs:
            del self.classes[queued.alike.key]

    def suitable_for(self, alike: EquivalenceClass) -> Suitable:
        if alike.suitable is None:
            alike.suitable = self.suitability.of(alike.sample.request)
        return alike.suitable

    def __iter__(self) -> Iterator[Waiting]:
        return (queued.waiting for alike in self.classes.values() for queued in alike.gangs)

    def __len__(self) -> int:
        return len(self.by_id)

    def __contains__(self, waiting: object) -> bool:
        return isinstance(waiting, Waiting) and waiting.gang.id in self.by_id


def _new_class(key: Hashable, waiting: Waiting, served: float) -> EquivalenceClass:
    resource, request = waiting.resource, waiting.request
    counts = [m.shape.count for m in request.members if resource and m.shape.resource == resource]
    whole = resource != DYNAMIC_VNPU and not request.options.soft_share
    smallest = min(counts, default=0) if whole else 0
    return EquivalenceClass(key, waiting, served, len(counts), smallest)
