"""Admits, runs and terminates the pods of every simulated node."""

import asyncio
import math
import time
from collections.abc import Coroutine
from contextlib import suppress
from datetime import datetime
from typing import Any

from npu_sandbox.agent import allocate
from npu_sandbox.agent.node import Node, Pod
from npu_sandbox.agent.publisher import Publisher
from npu_sandbox.agent.reports import timestamp
from npu_sandbox.aioclient import AsyncClient
from npu_sandbox.client import Json

# Long enough for pods bound together to be seen together, which is when chips can swap.
ADMIT_SECONDS = 0.02
# The plugin looks for a pod to match three times, a second apart.
ALLOCATE_ATTEMPTS = 3
LEAST_GRACE = 2
# The pod is gone, or another has taken its name.
_GONE = (404, 409, 422)


def _seconds(pod: Pod, name: str, default: float) -> float:
    value = pod.annotations.get(f"sandbox.npusched.io/{name}-seconds", default)
    try:
        return math.inf if value == "never" else float(value)
    except ValueError:
        return default


def _read(node: Node, raw: Json) -> Pod:
    meta, spec = raw["metadata"], raw["spec"]

    def counts(containers: list[Json]) -> list[int]:
        limits = (c.get("resources", {}).get("limits", {}) for c in containers)
        return [n for limit in limits if (n := int(limit.get(node.hardware.resource, 0)))]

    regular = counts(spec["containers"])
    return Pod(
        uid=meta["uid"],
        namespace=meta["namespace"],
        name=meta["name"],
        node=node.name,
        annotations=meta.get("annotations", {}),
        containers=[(c["name"], c.get("image", "")) for c in spec["containers"]],
        requests=counts(spec.get("initContainers", [])) + regular,
        limit=sum(regular),
        restart_policy=spec.get("restartPolicy", "Always"),
        grace=spec.get("terminationGracePeriodSeconds", 30),
        consumed=meta.get("annotations", {}).get("predicate-time") == allocate.CONSUMED,
    )


class Kubelet:
    """A pod has at most one task, which carries it to its next phase."""

    def __init__(
        self,
        api: AsyncClient,
        nodes: dict[str, Node],
        publisher: Publisher,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.pods: dict[str, Pod] = {}
        self._api = api
        self._nodes = nodes
        self._publisher = publisher
        self._tasks = tasks

    def changed(self, raw: Json) -> None:
        meta = raw["metadata"]
        if not (node := self._nodes.get(raw["spec"].get("nodeName"))):
            return
        if not (pod := node.pods.get(meta["uid"])):
            pod = self.pods[meta["uid"]] = node.pods[meta["uid"]] = _read(node, raw)
            self._next(pod, self._run(node, pod))
        before = _seconds(pod, "terminate", 0)
        pod.annotations = meta.get("annotations", {})
        phase = raw["status"].get("phase")
        if phase in ("Succeeded", "Failed") and not pod.finished:  # set by someone else
            self._release(node, pod, phase)
        if "deletionTimestamp" not in meta:
            deadline, started = (
                raw["spec"].get("activeDeadlineSeconds"),
                raw["status"].get("startTime"),
            )
            if deadline and started and deadline != pod.deadline:
                pod.deadline = deadline
                due = datetime.fromisoformat(started).timestamp() + deadline
                self._tasks.create_task(self._expire(node, pod, due))
            return
        if not pod.terminating:
            self._stop(node, pod, meta.get("deletionGracePeriodSeconds", 0))
        elif pod.admitted and before != _seconds(pod, "terminate", 0):
            self._next(pod, self._terminate(node, pod))

    def deleted(self, raw: Json) -> None:
        pod = self.pods.pop(raw["metadata"]["uid"], None)
        if pod and (node := self._nodes.get(pod.node)) and node.pods.pop(pod.uid, None):
            if not pod.finished:
                node.lingering.add(pod)
                self._publisher.mark_use(node)
            if not pod.terminating:
                self._stop(node, pod, pod.grace)

    def _stop(self, node: Node, pod: Pod, grace: int) -> None:
        """A pod that is deleted before its admission is admitted first, as on a real node."""
        pod.terminating, pod.deleted, pod.grace = True, time.monotonic(), grace
        if pod.admitted or pod.finished:
            self._next(pod, self._terminate(node, pod))

    def forget(self, node: Node) -> None:
        for pod in (*node.pods.values(), *node.lingering):
            self.pods.pop(pod.uid, None)
            if pod.task:
                pod.task.cancel()

    async def finish(self, pod: Pod, exit_code: int) -> None:
        phase = "Failed" if exit_code else "Succeeded"
        self._release(self._nodes[pod.node], pod, phase)
        await self._write(pod, _status(pod, phase, _terminated(exit_code)))

    async def crash(self, pod: Pod, exit_code: int) -> None:
        """End the containers. If the restart policy starts them again, the pod keeps its chips."""
        restarts = {"Always": True, "OnFailure": exit_code != 0}.get(pod.restart_policy)
        if pod.terminating or not restarts:
            await self.finish(pod, exit_code)
            return
        ended = _terminated(exit_code)
        await self._write(pod, _status(pod, "Running", ended))
        if not pod.finished:
            pod.restarts, pod.last_state = pod.restarts + 1, ended
            await self._write(pod, _status(pod, "Running", {"running": {"startedAt": timestamp()}}))

    def _next(self, pod: Pod, step: Coroutine[Any, Any, None]) -> None:
        if pod.task:
            pod.task.cancel()
        pod.task = self._tasks.create_task(step)

    async def _run(self, node: Node, pod: Pod) -> None:
        await asyncio.sleep(_seconds(pod, "admit", ADMIT_SECONDS))
        await node.awake.wait()
        if not pod.finished:
            await self._start(node, pod)
        pod.admitted = True
        if not pod.terminating and (seconds := _seconds(pod, "ready", 0)):
            await asyncio.sleep(seconds)
            if not pod.finished:
                await self._write(pod, _readiness(True))
        if pod.terminating:
            await self._terminate(node, pod)
        elif (seconds := _seconds(pod, "run", math.inf)) < math.inf:
            await asyncio.sleep(seconds)
            await node.awake.wait()
            if not pod.finished:
                await self.finish(pod, 0)

    async def _allocate(self, node: Node, pod: Pod) -> tuple[dict[int, int], list[Pod]]:
        async with node.admitting:
            for _ in range(ALLOCATE_ATTEMPTS - 1):
                with suppress(allocate.NoCandidate):
                    return allocate.allocate(node, pod)
                await asyncio.sleep(1)
            return allocate.allocate(node, pod)

    async def _start(self, node: Node, pod: Pod) -> None:
        try:
            chips, winners = await self._allocate(node, pod)
        except allocate.AdmissionError as error:
            self._release(node, pod, "Failed")
            message = f"Pod was rejected: Allocate failed due to {error}, which is unexpected"
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
            await self._write(pod, status)
            return
        clash = allocate.clash(node, chips)
        pod.phase, pod.holds = "Running", chips
        if chips:
            self._publisher.mark_use(node)
        consumed = {"predicate-time": allocate.CONSUMED}
        annotations = allocate.plugin_annotations(node, pod) | (consumed if pod in winners else {})
        status = _status(pod, "Running", {"running": {"startedAt": timestamp()}})
        number = int(pod.uid[:6], 16)
        address = f"172.{16 + (number >> 16) % 16}.{(number >> 8) % 256}.{number % 256}"
        status |= _readiness(not _seconds(pod, "ready", 0))
        status |= {"startTime": timestamp(), "hostIP": node.ip, "podIP": address}
        await self._write(pod, status, annotations | clash)
        for winner in winners:
            if winner is not pod:
                await self._write(winner, {}, consumed)

    async def _terminate(self, node: Node, pod: Pod) -> None:
        """The containers end when they choose to, or are killed at the end of the grace period."""
        if not node.awake.is_set():
            await node.awake.wait()
            pod.deleted = time.monotonic()
        chosen, grace = _seconds(pod, "terminate", 0), max(pod.grace, LEAST_GRACE)
        if not pod.finished:
            await asyncio.sleep(pod.deleted + min(chosen, grace) - time.monotonic())
            await node.awake.wait()
        if not pod.finished:
            await self.finish(pod, 143 if chosen <= grace else 137)
        if pod.uid in node.pods:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
            await self._api.request("DELETE", pod.path, options, tolerate=_GONE)

    async def _expire(self, node: Node, pod: Pod, due: float) -> None:
        """Past its `activeDeadlineSeconds` a pod is stopped and fails, but is not deleted."""
        await asyncio.sleep(due - time.time())
        await node.awake.wait()
        await asyncio.sleep(min(_seconds(pod, "terminate", 0), max(pod.grace, LEAST_GRACE)))
        if not pod.finished and pod.uid in self.pods:
            self._release(node, pod, "Failed")
            status = _status(pod, "Failed", _terminated(143))
            await self._write(pod, status | {"reason": "DeadlineExceeded"})

    def _release(self, node: Node, pod: Pod, phase: str) -> None:
        pod.phase = phase
        node.lingering.discard(pod)
        if pod.holds:
            pod.holds = {}
            self._publisher.mark_use(node)

    async def _write(self, pod: Pod, status: Json, annotations: Json | None = None) -> None:
        """The status endpoint takes annotations too, which halves the writes."""
        patch = {"metadata": {"uid": pod.uid, "annotations": annotations or {}}, "status": status}
        await self._api.request("PATCH", f"{pod.path}/status", patch, _GONE, strategic=True)


def _terminated(exit_code: int) -> Json:
    reason = "Error" if exit_code else "Completed"
    return {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": timestamp()}}


def _readiness(ready: bool) -> Json:
    condition = {"status": str(ready), "lastTransitionTime": timestamp()}
    return {"conditions": [{"type": kind, **condition} for kind in ("Ready", "ContainersReady")]}


def _status(pod: Pod, phase: str, state: Json) -> Json:
    running = "running" in state
    common = {"imageID": "", "ready": running, "state": state}
    common |= {"restartCount": pod.restarts, "lastState": pod.last_state}
    return {
        "phase": phase,
        **_readiness(running),
        "containerStatuses": [{"name": n, "image": image, **common} for n, image in pod.containers],
    }
