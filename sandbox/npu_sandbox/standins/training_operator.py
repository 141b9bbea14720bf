"""Kubeflow's training operator: PyTorchJob and TFJob.

A `schedulingPolicy` stands for an operator that runs with gang scheduling turned on.
"""

from collections.abc import Iterator

from npu_sandbox.client import Json
from npu_sandbox.standins import crds
from npu_sandbox.standins.children import (
    KUBEFLOW,
    grouped,
    pod_group,
    replica,
    stamped,
    total_replicas,
)
from npu_sandbox.standins.objects import POD, admitted, holds, label, leaving, phase, restarts
from npu_sandbox.standins.store import Store


async def job(store: Store, job: Json) -> None:
    run, pods = job["spec"].get("runPolicy", {}), store.children(job, POD)
    if holds(job, "Succeeded", "Failed"):
        await store.converge(job, pods if run.get("cleanPodPolicy", "None") == "None" else [])
    elif run.get("suspend"):
        await store.converge(job, [])
        await store.set_condition(job, "Suspended")
    elif outcome := _outcome(job, pods):
        await store.set_condition(job, outcome)
    else:
        wanted = list(_pods(job))
        if "schedulingPolicy" in run:
            name = job["metadata"]["name"]
            wanted = [grouped(pod, name, label(pod, f"{KUBEFLOW}/replica-type")) for pod in wanted]
            group = pod_group(name, job, len(wanted), run["schedulingPolicy"])
            wanted = [group, *(wanted if admitted(store.children(job, crds.POD_GROUP)) else pods)]
        await store.converge(job, wanted)
        for pod in pods:
            if phase(pod) == "Failed":  # under a policy that retries, or the job had ended
                await store.delete(pod)
        running = any(phase(pod) == "Running" for pod in pods)
        await store.set_condition(job, "Running" if running else "Created")


def _roles(job: Json) -> Json:
    return dict(job["spec"].get("pytorchReplicaSpecs") or job["spec"]["tfReplicaSpecs"])


def _outcome(job: Json, pods: list[Json]) -> str:
    """A pod that is being deleted counts as failed, even while it still runs."""
    roles = {role.lower(): each for role, each in _roles(job).items()}
    chief = next((role for role in ("master", "chief") if role in roles), "worker")
    for pod in pods:
        role, index = (label(pod, f"{KUBEFLOW}/replica-{key}") for key in ("type", "index"))
        if (role, index, phase(pod)) == (chief, "0", "Succeeded"):
            return "Succeeded"
        failed = phase(pod) == "Failed" or (phase(pod) == "Running" and leaving(pod))
        if failed and roles[role].get("restartPolicy") == "Never":
            return "Failed"
    limit, crashes = job["spec"].get("runPolicy", {}).get("backoffLimit"), sum(map(restarts, pods))
    return "Failed" if limit is not None and crashes >= max(limit, 1) else ""


def _pods(job: Json) -> Iterator[Json]:
    roles = _roles(job)
    for role, each in roles.items():
        for index in range(each.get("replicas", 1)):
            pod = replica(job, role, each, index, f"{job['kind'].lower()}-controller")
            if job["kind"] == "PyTorchJob":
                rank = index + ("Master" in roles) if role == "Worker" else 0
                env = {"RANK": rank, "PET_NODE_RANK": rank, "WORLD_SIZE": total_replicas(roles)}
                pod["spec"] = stamped(pod, {}, {}, env)["spec"]
            yield pod
