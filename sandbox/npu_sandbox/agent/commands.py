"""What the control API can do. `npu_sandbox.control` documents each command."""

import asyncio
import itertools
import time

from npu_sandbox.agent.exporter import IDLE
from npu_sandbox.agent.kubelet import Kubelet
from npu_sandbox.agent.node import Node, NodeSpec, Pod
from npu_sandbox.agent.publisher import Publisher
from npu_sandbox.client import Json
from npu_sandbox.errors import SandboxError
from npu_sandbox.faults import FAULTS


class Commands:
    def __init__(self, nodes: dict[str, Node], publisher: Publisher, kubelet: Kubelet) -> None:
        self._nodes = nodes
        self._publisher = publisher
        self._kubelet = kubelet
        self._numbers = itertools.count()

    async def add(self, nodes: list[Json]) -> None:
        added = [Node(NodeSpec(**spec), next(self._numbers)) for spec in nodes]
        if taken := [node.name for node in added if node.name in self._nodes]:
            raise SandboxError(f"node {taken[0]} already exists")
        self._nodes.update((node.name, node) for node in added)
        results = await asyncio.gather(
            *map(self._publisher.register, added), return_exceptions=True
        )
        for result in results:
            if result:
                raise result
        await self._publisher.publish_shards()

    async def remove(self, nodes: list[str]) -> None:
        removed = [self.node(name) for name in dict.fromkeys(nodes)]
        for node in removed:
            del self._nodes[node.name]
            self._kubelet.forget(node)
        await asyncio.gather(*map(self._publisher.withdraw, removed))
        await self._publisher.publish_shards()

    async def reset(self) -> None:
        await self.clusterd(None, 1)
        await self.remove(list(self._nodes))
        self._numbers = itertools.count()

    async def fault(self, node: str, kind: str, chips: list[int]) -> None:
        target = self.node(node)
        _check_kind(kind)
        if kind == "lease" and not target.spec.lease_seconds:
            raise SandboxError(f"{node} keeps no Lease; add it with lease_seconds")
        if kind == "chip-network" and not target.hardware.trains:
            raise SandboxError(f"the chips of {node} have no network of their own")
        if kind.startswith("chip"):
            for chip in _checked(target, chips or [target.chips.start]):
                target.faults.setdefault((kind, chip), time.time())
        elif chips:
            raise SandboxError(f"fault {kind!r} affects the whole node, so it takes no chip")
        else:
            target.faults.setdefault((kind, None), time.time())
        await self._show([target])

    async def heal(self, node: str | None, kind: str | None, chips: list[int]) -> None:
        if kind:
            _check_kind(kind)
        targets = [self.node(node)] if node else [n for n in self._nodes.values() if n.faults]
        if node:
            _checked(targets[0], chips)
        for target in targets:
            for fault, chip in list(target.faults):
                if kind in (None, fault) and (not chips or chip in chips):
                    del target.faults[fault, chip]
        await self._show(targets)

    async def finish(self, namespace: str, name: str, exit_code: int) -> None:
        await self._kubelet.finish(self._running_pod(namespace, name), exit_code)

    async def crash(self, namespace: str, name: str, exit_code: int) -> None:
        await self._kubelet.crash(self._running_pod(namespace, name), exit_code)

    async def pause(self, node: str, paused: bool) -> None:
        target = self.node(node)
        target.paused = paused
        await self._publisher.publish(target, refresh=True)  # also waits out a write in flight

    async def load(self, node: str, chips: list[int], readings: dict[str, float]) -> None:
        target = self.node(node)
        if unknown := readings.keys() - IDLE.keys():
            raise SandboxError(f"no reading {unknown.pop()!r}; choose from {', '.join(IDLE)}")
        for chip in _checked(target, chips) or target.chips:
            target.readings.setdefault(chip, {}).update(readings)

    async def clusterd(self, shape: str | None, shard_size: int) -> None:
        if shape not in (None, "v6", "newest") or shard_size < 1:
            raise SandboxError("ClusterD's shape is v6 or newest, and a shard holds 1 or more")
        await self._publisher.set_clusterd(shape, shard_size)

    def node(self, name: str) -> Node:
        if name not in self._nodes:
            some = ", ".join(itertools.islice(self._nodes, 4)) or "none"
            raise SandboxError(f"no simulated node {name!r}; nodes include: {some}")
        return self._nodes[name]

    def _running_pod(self, namespace: str, name: str) -> Pod:
        for pod in self._kubelet.pods.values():
            if (pod.namespace, pod.name, pod.phase) == (namespace, name, "Running"):
                return pod
        raise SandboxError(f"no pod {namespace}/{name} is running on a simulated node")

    async def _show(self, nodes: list[Node]) -> None:
        for node in nodes:
            (node.awake.clear if node.has("dead") or node.has("lease") else node.awake.set)()
        await asyncio.gather(*map(self._publisher.publish, nodes))
        await self._publisher.publish_shards()


def _check_kind(kind: str) -> None:
    if kind not in FAULTS:
        raise SandboxError(f"no fault {kind!r}; choose from {', '.join(FAULTS)}")


def _checked(node: Node, chips: list[int]) -> list[int]:
    for chip in chips:
        if chip not in node.chips:
            raise SandboxError(f"{node.name} has {len(node.chips)} chips, and no chip {chip}")
    return chips
