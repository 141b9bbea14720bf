"""The Volcano Jobs that both schedulers get, with the labels and policy of Huawei's samples."""

from collections.abc import Sequence

from bench.workloads import BLOCK_NODES, NODE_CHIPS
from npu_sandbox import manifests
from npu_sandbox.client import Json

SCHEDULER = "volcano"


def volcano_job(
    name: str, size: int, chips: int = NODE_CHIPS, blocks: bool = False, on: Sequence[str] = ()
) -> Json:
    """With `on`, each pod's node is named in advance, so that it needs no scheduler."""
    labels = {"fault-scheduling": "force", "fault-retry-times": "3"}
    notes = {"huawei.com/schedule_policy": "chip2-node16-sp" if blocks else "chip2-node16"}
    notes |= {"sp-block": str(BLOCK_NODES * NODE_CHIPS)} if blocks else {}

    def task(title: str, replicas: int, spec: Json) -> Json:
        template = manifests.template(chips, scheduler=SCHEDULER, pod_labels=labels, spec=spec)
        resources = template["spec"]["containers"][0]["resources"]
        resources["requests"] = resources["limits"]
        return {"name": title, "replicas": replicas, "template": template}

    named = [task(f"t{rank}", 1, {"nodeName": node}) for rank, node in enumerate(on[:size])]
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels, "annotations": notes},
        "spec": {
            "schedulerName": SCHEDULER,
            "minAvailable": size,
            "policies": [{"event": "PodEvicted", "action": "RestartJob"}],
            "maxRetry": 100,
            "tasks": named or [task("worker", size, {})],
        },
    }
