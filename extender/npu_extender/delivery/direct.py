"""Binds queued pods that are like the one being filtered, without kube-scheduler's asking.

kube-scheduler places one pod at a time, and waits for our answer to `filter`. While it waits, the
nodes that it offered for that pod suit its like too, and it cannot promise their room to another.
So we hold the call for a moment and write those pods' Bindings ourselves. That skips its plugins,
so it is done only for pods of which they ask nothing that the planner does not check.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence

from npu_cluster.cache.cluster import BINDING_BATCH_SECONDS, ClusterCache
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumption, Assumptions, Slot, Stage, same_needs
from npu_extender.delivery.backlog import Backlog
from npu_extender.delivery.barrier import Barrier
from npu_extender.delivery.binder import Binder, Turn

PENDING_SECONDS = 1.0  # the longest that other pods are kept waiting, and that an offer is trusted
LULL_SECONDS = 0.15  # with no progress for this long, the call is answered
POLL_SECONDS = 0.015
# kube-scheduler hears of a Binding at about the time that we do, and must before it goes on.
ECHO_SECONDS = 0.01
LONGEST_ECHO_SECONDS = 0.3
LONGEST_WRITE_SECONDS = 30.0
BURST = 64  # pods placed before the event loop gets a turn


def is_plain(pod: Pod, cache: ClusterCache) -> bool:
    """Whether kube-scheduler would do nothing for the pod but check rules that others share."""
    shape, volumes = pod.shape, pod.shape.volumes
    # An existing scheduler may have plugins of its own, and binds pods that we never hear of.
    if pod.has_unknown_fields or shape.minds_neighbours or pod.scheduler == "default-scheduler":
        return False
    if volumes and (volumes.unbound or volumes.exclusive or volumes.problem):
        return False
    from_drivers = cache.inventory.from_drivers
    return not (from_drivers and any(name in from_drivers for name, _ in shape.requests))


def drivers_of(pod: Pod) -> frozenset[str]:
    """Those of its volumes. Each may limit how many a node takes, which we do not count."""
    return pod.shape.volumes.drivers if pod.shape.volumes else frozenset()


class PendingFilterCall:
    """A `filter` call whose answer we delay, and the Bindings that we write meanwhile."""

    def __init__(self, traits: Hashable, offered: Sequence[str]) -> None:
        self.traits, self.nodes = traits, frozenset(offered)
        self.written: list[Slot] = []
        self._end, self._lull = time.monotonic() + PENDING_SECONDS, 0.0

    def progress(self) -> None:
        self._lull = time.monotonic() + LULL_SECONDS

    def goes_on(self) -> bool:
        return time.monotonic() < min(self._end, self._lull)


class DirectBinder:
    def __init__(
        self,
        cache: ClusterCache,
        assumptions: Assumptions,
        backlog: Backlog,
        barrier: Barrier,
        binder: Binder,
        ready: Callable[[], Awaitable[bool]],
    ) -> None:
        """`ready` lets the gangs in line go first, and says whether pods may still be placed."""
        self._cache, self._assumptions, self._backlog = cache, assumptions, backlog
        self._barrier, self._binder, self._ready = barrier, binder, ready
        self._echo = ECHO_SECONDS
        # Lone pods that have a place, and wait for their turn on its node.
        self._queued: dict[Turn, deque[Slot]] = {}

    @property
    def allowed(self) -> bool:
        return self._cache.settings.claims.bind_directly_from_nodes > 0

    @property
    def active(self) -> bool:
        return (
            0
            < self._cache.settings.claims.bind_directly_from_nodes
            <= len(self._cache.inventory.machines)
        )

    def takes(self, pod: Pod) -> bool:
        return is_plain(pod, self._cache) and self.active

    def takes_gang(self, assumption: Assumption) -> bool:
        """Whether one member's call would be enough to bind all those that have yet to be asked."""
        slots = [slot for slot in assumption.slots.values() if slot.stage is Stage.PLANNED]
        if not (self.active and assumption.planned and slots) or assumption.indirect:
            return False
        pods, first = self._cache.gangs.pods, slots[0].placement.member.shape
        present = [pods[slot.pod] for slot in slots if slot.pod]
        return (
            all(same_needs(slot.placement.member.shape, first) for slot in slots)
            and all(is_plain(pod, self._cache) for pod in present)
            and len({(pod.shape.volumes, drivers_of(pod) and pod.claims) for pod in present}) < 2
        )

    async def serve(self, pod: Pod, offered: Sequence[str]) -> str | None:
        """Call while holding the `filter` call of a pod that has been given a place.

        If other pods were bound meanwhile, the ranking is stale: returns the one node that `filter`
        may still offer.
        """
        slot = self._assumptions.by_pod.get(pod.uid)
        if not slot or not self.takes(pod):
            return None
        call = PendingFilterCall(self._traits(pod), offered)
        if slot.assumption.planned:
            await self._gather(slot.assumption, call)
        elif self._queued or self._next_like(call):
            await self._drain(call)
        await self.until_heard(call.written)
        return slot.placement.node if call.written else None

    def can_bind_at_once(self, assumption: Assumption) -> bool:
        """Whether no member would have to wait for another pod on its node."""
        turns = [turn for slot in assumption.slots.values() if (turn := self._binder.turn_of(slot))]
        return len(set(turns)) == len(turns) and all(map(self._binder.is_free, turns))

    def bind_at_once(self, assumption: Assumption) -> list[Slot]:
        """For a gang that `can_bind_at_once`. Returns the members that are bound unasked."""
        slots = list(assumption.slots.values())
        self._barrier.commit(assumption)
        return [slot for slot in slots if slot.stage is Stage.PLANNED]

    async def until_heard(self, slots: list[Slot]) -> None:
        """Wait until kube-scheduler has heard of these Bindings, or it would try those pods."""
        if not slots:
            return
        deadline = time.monotonic() + LONGEST_WRITE_SECONDS
        for slot in slots:
            while self._assumptions.is_open(slot) and time.monotonic() < deadline:
                await asyncio.sleep(POLL_SECONDS)
        await asyncio.sleep(self._echo)
        self._echo = max(ECHO_SECONDS, 0.9 * self._echo)

    def note_lag(self) -> None:
        """kube-scheduler has asked about a pod that is bound, so give it longer to hear."""
        self._echo = min(LONGEST_ECHO_SECONDS, 2 * self._echo)

    async def _gather(self, gang: Assumption, call: PendingFilterCall) -> None:
        """Seat the gang's members as they appear, and bind them once all are there."""
        waiting = self._cache.gangs.waiting
        while gang.slots and not gang.committed and not gang.indirect and await self._ready():
            while (pod := self._next_like(call)) and self._backlog.seat(pod):
                self._backlog.remove(pod)
                call.progress()
            if len(waiting[gang.request.job]) >= len(gang.slots):
                self._bind_gang(gang, call)
                return
            if self._backlog.head() or not call.goes_on():
                return
            await asyncio.sleep(POLL_SECONDS)

    def _bind_gang(self, gang: Assumption, call: PendingFilterCall) -> None:
        self._assumptions.seat_all(gang)
        unasked = [slot for slot in gang.slots.values() if slot.stage is Stage.PLANNED]
        covered = unasked and all(self._is_covered(slot, call) for slot in unasked)
        if covered and self.can_bind_at_once(gang):
            call.written += self.bind_at_once(gang)
        gang.indirect = not call.written

    async def _drain(self, call: PendingFilterCall) -> None:
        while await self._ready():
            placed = self._place_ahead(call)
            for turn in list(self._queued):
                self._bind_next(turn, call)
            if not call.goes_on():
                return
            # During a burst, news of pods comes no more often than this.
            await asyncio.sleep(0 if placed == BURST else BINDING_BATCH_SECONDS)

    def _place_ahead(self, call: PendingFilterCall) -> int:
        now = self._cache.clock.now()
        for placed in range(BURST):
            pod = self._next_like(call)
            if not pod or not (slot := self._backlog.place(pod, call.nodes, now)):
                return placed
            self._backlog.remove(pod)
            call.progress()
            if turn := self._binder.turn_of(slot):
                self._queued.setdefault(turn, deque()).append(slot)
            else:
                self._bind(slot, call)
        return BURST

    def _bind_next(self, turn: Turn, call: PendingFilterCall) -> None:
        slots = self._queued[turn]
        # A pod that kube-scheduler has reached meanwhile is bound in the usual way.
        while slots and not (
            self._assumptions.is_open(slots[0]) and slots[0].stage is Stage.PLANNED
        ):
            slots.popleft()
        if slots and self._binder.is_free(turn) and self._is_covered(slots[0], call):
            self._bind(slots.popleft(), call)
        if not slots:
            del self._queued[turn]

    def _bind(self, slot: Slot, call: PendingFilterCall) -> None:
        self._barrier.commit(slot.assumption)
        call.written.append(slot)
        call.progress()

    def _next_like(self, call: PendingFilterCall) -> Pod | None:
        pod = self._backlog.head()
        return pod if pod and self._is_like(pod, call) else None

    def _is_covered(self, slot: Slot, call: PendingFilterCall) -> bool:
        pod = self._cache.gangs.pods.get(slot.pod)
        return pod is not None and self._is_like(pod, call) and slot.placement.node in call.nodes

    def _is_like(self, pod: Pod, call: PendingFilterCall) -> bool:
        return is_plain(pod, self._cache) and self._traits(pod) == call.traits

    def _traits(self, pod: Pod) -> Hashable:
        """An offer vouches for a node's attach limit only with the very same volumes."""
        return self._backlog.traits(pod), drivers_of(pod) and (pod.namespace, pod.claims)
