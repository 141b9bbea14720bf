"""Notes the time of each change in the cache, and later tells the book what changed.

It lasts as long as the process. A standby keeps what it has seen until the leader has stored it,
and so can tell its own book what happened between the leader's last write and the takeover.
"""

import asyncio
from collections.abc import Container
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from npu_cluster.cache.cluster import ClusterCache
from npu_core.ledger.book import Book, Stay
from npu_core.ledger.entries import Gap, Key, Run, Span, Use
from npu_core.ledger.levels import chips_held, chips_installed, hardware_of, levels
from npu_core.ledger.slices import cut_from
from npu_core.masks import ids_of
from npu_core.nodes import Node
from npu_core.recovery.state import Record
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Gang, Pod
from npu_operator.ledger.owners import owner_of, queue_of, user_of

# A pod that is first seen finished this long after it was seen running ended unobserved.
UNOBSERVED_SECONDS = 5
# A watch that is interrupted for less than this goes on where it was, and is no gap.
BLIND_SECONDS = 10.0


class _Sighting(NamedTuple):
    pod: Pod
    gang: str
    start: float
    end: float = 0.0  # when we heard of it, which may be long after
    sure: float = 0.0  # until when we saw it run
    noted: Stay | None = None  # by a standby, for when its gang or its node is gone


class Observer:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.wakeup = asyncio.Event()
        self._holding: dict[str, _Sighting] = {}  # by pod UID
        self._ended: dict[str, _Sighting] = {}  # until they are known to be stored
        self._changed: dict[str, None] = {}  # the UIDs of either, that no book has heard of
        self._histories: dict[str, tuple[float, tuple[Record, ...]]] = {}
        self._nodes: dict[str, float] = {}  # name -> when it changed
        self._levels: list[tuple[float, str, list[Span]]] = []  # that a standby has noted
        self._over: set[tuple[str, float]] = set()  # bookings that outlast their ends, with those
        self._sure = 0.0  # when the cache was last known to be current
        self._blind: list[Gap] = []
        cache.pod_listeners.append(self._on_pod)
        cache.gang_listeners.append(self._on_gang)
        cache.node_listeners.append(self._on_node)

    @property
    def backlog(self) -> int:
        return len(self._ended) + len(self._histories) + len(self._levels)

    def note_cache_is_current(self, now: float) -> None:
        """Call this every second or so, except while the cache is not ready."""
        if now - self._sure > BLIND_SECONDS:
            self._blind.append((self._sure, now))
        self._sure = now

    def gaps(self, since: float) -> list[Gap]:
        """The periods after `since` in which this process did not see the cluster."""
        return [(round(max(a, since), 2), round(b, 2)) for a, b in self._blind if b > since]

    def take_notes(self) -> None:
        """While there is no book: note what could not be worked out later."""
        changed, self._changed = self._changed, {}
        for uid in changed:
            sightings = self._holding if uid in self._holding else self._ended
            if seen := sightings.get(uid):
                sightings[uid] = seen._replace(noted=self._stay(seen))
        self._levels += self._changed_levels()

    def forget(self, before: float) -> None:
        """What was seen before this time is stored."""
        self._ended = {uid: seen for uid, seen in self._ended.items() if seen.end >= before}
        self._histories = {gang: h for gang, h in self._histories.items() if h[0] >= before}
        self._levels = [each for each in self._levels if each[0] >= before]
        self._blind = [gap for gap in self._blind if gap[1] > before]

    def sightings(self, book: Book, since: float, recently: float) -> list[Stay]:
        """Every pod that a book which was begun at `since` may have to hear of.

        If the book does not know a pod that is gone, that pod may be in the archive already.
        It is taken to be there unless it started `recently`.
        """
        pods = self._cache.gangs.pods
        for uid in pods.keys() - self._holding.keys() - self._ended.keys():
            self._on_pod(None, pods[uid])
        self._changed.clear()
        return [
            self._stay(seen)
            for uid, seen in (self._holding | self._ended).items()
            if not seen.end
            or _key(seen.pod) in book.entries
            or seen.start >= (since if uid in pods else max(since, recently))
        ]

    def catch_up(self, book: Book, last_written: float, now: float) -> None:
        """Tell a book that has just been read, and has had the `sightings`, of everything else."""
        noted, self._levels = self._levels + self._changed_levels(), []
        for when, name, spans in noted:
            if when > last_written:
                book.set_levels(name, spans, round(when, 2))
        for gang in self._cache.states.by_gang:
            self._on_gang(gang)
        self._nodes = dict.fromkeys((*book.nodes, *self._cache.nodes()), now)
        self.update(book, now)

    def update(self, book: Book, now: float) -> None:
        changed, self._changed = self._changed, {}
        sightings = (self._holding.get(uid) or self._ended.get(uid) for uid in changed)
        book.record(self._stay(seen) for seen in sightings if seen)
        histories, self._histories = self._histories, {}
        for gang, (_, records) in histories.items():
            book.set_incidents(gang, records, now)
        for gang in book.interrupted:
            if gang not in self._cache.states.by_gang:
                book.set_incidents(gang, (), now)
        for when, name, spans in self._changed_levels():
            book.set_levels(name, spans, round(when, 2))

    def update_loans(self, book: Book, now: float) -> None:
        """It looks at every pod, so call it less often than `update`."""
        spans = []
        if (tree := self._cache.queues.tree).defined:
            accounts = self._cache.accounts()
            # Shares of sliced chips are in cores, which are not the ledger's unit.
            resources = [accounts[each] for each in accounts.resources if each != DYNAMIC_VNPU]
            kinds = tree.named_pools - self._cache.policy.placement.pools.keys()
            for queue in filter(tree.is_leaf, tree.queues):
                loans = {kind: accounts[kind].borrowed(queue) for kind in kinds}
                loans[""] = sum(each.borrowed(queue) for each in resources) - sum(loans.values())
                for kind, loan in loans.items():
                    if (chips := round(loan, 2)) > 0:
                        spans.append(
                            Span(Use.BORROWED, 0.0, chips=chips, hardware=kind, queue=queue)
                        )
        book.set_levels("", spans, round(now, 2))

    def retire(self, book: Book) -> Container[Key]:
        """Returns the keys of the entries that may still change."""
        pods = {_key(pod) for pod in self._cache.gangs.pods.values() if pod.node}
        book.retire(pods, {*self._cache.gangs, *self._cache.states.by_gang})
        return book.entries

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        pod = after or before
        if not (pod and pod.node and _resource(pod)):
            return
        seen, now = self._holding.get(pod.uid), self._cache.clock.now()
        sure = self._sure if seen else 0.0
        if not seen and after and not (before and before.node):
            # Kubernetes cuts its times to the second. Ours are finer, unless we hear late.
            start = min(now, (pod.bound_at or pod.created) + 1)
            seen = _Sighting(pod, self._cache.gangs.gang_id_of[pod.uid], round(start, 2))
            self._changed[pod.uid] = None
            self.wakeup.set()
        if seen and (not after or after.finished):
            self._holding.pop(pod.uid, None)
            self._ended[pod.uid] = seen._replace(pod=pod, end=now, sure=sure)
            self._changed[pod.uid] = None
            self.wakeup.set()
        elif seen:
            self._holding[pod.uid] = seen._replace(pod=pod)  # lets the old version be freed
            if pod.terminating and not seen.pod.terminating:
                self._changed[pod.uid] = None

    def _on_gang(self, gang: str) -> None:
        """A deleted job's state is soon deleted too, so its history is taken at once."""
        if (state := self._cache.states.by_gang.get(gang)) and state.records:
            self._histories[gang] = self._cache.clock.now(), state.records
            self.wakeup.set()

    def _on_node(self, name: str) -> None:
        self._nodes[name] = self._cache.clock.now()
        self.wakeup.set()

    def _changed_levels(self) -> list[tuple[float, str, list[Span]]]:
        self._cache.nodes()  # building the views can report further changes
        self._end_bookings()
        (times, self._nodes), found = (self._nodes, {}), []
        for name, when in times.items():
            spans = []
            node, installed = self._node(name)
            if node:
                health = self._cache.health(name)
                hardware = hardware_of(node, self._cache.policy.placement)
                owner = partial(owner_of, self._cache)
                if self._over:
                    kept = (r for r in node.reservations if (r.holder, r.until) not in self._over)
                    node = replace(node, reservations=tuple(kept))
                spans = list(levels(node, health, hardware, owner, installed))
            found.append((when, name, spans))
        return found

    def _end_bookings(self) -> None:
        """A queue pays for a booking until its end, even if no extender is there to remove it."""
        now, bookings = self._cache.clock.now(), self._cache.schedule.memory.bookings.values()
        over = {(each.holder, each.until): each for each in bookings if each.until <= now}
        for key in over.keys() - self._over:
            self._nodes |= dict.fromkeys(over[key].chips, now)
        self._over = set(over)

    def _node(self, name: str) -> tuple[Node | None, int]:
        """With its number of chips. One that has only static vNPUs gets their chips' resource."""
        if not (node := self._cache.nodes().get(name)):
            return None, 0
        machine = self._cache.inventory.machines[name]
        installed = chips_installed(node, machine.capacity, machine.allocatable)
        if not node.resource and (resource := cut_from(machine.allocatable)):
            node = replace(node, resource=resource)
        return node, installed

    def _stay(self, seen: _Sighting) -> Stay:
        pod, gangs = seen.pod, self._cache.gangs
        end, estimated = seen.end, False
        if end and pod.finished:
            # A node's clock may be wrong, but the pod cannot have ended while we saw it run.
            earliest = max(seen.start, seen.sure)
            estimated = not pod.ended and end - earliest > UNOBSERVED_SECONDS
            told = pod.ended + 1 if pod.ended else (earliest + end) / 2 if estimated else end
            end = min(end, max(told, earliest))
        gang = gangs.get(gangs.gang_id_of.get(pod.uid, seen.gang))
        gone = not gang or pod.node not in self._cache.nodes()
        stay = seen.noted if seen.noted and gone else self._beginning(seen, gang)
        by_itself = pod.finished and not pod.terminating
        span = stay.span._replace(end=round(end, 2), estimated=estimated)
        outcome = pod.phase.lower() if by_itself else "stopped"
        return stay._replace(span=span, outcome=outcome, leaving=round(pod.deleted, 2))

    def _beginning(self, seen: _Sighting, gang: Gang | None) -> Stay:
        pod = seen.pod
        name = pod.owner.name if pod.owner else pod.name
        orphaned = bool(pod.owner) and (not gang or (gang.finished and not gang.workload.created))
        gang = gang or Gang(seen.gang, pod.namespace, name, "", created=pod.created)
        (node, installed), queue = self._node(pod.node), queue_of(self._cache, gang, [pod])
        user = pod.user or user_of(gang)
        span = Span(
            use=Use.BOUND,
            start=seen.start,
            chips=chips_held(pod, node, installed),
            node=pod.node,
            hardware=hardware_of(node, self._cache.policy.placement) if node else pod.hardware,
            gang=gang.id,
            queue=queue,
            pod=_short(pod.uid),
            ids=ids_of(pod.chips),
            user=user,
        )
        run = Run(
            gang=gang.id,
            name=gang.name,
            queue=queue,
            resource=node.resource if node else _resource(pod),
            submitted=gang.created or pod.created,
            priority=gang.priority,
            preemptible=gang.preemptible,
            time_limit=gang.time_limit,
            user=user,
            spares=gang.options.spares,
        )
        return Stay(span, run, orphaned=orphaned)


def _resource(pod: Pod) -> str:
    return pod.shape.resource or cut_from(name for name, _ in pod.shape.requests)


def _short(uid: str) -> str:
    return uid[-12:]


def _key(pod: Pod) -> Key:
    return pod.node, _short(pod.uid)
