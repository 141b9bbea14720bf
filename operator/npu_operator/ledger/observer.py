"""Notes the time of each change in the cache, and later tells the book what changed."""

import asyncio
from collections.abc import Container, Iterable
from typing import NamedTuple

from npu_cluster.cache.cluster import ClusterCache
from npu_core.ledger.book import Book, Stay
from npu_core.ledger.entries import Key, Run, Span, Use
from npu_core.ledger.levels import chips_held, hardware_of, levels
from npu_core.masks import ids_of
from npu_core.recovery.state import Record
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Gang, Pod, queue_named

# A pod that is first seen finished this long after it was seen running ended unobserved.
UNOBSERVED_SECONDS = 5


class _Sighting(NamedTuple):
    pod: Pod
    gang: str
    start: float
    end: float = 0.0  # when we heard of it, which may be long after


class Observer:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.wakeup = asyncio.Event()
        self._holding: dict[str, _Sighting] = {}  # by pod UID
        self._changed: dict[str, _Sighting] = {}
        self._histories: dict[str, tuple[Record, ...]] = {}
        self._nodes: dict[str, float] = {}  # name -> when it changed
        self._sure = 0.0  # when the book was last known to be right
        self.look_at_everything()
        cache.pod_listeners.append(self._on_pod)
        cache.gang_listeners.append(self._on_gang)
        cache.node_listeners.append(self._on_node)

    @property
    def backlog(self) -> int:
        return len(self._changed) + len(self._histories)

    def look_at_everything(self) -> None:
        self._holding.clear()
        self._changed.clear()
        self._histories.clear()
        for pod in self._cache.gangs.pods.values():
            self._on_pod(None, pod)
        for gang in self._cache.states.by_gang:
            self._on_gang(gang)

    def catch_up(self, book: Book, since: float, last_seen: float, now: float) -> None:
        """Bring up to date a book that was begun at `since`, and last kept at `last_seen`."""
        self._sure = last_seen
        stays = [
            self._stay(seen, book)
            for seen in self._changed.values()
            if not seen.end or seen.start >= since or _key(seen.pod) in book.entries
        ]
        self._changed.clear()
        book.catch_up(stays, last_seen, now)
        self._nodes = dict.fromkeys((*book.nodes, *self._cache.nodes()), now)
        self.update(book, now)

    def update(self, book: Book, now: float) -> None:
        changed, self._changed = self._changed, {}
        book.record(self._stay(seen, book) for seen in changed.values())
        histories, self._histories = self._histories, {}
        for gang, records in histories.items():
            book.set_incidents(gang, records, now)
        for gang in book.interrupted:
            if gang not in self._cache.states.by_gang:
                book.set_incidents(gang, (), now)
        nodes, (times, self._nodes) = self._cache.nodes(), (self._nodes, {})
        for name, when in times.items():
            spans = []
            if node := nodes.get(name):
                hardware = hardware_of(node, self._cache.policy.placement)
                spans = list(levels(node, self._cache.health(name), hardware, self._queue_by_id))
            book.set_levels(name, spans, round(when, 2))
        self._sure = now

    def update_loans(self, book: Book, now: float) -> None:
        """It looks at every pod, so call it less often than `update`."""
        spans = []
        if (tree := self._cache.queues.tree).defined:
            accounts = self._cache.accounts()
            # Shares of sliced chips are in cores, which are not the ledger's unit.
            kinds = [accounts[kind] for kind in accounts.resources if kind != DYNAMIC_VNPU]
            for queue in filter(tree.is_leaf, tree.queues):
                if chips := round(sum(shares.borrowed(queue) for shares in kinds), 2):
                    spans.append(Span(Use.BORROWED, 0.0, chips=chips, queue=queue))
        book.set_levels("", spans, round(now, 2))

    def retire(self, book: Book) -> Container[Key]:
        """Returns the keys of the entries that may still change."""
        pods = {_key(pod) for pod in self._cache.gangs.pods.values() if pod.node}
        book.retire(pods, {*self._cache.gangs, *self._cache.states.by_gang})
        return book.entries

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        pod = after or before
        if not (pod and pod.node and pod.shape.resource):
            return
        seen = self._holding.get(pod.uid)
        if not seen and after and not (before and before.node):
            # Kubernetes cuts its times to the second. Ours are finer, unless we hear late.
            start = min(self._cache.clock.now(), (pod.bound_at or pod.created) + 1)
            seen = _Sighting(pod, self._cache.gangs.gang_id_of[pod.uid], round(start, 2))
            self._holding[pod.uid] = self._changed[pod.uid] = seen
            self.wakeup.set()
        if seen and (not after or after.finished):
            del self._holding[pod.uid]
            self._changed[pod.uid] = seen._replace(pod=pod, end=self._cache.clock.now())
            self.wakeup.set()
        elif seen:
            self._holding[pod.uid] = seen._replace(pod=pod)  # lets the old version be freed

    def _on_gang(self, gang: str) -> None:
        """A deleted job's state is soon deleted too, so its history is taken at once."""
        if (state := self._cache.states.by_gang.get(gang)) and state.records:
            self._histories[gang] = state.records
            self.wakeup.set()

    def _on_node(self, name: str) -> None:
        self._nodes[name] = self._cache.clock.now()
        self.wakeup.set()

    def _stay(self, seen: _Sighting, book: Book) -> Stay:
        pod, gangs = seen.pod, self._cache.gangs
        gang = gangs.get(gang_id := gangs.gang_id_of.get(pod.uid, seen.gang))
        name = pod.owner.name if pod.owner else pod.name
        gang = gang or Gang(gang_id, pod.namespace, name, "", created=pod.created)
        node, queue = self._cache.nodes().get(pod.node), self._queue(gang, [pod])
        end, estimated = seen.end, False
        if end and pod.finished:
            # A node's clock may be wrong, but the pod cannot have ended while we saw it run.
            earliest = max(seen.start, self._sure if _key(pod) in book.entries else 0)
            estimated = not pod.ended and end - earliest > UNOBSERVED_SECONDS
            told = pod.ended + 1 if pod.ended else (earliest + end) / 2 if estimated else end
            end = min(end, max(told, earliest))
        span = Span(
            use=Use.BOUND,
            start=seen.start,
            end=round(end, 2),
            chips=chips_held(pod, node),
            node=pod.node,
            hardware=hardware_of(node, self._cache.policy.placement) if node else pod.hardware,
            gang=gang.id,
            queue=queue,
            pod=_short(pod.uid),
            ids=ids_of(pod.chips),
            estimated=estimated,
        )
        run = Run(
            gang=gang.id,
            name=gang.name,
            queue=queue,
            resource=node.resource if node else pod.shape.resource,
            submitted=gang.created or pod.created,
            priority=gang.priority,
            preemptible=gang.preemptible,
            time_limit=gang.time_limit,
        )
        by_itself = pod.finished and not pod.terminating
        return Stay(span, run, pod.phase.lower() if by_itself else "stopped")

    def _queue(self, gang: Gang, pods: Iterable[Pod]) -> str:
        return self._cache.queues.tree.charged(queue_named(gang, pods), gang.namespace)

    def _queue_by_id(self, gang_id: str) -> str:
        gang = self._cache.gangs.get(gang_id)
        if (kept := self._cache.reservations.returning.get(gang_id)) and kept.queue:
            return self._cache.queues.tree.existing(kept.queue)
        return self._queue(gang, gang.bound) if gang else ""


def _short(uid: str) -> str:
    return uid[-12:]


def _key(pod: Pod) -> Key:
    return pod.node, _short(pod.uid)
