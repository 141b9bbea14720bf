"""Writes Nodes, health ConfigMaps and Leases: on change, and otherwise slowly."""

import asyncio
import random
import time
from dataclasses import dataclass, field

from npu_sandbox.agent import reports
from npu_sandbox.agent.node import Node
from npu_sandbox.aioclient import AsyncClient
from npu_sandbox.client import Json

REFRESH_SECONDS = 240
BATCH_SECONDS = 0.05
LISTING_SECONDS = 1.5  # the real plugin's free list follows its pods by up to 3 s

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_TAINTS = {"False": "node.kubernetes.io/not-ready", "Unknown": "node.kubernetes.io/unreachable"}
_REPORTS = (
    ("kube-system", "mindx-dl-deviceinfo-", reports.device_data),
    ("mindx-dl", "mindx-dl-nodeinfo-", reports.noded_data),
)


@dataclass
class _Written:
    """What the API server last accepted for a node."""

    status: Json | None = None
    ready: str = "True"
    reports: dict[str, int] = field(default_factory=dict)
    refresh_at: float = 0
    renew_at: float = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Publisher:
    def __init__(self, api: AsyncClient, nodes: dict[str, Node], tasks: asyncio.TaskGroup) -> None:
        self._api = api
        self._nodes = nodes
        self._tasks = tasks
        self._written: dict[Node, _Written] = {}
        self._marked: set[tuple[Node, float]] = set()
        self._clusterd: tuple[str, int] | None = None
        self._shards: set[str] = set()
        self._shards_due = 0.0
        self._shards_lock = asyncio.Lock()

    def mark_use(self, node: Node) -> None:
        """Publish that pods have taken or left chips, as late as the real plugin does."""
        self.mark(node, LISTING_SECONDS)

    def mark(self, node: Node, seconds: float = BATCH_SECONDS) -> None:
        if (node, seconds) not in self._marked:
            self._marked.add((node, seconds))
            self._tasks.create_task(self._publish_soon(node, seconds))

    async def _publish_soon(self, node: Node, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._marked.discard((node, seconds))
        await self.publish(node)

    async def register(self, node: Node) -> None:
        """Health comes first, so that the node is usable as soon as it exists."""
        written = self._written[node] = _Written()
        async with written.lock:
            await self._write_reports(node, written, refresh=True)
            await self._renew(node, written)
            written.status = reports.node_status(node)
            await self._api.request("POST", "/api/v1/nodes", reports.node_object(node))

    async def publish(self, node: Node, refresh: bool = False) -> None:
        if not (written := self._written.get(node)):
            return
        async with written.lock:
            if node not in self._written:
                return
            if node.awake.is_set():
                await self._write_reports(
                    node, written, refresh or time.time() > written.refresh_at
                )
                await self._renew(node, written)
            await self._write_status(node, written)

    async def withdraw(self, node: Node) -> None:
        if not (written := self._written.pop(node, None)):
            return
        paths = [f"/api/v1/namespaces/{ns}/configmaps/{stem}" for ns, stem, _ in _REPORTS]
        async with written.lock:
            for path in ["/api/v1/nodes/", *paths, *([f"{_LEASES}/"] if written.renew_at else [])]:
                await self._api.request("DELETE", path + node.name, tolerate=(404,))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            now = time.time()
            for node, written in self._written.items():
                due = now > written.refresh_at or 0 < written.renew_at < now
                if due and node.awake.is_set() and not written.lock.locked():
                    self.mark(node)
            if now > self._shards_due:
                await self.publish_shards()

    async def set_clusterd(self, shape: str | None, shard_size: int) -> None:
        self._clusterd = (shape, shard_size) if shape else None
        await self.publish_shards()

    async def publish_shards(self) -> None:
        async with self._shards_lock:
            self._shards_due = time.time() + 5
            shards: dict[str, str] = {}
            if self._clusterd:
                # The real one iterates over a Go map, so nodes move between shards.
                nodes = random.sample(list(self._nodes.values()), len(self._nodes))
                shards = reports.clusterd_data(nodes, *self._clusterd, int(time.time()))
            self._shards |= shards.keys()
            for name in sorted(self._shards):
                data = {name: shards.get(name, "")} if self._clusterd else None
                await self._put("mindx-dl", name, {"mx-consumer-volcano": "true"}, data)
            if not self._clusterd:
                self._shards.clear()

    async def _write_reports(self, node: Node, written: _Written, refresh: bool) -> None:
        if refresh:
            written.refresh_at = time.time() + REFRESH_SECONDS * random.uniform(0.75, 1.2)
        if self._clusterd:
            self._shards_due = 0
        if node.paused or not node.spec.reports:
            return
        for namespace, stem, render in _REPORTS:
            if render is reports.device_data and not node.serves:
                continue
            timeless = render(node, 0)
            digest = hash(tuple(timeless.values())) if timeless else 0
            before = written.reports.get(stem, 0)
            if digest != before or (refresh and digest):
                data = render(node, int(time.time()))
                labels = {"mx-consumer-cim": "true"}
                await self._put(namespace, stem + node.name, labels, data, new=not before)
                written.reports[stem] = digest

    async def _write_status(self, node: Node, written: _Written) -> None:
        path = f"/api/v1/nodes/{node.name}"
        status, ready = reports.node_status(node), reports.readiness(node)
        change = dict(status) if status != written.status and node.awake.is_set() else {}
        if change:
            written.status = status
        if ready != written.ready:
            change["conditions"] = [reports.ready_condition(node)]
        if change:
            await self._api.request("PATCH", f"{path}/status", {"status": change}, tolerate=(404,))
        if ready != written.ready:
            written.ready = ready
            await self._taint(path, _TAINTS.get(ready))

    async def _taint(self, path: str, key: str | None) -> None:
        """The node lifecycle controller's part, less its evictions."""
        if found := await self._api.request("GET", path, tolerate=(404,)):
            taints = [
                t for t in found["spec"].get("taints", []) if t["key"] not in _TAINTS.values()
            ]
            taints += [{"key": key, "effect": "NoSchedule"}] if key else []
            await self._api.request("PATCH", path, {"spec": {"taints": taints}}, tolerate=(404,))

    async def _renew(self, node: Node, written: _Written) -> None:
        seconds = node.spec.lease_seconds
        if not seconds or time.time() < written.renew_at:
            return
        written.renew_at = time.time() + seconds / 4
        now = reports.timestamp("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": node.name, "leaseDurationSeconds": seconds, "renewTime": now}
        lease = {"metadata": {"name": node.name}, "spec": spec}
        if not await self._api.request("PATCH", f"{_LEASES}/{node.name}", lease, tolerate=(404,)):
            await self._api.request("POST", _LEASES, lease, tolerate=(409,))

    async def _put(
        self, namespace: str, name: str, labels: Json, data: Json | None, new: bool = False
    ) -> None:
        """Create, replace or (with no data) delete a ConfigMap."""
        path = f"/api/v1/namespaces/{namespace}/configmaps"
        if data is None:
            await self._api.request("DELETE", f"{path}/{name}", tolerate=(404,))
            return
        body = {"metadata": {"name": name, "labels": labels}, "data": data}
        attempts = [("PUT", f"{path}/{name}"), ("POST", path)]
        for method, target in reversed(attempts) if new else attempts:
            if await self._api.request(method, target, body, tolerate=(404, 409)):
                return
