"""Writes Bindings, one pod of a size at a time on each node."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import PODS, Api, ApiError, Json
from npu_cluster.kube.retry import retry
from npu_cluster.settings import Settings
from npu_core.shapes import DYNAMIC_VNPU, Shape
from npu_core.workloads import Pod
from npu_extender.binding.annotations import binding_annotations
from npu_extender.binding.assumptions import Assumption, Assumptions, Slot
from npu_extender.binding.validity import lapsed

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
# Each needs a connection, and its TLS handshake costs the API server more than a Binding does.
WRITERS = 64


class Binder:
    def __init__(
        self,
        api: Api,
        mirror: Mirror,
        settings: Settings,
        assumptions: Assumptions,
        problem: Callable[[], str | None],
    ) -> None:
        """`problem` says why nothing may be written now."""
        self._api, self._mirror, self._assumptions, self._problem = (
            api,
            mirror,
            assumptions,
            problem,
        )
        self._patience = settings.barrier.admission_seconds
        self._tasks: set[asyncio.Task[None]] = set()
        self._lines: WeakValueDictionary[tuple[str, str, int], asyncio.Lock] = WeakValueDictionary()
        self._changes: dict[str, asyncio.Event] = {}
        self._last_stamp = 0
        self._writers = asyncio.Semaphore(WRITERS)
        mirror.node_listeners.append(self._node_changed)

    def bind_all(self, assumption: Assumption) -> None:
        batch = f"{int(time.time())}/{len(assumption.slots)}" if len(assumption.slots) > 1 else ""
        for slot in assumption.slots.values():
            task = asyncio.create_task(self._bind(slot, batch))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def write(self, pod: Pod, node: str, annotations: dict[str, str]) -> None:
        """The API server copies the annotations onto the pod in the same write."""
        meta = {"name": pod.name, "uid": pod.uid, "annotations": annotations}
        body = {"apiVersion": "v1", "kind": "Binding", "metadata": meta, "target": {"name": node}}
        await self._api.request("POST", PODS.path(pod.namespace, pod.name, "binding"), body=body)

    async def _bind(self, slot: Slot, batch: str) -> None:
        try:
            await (self._bind_in_turn if self._shares_node(slot) else self._bind_now)(slot, batch)
        except Exception as error:
            log.exception("could not bind pod %s", slot.pod)
            self._assumptions.finish(slot, f"internal error: {error!r}")

    async def _bind_now(self, slot: Slot, batch: str) -> None:
        if error := await self._write_until_known(slot, batch):
            self._assumptions.finish(slot, error)
        slot.reply(None)

    def _is_open(self, slot: Slot) -> bool:
        return self._assumptions.by_pod.get(slot.pod) is slot

    def _shares_node(self, slot: Slot) -> bool:
        shape, machine = (
            slot.placement.member.shape,
            self._mirror.inventory.machines.get(slot.placement.node),
        )
        whole = machine and shape.count == machine.capacity and shape.resource != DYNAMIC_VNPU
        return bool(shape.resource) and not whole

    async def _bind_in_turn(self, slot: Slot, batch: str) -> None:
        """The device plugin tells pods apart only by chip count and `predicate-time`."""
        node, shape = slot.placement.node, slot.placement.member.shape
        line = (node, *_confusable(shape))
        async with self._lines.setdefault(line, asyncio.Lock()):
            while self._is_open(slot) and (wait := self._unconsumed_for(*line)) > 0:
                await self._change_on(node, wait)
            await self._bind_now(slot, batch)
            # The next pod can tell whether this one is consumed only once the mirror has it.
            while self._is_open(slot):
                await self._change_on(node, RETRY_SECONDS)

    def _unconsumed_for(self, node: str, resource: str, count: int) -> float:
        """Seconds until the last pod of this size that the plugin has not taken is overdue."""
        stamps = [
            int(stamp) / 1e9
            for pod in self._mirror.gangs.pods_on(node)
            if pod.live and _confusable(pod.shape) == (resource, count)
            if (stamp := pod.annotations.get(keys.PREDICATE_TIME, "")) != keys.CONSUMED
            if stamp.isascii() and stamp.isdigit() and len(stamp) < 21
        ]
        now = time.time()
        # A stamp from the future was not written by us.
        return (
            max((s for s in stamps if s < now + self._patience), default=0) + self._patience - now
        )

    async def _write_until_known(self, slot: Slot, batch: str) -> str | None:
        """Returns the error. A Binding can be stored although its reply is lost."""
        failure = None
        for _ in range(3):
            async with self._writers:
                if not self._is_open(slot):
                    return None
                if reason := self._problem() or lapsed(slot, self._mirror):
                    return reason
                pod = self._mirror.gangs.pods[slot.pod]
                self._last_stamp = max(time.time_ns(), self._last_stamp + 1)
                annotations = binding_annotations(slot, pod, self._mirror, self._last_stamp, batch)
                try:
                    await self.write(pod, slot.placement.node, annotations)
                    return None
                except ApiError as error:
                    failure, status = str(error), error.status
            log.warning("binding pod %s/%s failed: %s", pod.namespace, pod.name, failure)
            item = await self._reread(slot, pod)
            if item and item["metadata"]["uid"] == pod.uid and item["spec"].get("nodeName"):
                self._mirror.pod_watch.offer(item)
                return None
            if not item or 400 <= status < 500:
                break
        return failure

    async def _reread(self, slot: Slot, pod: Pod) -> Json | None:
        """The chips stay claimed for as long as it is unknown whether the pod has them."""
        try:
            return await retry(
                lambda: self._api.get(PODS, pod.namespace, pod.name),
                ApiError,
                when=lambda _: self._is_open(slot),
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
