"""When things happened, as one watcher of the API server saw them."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from npu_sandbox.aioclient import AsyncClient
from npu_sandbox.client import Json, path_of
from npu_sandbox.kubeconfig import Endpoint

T = TypeVar("T")


@dataclass
class Pods:
    """One namespace's pods, by UID, with the time at which each first reached a stage."""

    created: dict[str, float] = field(default_factory=dict)
    refused: dict[str, float] = field(default_factory=dict)
    bound: dict[str, float] = field(default_factory=dict)
    leaving: dict[str, float] = field(default_factory=dict)
    gone: dict[str, float] = field(default_factory=dict)
    present: dict[str, str] = field(default_factory=dict)  # their names
    running: dict[str, str] = field(default_factory=dict)  # their nodes


class Timeline:
    """Follows pods on a thread of its own, which also sends bursts of requests."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.pods: defaultdict[str, Pods] = defaultdict(Pods)
        self.rejections: dict[str, str] = {}  # why the node agent failed a pod, by its name
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._api = self._run(_connect(endpoint))
        self.follow("/api/v1/pods", self._changed, self._deleted)

    def follow(
        self,
        path: str,
        changed: Callable[[Json], None],
        deleted: Callable[[Json], None] = lambda _: None,
    ) -> Future[None]:
        """Returns once the objects are listed. Cancel the result to stop."""
        listed = threading.Event()
        following = self._api.follow(path, changed, deleted, listed.set)
        future = asyncio.run_coroutine_threadsafe(following, self._loop)
        listed.wait(120)
        return future

    def create(self, namespace: str, manifests: Iterable[Json]) -> None:
        self._send(("POST", path_of(m["apiVersion"], m["kind"], namespace), m) for m in manifests)

    def delete_pods(self, namespace: str, grace: int = 0) -> None:
        paths = [
            path_of("v1", "Pod", namespace, n) for n in [*self.pods[namespace].present.values()]
        ]
        self._send(("DELETE", path, {"gracePeriodSeconds": grace}) for path in paths)

    def admit_pod_groups(self) -> Future[None]:
        """Let Volcano's controller create pods with no scheduler running. Cancel it to stop."""

        def admit(group: Json) -> None:
            meta = group["metadata"]
            if group.get("status", {}).get("phase") in (None, "Pending"):
                path = path_of(*kind, meta["namespace"], meta["name"])
                patch = {"status": {"phase": "Inqueue"}}
                writing = self._api.request("PATCH", path, patch, tolerate=(404,))
                asyncio.run_coroutine_threadsafe(writing, self._loop)

        kind = ("scheduling.volcano.sh/v1beta1", "PodGroup")
        return self.follow(path_of(*kind), admit)

    def close(self) -> None:
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _send(self, requests: Iterable[tuple[str, str, Json]]) -> None:
        async def send() -> None:
            await asyncio.gather(*(self._api.request(*r, tolerate=(404, 409)) for r in requests))

        self._run(send())

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _close(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._api.close()

    def _changed(self, pod: Json) -> None:
        meta, status, now = pod["metadata"], pod["status"], time.monotonic()
        pods, uid, node = self.pods[meta["namespace"]], meta["uid"], pod["spec"].get("nodeName")
        pods.created.setdefault(uid, now)
        pods.present[uid] = meta["name"]
        if node:
            pods.bound.setdefault(uid, now)
        elif status.get("conditions"):
            pods.refused.setdefault(uid, now)
        if "deletionTimestamp" in meta:
            pods.leaving.setdefault(uid, now)
        if status["phase"] == "Running" and uid not in pods.leaving:
            pods.running[uid] = node
        else:
            pods.running.pop(uid, None)
        if status.get("reason") == "UnexpectedAdmissionError":
            self.rejections[f"{meta['namespace']}/{meta['name']}"] = status["message"]

    def _deleted(self, pod: Json) -> None:
        pods, uid = self.pods[pod["metadata"]["namespace"]], pod["metadata"]["uid"]
        pods.gone[uid] = time.monotonic()
        pods.leaving.setdefault(uid, pods.gone[uid])
        pods.present.pop(uid, None)
        pods.running.pop(uid, None)


async def _connect(endpoint: Endpoint) -> AsyncClient:
    return AsyncClient(endpoint)
