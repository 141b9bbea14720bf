"""The operator's part in drains and moves: it cordons, reports, and withdraws refused requests."""

import asyncio

from npu_cluster.cache.maintenance import (
    CORDONED_LABEL,
    MOVE,
    RESTART,
    asked_of,
    drain_time,
    gangs_on,
    is_cordoned,
)
from npu_cluster.kube.api import NODES, PODS
from npu_core.nodes import DRAIN_LABEL
from npu_core.text import utc
from npu_core.workloads import Pod
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

ROUND_SECONDS = 1.0


class Maintenance:
    def __init__(self, context: Context) -> None:
        self._context, self._cache, self._recorder = context, context.cache, context.recorder
        self._wakeup = asyncio.Event()
        self._drains: dict[str, float] = {}  # node -> when it is due
        self._recorded: set[str] = set()  # pods whose refused move is in their gang's history
        for node in self._cache.inventory.machines:
            self._node_changed(node)
        self._cache.health_listeners.append(self._node_changed)

    async def run(self) -> None:
        await in_rounds(self._cache, self._round, self._wakeup, ROUND_SECONDS)

    def _node_changed(self, node: str) -> None:
        if (due := drain_time(self._cache, node)) is not None:
            self._drains[node] = due
            self._wakeup.set()
        elif self._drains.pop(node, None) is not None and node in self._cache.inventory.machines:
            message = f"Its drain ended at {utc(self._cache.clock.now())}."
            self._recorder.emit_on_node(node, "Undrained", message, warning=False)

    async def _round(self) -> None:
        now, refused = self._cache.clock.now(), self._cache.schedule.memory.refused_moves
        for node, due in list(self._drains.items()):
            self._tell(node, due, now)
            if due <= now and not is_cordoned(self._cache, node):
                await self._cordon(node, due)
        self._recorded &= refused.keys()
        for uid, why in refused.items():
            if (pod := self._cache.gangs.pods.get(uid)) and (cause := asked_of(pod)):
                await self._withdraw(pod, cause, why)

    async def _withdraw(self, pod: Pod, cause: str, why: str) -> None:
        if pod.uid not in self._recorded:
            await self._context.store.record_refusal(self._cache.gangs.of(pod), cause, why)
            self._recorded.add(pod.uid)
        patch = {"metadata": {"uid": pod.uid, "annotations": {MOVE: None, RESTART: None}}}
        await self._context.api.patch(PODS, pod.namespace, pod.name, patch)

    async def _cordon(self, node: str, due: float) -> None:
        """The patch applies only while the drain stands, as `undrain` may be ahead of our watch."""
        label, mark = (
            f"/metadata/labels/{k.replace('/', '~1')}" for k in (DRAIN_LABEL, CORDONED_LABEL)
        )
        steps = [
            {"op": "test", "path": label, "value": str(int(due))},
            {"op": "add", "path": mark, "value": "true"},
            {"op": "add", "path": "/spec/unschedulable", "value": True},
        ]
        await self._context.api.patch(NODES, "", node, steps)

    def _tell(self, node: str, due: float, now: float) -> None:
        if due > now:
            reason, message = "DrainPlanned", f"It takes only NPU jobs that end by {utc(due)}."
        elif gangs := gangs_on(self._cache, [node]):
            reason, message = "Draining", f"NPU jobs to leave since {utc(due)}: {len(gangs)}."
        else:
            reason, message = "Drained", f"No NPU job is left, as asked for {utc(due)}."
        self._recorder.emit_on_node(node, reason, message, warning=False)
