"""Runs the agent: `python -m npu_sandbox.agent KUBECONFIG PORT`."""

import asyncio
import sys
from pathlib import Path

from aiohttp import web

from npu_sandbox import kubeconfig
from npu_sandbox.agent import exporter
from npu_sandbox.agent.commands import Commands
from npu_sandbox.agent.kubelet import Kubelet
from npu_sandbox.agent.node import Node
from npu_sandbox.agent.publisher import Publisher
from npu_sandbox.aioclient import AsyncClient
from npu_sandbox.errors import SandboxError

_VERBS = "add|remove|reset|fault|heal|finish|crash|pause|load|clusterd"


def _application(commands: Commands, nodes: dict[str, Node]) -> web.Application:
    async def command(request: web.Request) -> web.Response:
        try:
            await getattr(commands, request.match_info["verb"])(**await request.json())
        except (SandboxError, TypeError, ValueError) as error:
            return web.Response(status=400, text=str(error))
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def targets(request: web.Request) -> web.Response:
        """Prometheus's HTTP service discovery: one exporter for each NPU node."""
        labels = [
            {"__metrics_path__": f"/metrics/{name}", "__meta_node": name}
            for name, node in nodes.items()
            if node.chips
        ]
        return web.json_response([{"targets": [request.host], "labels": each} for each in labels])

    async def metrics(request: web.Request) -> web.Response:
        node = nodes.get(request.match_info["node"])
        if not node or not node.awake.is_set():
            return web.Response(status=503)
        return web.Response(text=exporter.metrics(node))

    application = web.Application(client_max_size=64 << 20)
    application.router.add_post(f"/{{verb:{_VERBS}}}", command)
    application.router.add_get("/readyz", ready)
    application.router.add_get("/targets", targets)
    application.router.add_get("/metrics/{node}", metrics)
    return application


async def main(config: Path, port: int) -> None:
    api = AsyncClient(kubeconfig.read(config))
    nodes: dict[str, Node] = {}
    listed = asyncio.Event()
    # One task group: a bug in any task ends the agent, instead of freezing a pod unseen.
    async with asyncio.TaskGroup() as tasks:
        publisher = Publisher(api, nodes, tasks)
        kubelet = Kubelet(api, nodes, publisher, tasks)
        bound = "/api/v1/pods?fieldSelector=spec.nodeName!%3D"
        tasks.create_task(api.follow(bound, kubelet.changed, kubelet.deleted, listed.set))
        tasks.create_task(publisher.run())
        await listed.wait()
        runner = web.AppRunner(_application(Commands(nodes, publisher, kubelet), nodes))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
