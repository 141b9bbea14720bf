"""The standard case, which is how sites run jobs: in five queues, each pod with a shared volume."""

import copy
from collections.abc import Iterable, Iterator

from npu_sandbox import manifests
from npu_sandbox.client import Json

QUEUES = [f"team-{number}" for number in range(5)]
SETTINGS: Json = {"queues": {name: {} for name in QUEUES}}
CLAIM = "data"


def in_standard_case(jobs: Iterable[Json], first_queue: int) -> Iterator[Json]:
    """The jobs, dealt out to the queues in turn."""
    for number, given in enumerate(jobs, first_queue):
        job, queue = copy.deepcopy(given), QUEUES[number % len(QUEUES)]
        spec = job["spec"]
        if "tasks" in spec:
            spec["queue"], pods = queue, [task["template"] for task in spec["tasks"]]
        else:
            job["metadata"].setdefault("labels", {})["npusched.io/queue"] = queue
            pods = [spec.get("template", job)]
        for pod in pods:
            pod["spec"] |= manifests.claiming(CLAIM)
            pod["spec"]["containers"][0]["volumeMounts"] = [{"name": CLAIM, "mountPath": "/data"}]
        yield job


def volume_for(namespace: str) -> tuple[Json, Json]:
    return manifests.shared_volume(CLAIM, namespace)


def volcano_queues() -> list[Json]:
    head = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
    return [head | {"metadata": {"name": name}, "spec": {"weight": 1}} for name in QUEUES]
