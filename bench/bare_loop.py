"""The least that could answer a fault: watch the reports, and delete the pods of a faulty node.

Usage: python -m bench.bare_loop KUBECONFIG
"""

import asyncio
import sys
from collections import defaultdict
from pathlib import Path

from npu_sandbox import kubeconfig
from npu_sandbox.aioclient import AsyncClient
from npu_sandbox.checker import facts
from npu_sandbox.client import Json, path_of

REPORTS = "/api/v1/namespaces/kube-system/configmaps?labelSelector=mx-consumer-cim%3Dtrue"


async def main(config: Path) -> None:
    api = AsyncClient(kubeconfig.read(config))
    on_node = defaultdict(list)
    for pod in (await api.request("GET", "/api/v1/pods"))["items"]:
        meta = pod["metadata"]
        path = path_of("v1", "Pod", meta["namespace"], meta["name"])
        on_node[pod["spec"].get("nodeName")].append(path)
    async with asyncio.TaskGroup() as tasks:

        def changed(report: Json) -> None:
            for (node, _), broken in facts.health(report).items():
                for path in on_node.pop(node, ()) if broken else ():
                    tasks.create_task(api.request("DELETE", path, {"gracePeriodSeconds": 0}))

        await api.follow(REPORTS, changed, lambda _: None, lambda: print("ready", flush=True))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
