"""KubeRay: a RayCluster's head and workers, and the RayJob that owns a cluster.

No Ray runs, so a RayJob submits nothing and ends only at its deadline.
"""

import math
from collections.abc import Iterator
from datetime import UTC, datetime

from npu_sandbox.client import Json
from npu_sandbox.standins import crds
from npu_sandbox.standins.children import child, grouped, pod_group, stamped
from npu_sandbox.standins.objects import POD, ended, label
from npu_sandbox.standins.store import Store


async def job(store: Store, job: Json) -> None:
    name, spec = job["metadata"]["name"], job["spec"]
    age = datetime.now(UTC) - datetime.fromisoformat(job["metadata"]["creationTimestamp"])
    if age.total_seconds() + 1 >= spec.get("activeDeadlineSeconds", math.inf):
        await store.set_status(job, jobDeploymentStatus="Failed", reason="DeadlineExceeded")
        if spec.get("shutdownAfterJobFinishes"):
            await store.converge(job, [])
        return
    if spec.get("suspend"):
        await store.converge(job, store.children(job, crds.POD_GROUP))
        await store.set_status(job, jobDeploymentStatus="Suspended")
        return
    origin = {"ray.io/originated-from-cr-name": name, "ray.io/originated-from-crd": "RayJob"}
    meta = {key: job["metadata"].get(key, {}) for key in ("labels", "annotations")}
    body = {"metadata": meta | {"labels": meta["labels"] | origin}, "spec": spec["rayClusterSpec"]}
    cluster_name = f"{name}-{job['metadata']['uid'][:5]}"
    wanted = child(crds.RAY_CLUSTER, cluster_name, job, body)
    await store.converge(job, [*_groups(job, wanted), wanted])
    await store.set_status(job, jobDeploymentStatus="Running", rayClusterName=cluster_name)


async def cluster(store: Store, cluster: Json) -> None:
    for pod in filter(ended, store.children(cluster, POD)):
        await store.delete(pod)
    job = label(cluster, "ray.io/originated-from-cr-name")
    pods = [] if cluster["spec"].get("suspend") else list(_pods(cluster))
    if _gang(cluster):
        group = f"ray-{job or cluster['metadata']['name']}-pg"
        pods = [grouped(pod, group, label(pod, "ray.io/group")) for pod in pods]
    await store.converge(cluster, pods if job else [*_groups(cluster, cluster), *pods])


def _gang(cluster: Json) -> bool:
    """This label stands for an operator that runs with Volcano as its batch scheduler."""
    return label(cluster, "ray.io/scheduler-name") == "volcano"


def _groups(owner: Json, cluster: Json) -> Iterator[Json]:
    if _gang(cluster):
        size = 1 + sum(map(_count, cluster["spec"].get("workerGroupSpecs", [])))
        queue = label(owner, "volcano.sh/queue-name") or "default"
        yield pod_group(f"ray-{owner['metadata']['name']}-pg", owner, size, {"queue": queue})


def _count(group: Json) -> int:
    return 0 if group.get("suspend") else group.get("replicas", 0) * group.get("numOfHosts", 1)


def _pods(cluster: Json) -> Iterator[Json]:
    name, spec = cluster["metadata"]["name"], cluster["spec"]

    def pod(suffix: str, template: Json, marks: Json) -> Json:
        labels = {f"ray.io/{key}": value for key, value in {"cluster": name, **marks}.items()}
        return child(POD, f"{name}-{suffix}", cluster, stamped(template, labels, {}))

    yield pod(
        "head", spec["headGroupSpec"]["template"], {"node-type": "head", "group": "headgroup"}
    )
    for group in spec.get("workerGroupSpecs", []):
        hosts = group.get("numOfHosts", 1)
        for number in range(_count(group)):
            index, host = divmod(number, hosts)
            marks = {"node-type": "worker", "group": group["groupName"]}
            marks["worker-group-replica-index"] = index
            if hosts > 1:
                marks["worker-group-replica-name"] = f"{group['groupName']}-{index}"
                marks["replica-host-index"] = host
            yield pod(f"{group['groupName']}-worker-{number}", group["template"], marks)
