"""The waiting gangs, grouped so that a long line costs a cycle little more than a short one."""

import math
from bisect import bisect_left, insort
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from npu_core.nodes import UNITS_PER_SHARED_CHIP
from npu_core.options import Options
from npu_core.scheduling.memory import Turn
from npu_core.scheduling.pools import Pool, Pools
from npu_core.shapes import DYNAMIC_VNPU, Shape
from npu_core.snapshot import Waiting


def chips_for(shape: Shape, options: Options) -> float:
    """What one pod costs its queue."""
    return shape.count / UNITS_PER_SHARED_CHIP if options.soft_share else shape.count


@dataclass(slots=True, eq=False)
class Lane:
    """Gangs that differ only in age, oldest first. If one cannot go, nor can those behind it."""

    key: Hashable
    sample: Waiting
    served: float  # about how long each ran before it last gave up its turn
    resource: str
    chips: float  # for each gang
    pods: int  # with NPUs
    smallest: int  # whole chips in its smallest such pod; 0 if its pods take parts of chips
    tickets: list["Ticket"] = field(default_factory=list)
    pool: Pool | None = None  # found when it is first needed


class Ticket(NamedTuple):
    queued: float
    gang: str
    serial: int
    waiting: Waiting
    lane: Lane


class Lanes(Collection[Waiting]):
    """Whoever runs many cycles on the same hardware keeps one up to date, as a snapshot's line."""

    def __init__(self, waiting: Iterable[Waiting], turns: Mapping[str, Turn], pools: Pools) -> None:
        self.lanes: dict[Hashable, Lane] = {}
        self.tickets: dict[str, Ticket] = {}  # by gang id
        self.pools, self._serials = pools, count()
        for each in waiting:
            self.add(each, turns.get(each.gang.id))

    def add(self, waiting: Waiting, turn: Turn | None) -> None:
        """A gang that gave up its turn goes to the back."""
        gang, request = waiting.gang, waiting.request
        # Rounding keeps the lanes few.
        served = 2.0 ** math.ceil(math.log2(max(turn.served, 1))) if turn else 0.0
        key = (
            *(waiting.signature, request.priority, gang.namespace, gang.queue),
            *(gang.time_limit, gang.preemptible, served),
            *(waiting.vetted, waiting.may_preempt, waiting.not_before, bool(waiting.obstacle)),
        )
        lane = self.lanes.get(key) or self.lanes.setdefault(key, _lane(key, waiting, served))
        queued = max(request.created, turn.ended) if turn else request.created
        self.tickets[gang.id] = ticket = Ticket(queued, gang.id, next(self._serials), waiting, lane)
        insort(lane.tickets, ticket)

    def remove(self, gang: str) -> None:
        ticket = self.tickets.pop(gang)
        tickets = ticket.lane.tickets
        del tickets[bisect_left(tickets, ticket[:3])]
        if not tickets:
            del self.lanes[ticket.lane.key]

    def pool_of(self, lane: Lane) -> Pool:
        if lane.pool is None:
            lane.pool = self.pools.of(lane.sample.request)
        return lane.pool

    def __iter__(self) -> Iterator[Waiting]:
        return (ticket.waiting for lane in self.lanes.values() for ticket in lane.tickets)

    def __len__(self) -> int:
        return len(self.tickets)

    def __contains__(self, waiting: object) -> bool:
        return isinstance(waiting, Waiting) and waiting.gang.id in self.tickets


def _lane(key: Hashable, waiting: Waiting, served: float) -> Lane:
    options = waiting.request.options
    shapes = [member.shape for member in waiting.request.members if member.shape.resource]
    resource = shapes[0].resource if shapes else ""
    shapes = [shape for shape in shapes if shape.resource == resource]
    whole = resource != DYNAMIC_VNPU and not options.soft_share
    smallest = min((shape.count for shape in shapes), default=0) if whole else 0
    chips = sum(chips_for(shape, options) for shape in shapes)
    return Lane(key, waiting, served, resource, chips, len(shapes), smallest)
