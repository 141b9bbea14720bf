"""The order of waiting gangs.

Those that are coming back go first, then those that an administrator has put first, and then the
rest by share, priority and the queue's order.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from heapq import merge
from itertools import chain
from typing import Any

from npu_core.scheduling.classes import EquivalenceClass, QueuedGang, WaitingGangs
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues.accounts import Accounts
from npu_core.scheduling.queues.shares import Rank
from npu_core.scheduling.queues.tree import ROOT, QueueTree
from npu_core.snapshot import Waiting

HOUR, DAY = 3600.0, 86400.0
# Under `shortest`, a gang that has waited for as long as its own time limit is overdue, and goes
# before all that are not. These bound that wait.
SOONEST_OVERDUE, LATEST_OVERDUE = DAY, 7 * DAY
NO_LIMIT = 30 * DAY  # what `shortest` assumes of a gang that declares none

Position = tuple[Any, ...]  # sorts in order of service, and ends with the `QueuedGang`
Stream = tuple[Waiting, Iterator[Position]]  # gangs of one queue, and one of them as a sample


def urgency(waited: float, alike: EquivalenceClass) -> float:
    """Short gangs first, and wide ones too, since each needs many nodes to be free at once."""
    limit = alike.sample.gang.time_limit or NO_LIMIT
    return (waited + HOUR) * (max(alike.pods, 1) / limit) ** 2


class Order:
    """Gangs come one at a time, so that each start counts against its queue before the next."""

    def __init__(
        self,
        waiting: WaitingGangs,
        accounts: Accounts,
        first: Mapping[str, float],
        apart: Iterable[str],
        policy: SchedulingPolicy,
        now: float,
    ) -> None:
        """Gangs that are `apart` are tried one by one, even if an identical gang has just failed.

        They have a reservation, a pause or a loan. So are those that go `first`, lowest first.
        """
        self._waiting, self._accounts, self._now = waiting, accounts, now
        self._pools = accounts.limited_pools
        self._first, self._shortest = first, policy.order == "shortest"
        self.apart = {gang for gang in apart if gang in waiting.by_id} | first.keys()

    def gangs(self, has_failed: Callable[[EquivalenceClass], bool]) -> Iterator[QueuedGang]:
        """The rest of a class is left out once it `has_failed`."""

        def positions(alike: EquivalenceClass) -> Iterator[Position]:
            for queued in alike.gangs:
                if queued.gang not in self.apart:
                    yield self._position(queued)
                    if has_failed(alike):
                        return

        streams = [(alike.sample, positions(alike)) for alike in self._waiting.classes.values()]
        for queued in map(self._waiting.by_id.__getitem__, self.apart - self._first.keys()):
            streams.append((queued.waiting, iter([self._position(queued)])))
        return self._merged(streams)

    def all_gangs(self) -> Iterator[QueuedGang]:
        """The same order with none left out, for which sorting is quicker than merging."""
        queues: dict[tuple[str, str], tuple[Waiting, list[Position]]] = {}
        for alike in self._waiting.classes.values():
            resource = alike.sample.resource if self._accounts.tree.defined else ""
            key = resource, self._accounts.queue_of(alike.sample)
            gangs = (queued for queued in alike.gangs if queued.gang not in self._first)
            queues.setdefault(key, (alike.sample, []))[1].extend(map(self._position, gangs))
        return self._merged([(sample, iter(sorted(each))) for sample, each in queues.values()])

    def _merged(self, streams: list[Stream]) -> Iterator[QueuedGang]:
        by_id = self._waiting.by_id
        first = sorted((rank, *self._position(by_id[gang])) for gang, rank in self._first.items())
        if self._accounts.tree.defined:
            rest = self._by_share(streams)
        else:
            rest = iter(merge(*(stream for _, stream in streams)))
        return (position[-1] for position in chain(first, rest))

    def _by_share(self, streams: Iterable[Stream]) -> Iterator[Position]:
        by_kind: dict[str, dict[str, list[Iterator[Position]]]] = {}
        for sample, stream in streams:
            queues = by_kind.setdefault(sample.resource, {})
            queues.setdefault(self._accounts.queue_of(sample), []).append(stream)
        for resource, queues in sorted(by_kind.items()):
            yield from _below(ROOT, queues, self._accounts.tree, partial(self._rank, resource))

    def _rank(self, resource: str, queue: str) -> Rank:
        """A queue that waits for a pool which owes it chips ranks by that, if it is better."""
        accounts = self._accounts
        pools = (s for s in map(accounts.__getitem__, self._pools) if s.owed[queue])
        return min(
            s.rank(queue) for s in (accounts[resource], *(s for s in pools if s.waiting[queue]))
        )

    def _position(self, queued: QueuedGang) -> Position:
        rank, alike = 0.0, queued.alike
        if self._shortest:
            waited = max(0.0, self._now - queued.since)
            limit = alike.sample.gang.time_limit or NO_LIMIT
            if waited < min(max(limit, SOONEST_OVERDUE), LATEST_OVERDUE):
                rank = 1 / urgency(waited, alike)
        return -alike.sample.request.priority, rank, queued


def _below(
    queue: str,
    streams: Mapping[str, list[Iterator[Position]]],
    tree: QueueTree,
    rank: Callable[[str], Rank],
) -> Iterator[Position]:
    """The best ranked of sibling queues goes next, and of equals the one with the best gang."""

    def ranked(child: str) -> Iterator[Position]:
        return ((rank(child), position) for position in _below(child, streams, tree, rank))

    own = streams.get(queue, [])
    if names := tree.children[queue]:
        own = [*own, (position for _, position in merge(*map(ranked, names)))]
    return own[0] if len(own) == 1 else merge(*own)
