"""Feeds a `Checker` from a live cluster, on a background thread."""

import asyncio
import contextlib
import threading
import time
import uuid
from collections.abc import Callable

from npu_sandbox.aioclient import AsyncClient
from npu_sandbox.checker.invariants import EXCUSE_SECONDS, Checker
from npu_sandbox.checker.pods import Violation
from npu_sandbox.client import Client, Json, path_of
from npu_sandbox.errors import SandboxError
from npu_sandbox.kubeconfig import Endpoint

_MARKER = "sandbox-checker"
_OUTAGE_SECONDS = 30.0
_CLOSING_SECONDS = 10.0


class Monitor:
    def __init__(self, endpoint: Endpoint, chips_by_pod: bool = True) -> None:
        self._chips_by_pod = chips_by_pod
        self._api = Client(endpoint, timeout=10)
        self._lock = threading.Lock()
        self._owners: dict[str, tuple[float, Json | None]] = {}
        self._markers: dict[str, str] = {}
        self._closing = threading.Event()
        self.checker = Checker(self._lookup, chips_by_pod)
        self._thread = threading.Thread(target=asyncio.run, args=(self._follow(),), daemon=True)
        self._thread.start()
        self.catch_up()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)  # a watch that will not end must not hold up the exit
        for kind in ("Pod", "ConfigMap"):
            with contextlib.suppress(OSError):
                self._api.delete(path_of("v1", kind, "default", _MARKER), force=True)

    def reset(self) -> None:
        """Forget the past, between tests."""
        with self._lock:
            self.checker = Checker(self._lookup, self._chips_by_pod)
            self._owners.clear()

    def excuse(self, namespace: str, seconds: float = EXCUSE_SECONDS) -> None:
        """Call this before deleting or changing workloads yourself."""
        self.checker.excuse(namespace, time.time(), seconds)

    def catch_up(self, timeout: float = 60) -> None:
        """Write a marker into each stream, and wait until both have been seen."""
        token = uuid.uuid4().hex
        meta = {"name": _MARKER, "namespace": "default", "annotations": {_MARKER: token}}
        spec = {"schedulerName": "none", "containers": [{"name": "none", "image": "none"}]}
        for kind, body in (("Pod", {"spec": spec}), ("ConfigMap", {})):
            self._api.ensure({"apiVersion": "v1", "kind": kind, "metadata": meta, **body})
            self._api.patch(path_of("v1", kind, "default", _MARKER), {"metadata": meta})
        deadline = time.monotonic() + timeout
        while list(self._markers.values()) != [token, token]:
            if time.monotonic() > deadline or not self._thread.is_alive():
                raise SandboxError("the checker has stopped following the cluster")
            time.sleep(0.005)

    def violations(self, settle: bool = True) -> list[Violation]:
        """With `settle`, a gang that is binding first gets its time to finish."""
        self.catch_up()
        while True:
            with self._lock:
                found = self.checker.violations(time.time())
                if not (settle and self.checker.half_bound):
                    return found
            time.sleep(0.1)

    def _lookup(self, api_version: str, kind: str, namespace: str, name: str) -> Json | None:
        path = path_of(api_version, kind, namespace, name)
        # A pod's job is judged once, so an outage must not pass for a job without an owner.
        give_up = time.time() + _OUTAGE_SECONDS
        while time.time() > self._owners.get(path, (0, None))[0]:
            try:
                self._owners[path] = (time.time() + 0.5, self._api.find(path))
            except (OSError, SandboxError):
                if path in self._owners or time.time() > give_up:
                    return self._owners.get(path, (0, None))[1]
                time.sleep(0.1)
        return self._owners[path][1]

    async def _follow(self) -> None:
        def feed(stream: str, deleted: bool) -> Callable[[Json], None]:
            def observe(item: Json) -> None:
                if item["metadata"]["name"] == _MARKER:
                    self._markers[stream] = item["metadata"].get("annotations", {}).get(_MARKER)
                    return
                with self._lock:
                    handle = self.checker.pod if stream == "pods" else self.checker.config_map
                    handle(item, time.time(), deleted)

            return observe

        api = AsyncClient(self._api.endpoint)
        async with asyncio.TaskGroup() as group:
            watches = [
                group.create_task(api.follow(f"/api/v1/{s}", feed(s, False), feed(s, True)))
                for s in ("pods", "configmaps")
            ]
            while not self._closing.is_set():
                await asyncio.sleep(0.1)
            for watch in watches:
                watch.cancel()
        await api.close()
