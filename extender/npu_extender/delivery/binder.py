"""Writes Bindings, one pod of a size at a time on each node."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import PODS, Api, ApiError, Json
from npu_cluster.kube.retry import retry
from npu_core.shapes import DYNAMIC_VNPU, Shape
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumptions, Slot
from npu_extender.backoff import GangBackoff
from npu_extender.delivery.annotations import binding_annotations

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
CLOSING_SECONDS = 2.0
# Each needs a connection, and its TLS handshake costs the API server more than a Binding does.
WRITERS = 16
DENIED = (400, 403, 422)  # by an admission policy, which would deny it again

Turn = tuple[str, str, int]  # a node, a resource and a count


def binding_of(pod: Pod, node: str, annotations: dict[str, str]) -> Json:
    """The API server copies the annotations onto the pod in the same write."""
    meta = {"name": pod.name, "uid": pod.uid, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": meta, "target": {"name": node}}


class Binder:
    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        assumptions: Assumptions,
        backoff: GangBackoff,
        not_ready_reason: Callable[[], str | None],
    ) -> None:
        self._api, self._cache, self._assumptions = api, cache, assumptions
        self._backoff, self._not_ready_reason = backoff, not_ready_reason
        self._tasks: set[asyncio.Task[None]] = set()
        self._locks: WeakValueDictionary[Turn, asyncio.Lock] = WeakValueDictionary()
        self._queuing: Counter[Turn] = Counter()
        self._changes: dict[str, asyncio.Event] = {}
        self._last_stamp = 0
        self._writers = asyncio.Semaphore(WRITERS)
        cache.node_listeners.append(self._node_changed)

    def bind(self, slot: Slot) -> None:
        """Start on the member's Binding. Its held `bind` call, if any, gets the outcome."""
        if turn := self.turn_of(slot):
            self._queuing[turn] += 1
        task = asyncio.create_task(self._bind(slot, turn))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """Let the Bindings under way end, so that none outlives the connection that it uses."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS):
                await asyncio.gather(*self._tasks)

    def turn_of(self, slot: Slot) -> Turn | None:
        """What the pod must take turns at. None if it fills its node.

        The device plugin tells pods apart only by chip count and `predicate-time`, so pods that it
        could confuse are bound one after another.
        """
        node, shape = slot.placement.node, slot.placement.member.shape
        machine = self._cache.inventory.machines.get(node)
        whole = machine and shape.count == machine.capacity and shape.resource != DYNAMIC_VNPU
        return (node, *_confusable(shape)) if shape.resource and not whole else None

    def is_free(self, turn: Turn) -> bool:
        """Whether a Binding could be written at once."""
        return not self._queuing[turn] and self._unconsumed_for(*turn) <= 0

    async def write(self, pod: Pod, node: str, annotations: dict[str, str]) -> None:
        body = binding_of(pod, node, annotations)
        await self._api.request("POST", PODS.path(pod.namespace, pod.name, "binding"), body=body)

    async def _bind(self, slot: Slot, turn: Turn | None) -> None:
        try:
            await (self._bind_in_turn(slot, turn) if turn else self._bind_now(slot))
        except Exception as error:
            log.exception("could not bind pod %s", slot.pod)
            self._assumptions.finish(slot, f"internal error: {error!r}")
        finally:
            if turn:
                self._queuing[turn] -= 1
                if not self._queuing[turn]:
                    del self._queuing[turn]

    async def _bind_now(self, slot: Slot) -> None:
        if error := await self._write_until_known(slot):
            self._assumptions.finish(slot, error)
        slot.reply(None)

    async def _bind_in_turn(self, slot: Slot, turn: Turn) -> None:
        node = slot.placement.node
        async with self._locks.setdefault(turn, asyncio.Lock()):
            while self._assumptions.is_open(slot) and (wait := self._unconsumed_for(*turn)) > 0:
                await self._change_on(node, wait)
            await self._bind_now(slot)
            # The next pod can tell whether this one is consumed only once the cache has it.
            while self._assumptions.is_open(slot):
                await self._change_on(node, RETRY_SECONDS)

    def _unconsumed_for(self, node: str, resource: str, count: int) -> float:
        """Seconds until the last pod of this size that the plugin has not taken is overdue.

        A deleted pod counts too. The kubelet still admits it, and the plugin, which passes over
        deleted pods, would give it the chips of the next one.
        """
        vanished = (each.unadmitted for each in self._cache.inventory.lingering.on(node))
        unconsumed = (
            pod.started
            for pod in (*self._cache.gangs.pods_on(node), *filter(None, vanished))
            if pod.annotations.get(keys.PREDICATE_TIME, keys.CONSUMED) != keys.CONSUMED
            if not pod.finished and _confusable(pod.shape) == (resource, count)
        )
        patience = self._cache.settings.barrier.admission_seconds
        return max(unconsumed, default=0) + patience - self._cache.clock.now()

    async def _write_until_known(self, slot: Slot) -> str | None:
        """Returns the error. A Binding can be stored although its reply is lost."""
        failure = None
        for _ in range(3):
            async with self._writers:
                if not self._assumptions.is_open(slot):
                    return None
                if reason := self._not_ready_reason() or self._assumptions.why_lapsed(slot):
                    return reason
                pod = self._cache.gangs.pods[slot.pod]
                self._last_stamp = max(int(self._cache.clock.now() * 1e9), self._last_stamp + 1)
                annotations = binding_annotations(
                    slot, pod, self._cache, self._last_stamp, slot.assumption.batch
                )
                try:
                    await self.write(pod, slot.placement.node, annotations)
                    return None
                except ApiError as error:
                    failure, status = str(error), error.status
            log.warning("binding pod %s/%s failed: %s", pod.namespace, pod.name, failure)
            item = await self._reread(slot, pod)
            if item and item["metadata"]["uid"] == pod.uid and item["spec"].get("nodeName"):
                self._cache.pod_watch.offer(item)
                return None
            if item and status in DENIED:
                self._backoff.failed(
                    slot.assumption.request.job, self._cache.clock.now(), refusal=failure
                )
            if not item or 400 <= status < 500:
                break
        return failure

    async def _reread(self, slot: Slot, pod: Pod) -> Json | None:
        """The chips stay assumed for as long as it is unknown whether the pod has them."""
        try:
            return await retry(
                lambda: self._api.get(PODS, pod.namespace, pod.name),
                ApiError,
                when=lambda _: self._assumptions.is_open(slot),
                longest=RETRY_SECONDS,
            )
        except ApiError:
            return None

    async def _change_on(self, node: str, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changes.setdefault(node, asyncio.Event()).wait()

    def _node_changed(self, node: str) -> None:
        if event := self._changes.pop(node, None):
            event.set()


def _confusable(shape: Shape) -> tuple[str, int]:
    """Equal for pods that must take turns. While one slice is being cut, all others wait."""
    return shape.resource, 0 if shape.resource == DYNAMIC_VNPU else shape.count
