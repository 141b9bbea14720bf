"""Starts the evictions that `drain` and `move` ask for. The worker carries them out."""

import asyncio
import time

from npu_cluster.cache.maintenance import (
    CORDONED_LABEL,
    departures,
    drain_time,
    gangs_on,
    is_cordoned,
    mover,
)
from npu_cluster.kube.api import NODES, PODS, ApiError
from npu_cluster.store.job_state import StateError
from npu_core.nodes import DRAIN_LABEL
from npu_core.recovery.moves import MOVE, Departure, Obstacle
from npu_core.recovery.state import DRAINED, MOVED
from npu_core.text import utc
from npu_core.workloads import Pod
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

ROUND_SECONDS = 1.0


class Maintenance:
    def __init__(self, context: Context) -> None:
        self._context, self._mirror, self._recorder = context, context.mirror, context.recorder
        self._wakeup = asyncio.Event()
        self._drains: dict[str, float] = {}  # node -> when it is due
        self._moves: set[str] = set()  # pod UIDs
        for node in self._mirror.inventory.machines:
            self._node_changed(node)
        for pod in self._mirror.gangs.pods.values():
            self._pod_changed(None, pod)
        self._mirror.health_listeners.append(self._node_changed)
        self._mirror.pod_listeners.append(self._pod_changed)

    async def run(self) -> None:
        await in_rounds(self._mirror, self._round, self._wakeup, ROUND_SECONDS)

    def _node_changed(self, node: str) -> None:
        if (due := drain_time(self._mirror, node)) is not None:
            self._drains[node] = due
            self._wakeup.set()
        elif self._drains.pop(node, None) is not None and node in self._mirror.inventory.machines:
            self._recorder.emit_on_node(
                node, "Undrained", f"Its drain ended at {utc(time.time())}.", warning=False
            )

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if after and after.annotations.get(MOVE) == after.uid and after.node and after.live:
            self._moves.add(after.uid)
            self._wakeup.set()
        elif before:
            self._moves.discard(before.uid)

    async def _round(self) -> None:
        context, now = self._context, time.time()
        due = {node for node, when in self._drains.items() if when <= now}
        for departure in departures(self._mirror, due, context.policy, context.rules):
            await self._start(departure, DRAINED)
        for uid in list(self._moves):
            if uid in self._moves:
                await self._move(self._mirror.gangs.pods[uid])
        for node, when in list(self._drains.items()):
            self._tell(node, when, now)
            if node in due and not is_cordoned(self._mirror, node):
                await self._cordon(node, when)

    async def _cordon(self, node: str, due: float) -> None:
        """Only while the drain stands: `undrain` may be ahead of our watch."""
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
        elif gangs := gangs_on(self._mirror, [node]):
            reason, message = "Draining", f"NPU jobs to leave since {utc(due)}: {len(gangs)}."
        else:
            reason, message = "Drained", f"No NPU job is left, as asked for {utc(due)}."
        self._recorder.emit_on_node(node, reason, message, warning=False)

    async def _move(self, pod: Pod) -> None:
        context, gang = self._context, self._mirror.gangs.of(pod)
        state = context.store.get(gang.id)
        if not self._mirror.workloads.ours(gang):
            return
        departure = mover(self._mirror, context.policy, context.rules).move(gang, state, pod)
        await self._start(departure, MOVED)
        if departure.obstacle not in (None, Obstacle.BUSY):
            # A request that lingered would restart the job at some unforeseen time.
            self._moves.discard(pod.uid)
            patch = {"metadata": {"uid": pod.uid, "annotations": {MOVE: None}}}
            await context.store.record_refusal(gang, MOVED, f"refused: {departure.why_not}")
            await context.api.patch(PODS, pod.namespace, pod.name, patch)

    async def _start(self, departure: Departure, cause: str) -> None:
        gang, nodes = departure.gang, ", ".join(sorted(departure.leaving))
        if departure.obstacle is Obstacle.BUSY:
            return
        if departure.obstacle:
            self._recorder.emit(
                gang, "CannotMove", f"It cannot leave {nodes}: {departure.why_not}."
            )
            return
        try:
            uids = (pod.uid for pod in departure.pods)
            await self._context.store.evict(gang, uids, cause, departure.hold())
        except (ApiError, StateError) as error:  # the other gangs can still leave
            self._recorder.emit(gang, "CannotMove", f"It cannot leave {nodes}: {error}")
