"""The order in which waiting gangs are taken: by queue share, priority, then the queue's order."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from heapq import merge
from typing import Any

from npu_core.scheduling.accounts import Accounts
from npu_core.scheduling.lanes import Lane, Lanes, Ticket
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues import ROOT
from npu_core.scheduling.shares import Shares

HOUR, DAY = 3600.0, 86400.0
# Under `shortest`, a gang that has waited for as long as its own time limit is overdue, and goes
# before all that are not. These bound that wait.
SOONEST_OVERDUE, LATEST_OVERDUE = DAY, 7 * DAY
NO_LIMIT = 30 * DAY  # what `shortest` assumes of a gang that declares none

Place = tuple[Any, ...]  # sorts in order of service, and ends with the ticket


def urgency(waited: float, lane: Lane) -> float:
    """Short gangs first, and wide ones too, since each needs many nodes to be free at once."""
    limit = lane.sample.gang.time_limit or NO_LIMIT
    return (waited + HOUR) * (max(lane.pods, 1) / limit) ** 2


class Order:
    """Gangs come one at a time, so that each start counts against its queue before the next."""

    def __init__(
        self,
        lanes: Lanes,
        accounts: Accounts,
        returning: Collection[str],
        apart: Set[str],
        policy: SchedulingPolicy,
        now: float,
    ) -> None:
        """Gangs that are `apart` have a history, so that their lane's fate need not be theirs."""
        self._lanes, self._accounts, self._now = lanes, accounts, now
        self._returning, self._shortest = returning, policy.order == "shortest"
        self.apart = {gang for gang in apart if gang in lanes.tickets}

    def tickets(self, passed_over: Callable[[Lane], bool]) -> Iterator[Ticket]:
        """The rest of a lane is left out once it has been `passed_over`."""

        def places(lane: Lane) -> Iterator[Place]:
            for ticket in lane.tickets:
                if ticket.gang not in self.apart:
                    yield self._place(ticket)
                    if passed_over(lane):
                        return

        streams = [(lane, places(lane)) for lane in self._lanes.lanes.values()]
        for ticket in map(self._lanes.tickets.__getitem__, self.apart):
            streams.append((ticket.lane, iter([self._place(ticket)])))
        return self._merged(streams)

    def whole_line(self) -> Iterator[Ticket]:
        """The same order with no lane left out, for which sorting is quicker than merging."""
        places: dict[tuple[str, str], tuple[Lane, list[Place]]] = {}
        for lane in self._lanes.lanes.values():
            key = (
                lane.resource if self._accounts.tree.defined else "",
                self._accounts.queue_of(lane),
            )
            places.setdefault(key, (lane, []))[1].extend(map(self._place, lane.tickets))
        return self._merged([(lane, iter(sorted(each))) for lane, each in places.values()])

    def _merged(self, streams: list[tuple[Lane, Iterator[Place]]]) -> Iterator[Ticket]:
        if not self._accounts.tree.defined:
            return (place[-1] for place in merge(*(stream for _, stream in streams)))
        return self._by_share(streams)

    def _by_share(self, streams: Iterable[tuple[Lane, Iterator[Place]]]) -> Iterator[Ticket]:
        by_kind: dict[str, dict[str, list[Iterator[Place]]]] = {}
        for lane, stream in streams:
            queues = by_kind.setdefault(lane.resource, {})
            queues.setdefault(self._accounts.queue_of(lane), []).append(stream)
        for resource, queues in sorted(by_kind.items()):
            yield from (place[-1] for place in _below(ROOT, queues, self._accounts[resource]))

    def _place(self, ticket: Ticket) -> Place:
        """A gang that is coming back from a fault had its turn already."""
        rank, lane = 0.0, ticket.lane
        if self._shortest:
            waited = max(0.0, self._now - ticket.queued)
            limit = lane.sample.gang.time_limit or NO_LIMIT
            if waited < min(max(limit, SOONEST_OVERDUE), LATEST_OVERDUE):
                rank = 1 / urgency(waited, lane)
        return -lane.sample.request.priority, ticket.gang not in self._returning, rank, ticket


def _below(
    queue: str, streams: Mapping[str, list[Iterator[Place]]], shares: Shares
) -> Iterator[Place]:
    """The best ranked of sibling queues goes next, and of equals the one with the best gang."""

    def ranked(child: str) -> Iterator[Place]:
        return ((shares.rank(child), place) for place in _below(child, streams, shares))

    own = streams.get(queue, [])
    if names := shares.tree.children[queue]:
        own = [*own, (place for _, place in merge(*map(ranked, names)))]
    return own[0] if len(own) == 1 else merge(*own)
