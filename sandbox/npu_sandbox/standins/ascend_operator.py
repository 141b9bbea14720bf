"""Ascend Operator: an AscendJob's PodGroup and pods, and the ways in which it fails."""

from collections import Counter
from collections.abc import Iterator

import orjson

from npu_sandbox.client import Json
from npu_sandbox.standins import crds
from npu_sandbox.standins.children import grouped, pod_group, replica, total_replicas
from npu_sandbox.standins.objects import (
    CONFIG_MAP,
    POD,
    admitted,
    holds,
    label,
    leaving,
    phase,
    uses_npus,
)
from npu_sandbox.standins.store import Store


async def job(store: Store, job: Json) -> None:
    meta, run = job["metadata"], job["spec"].get("runPolicy", {})
    pods = store.children(job, POD)
    if holds(job, "Succeeded", "Failed"):
        cleaned = {"All": ("Running", "Succeeded", "Failed"), "Running": ("Running",)}
        doomed = ("Pending", *cleaned.get(run.get("cleanPodPolicy", ""), ()))
        await store.converge(job, [pod for pod in pods if phase(pod) not in doomed])
        return
    policy = run.get("schedulingPolicy")
    no_queue = policy is not None and not store.find(
        crds.QUEUE, None, policy.get("queue", "default")
    )
    version, limit = _count_restarts(store, job)
    if no_queue or 0 < limit < version:
        await store.set_condition(job, "Failed", replicaStatuses={})
        return
    name = f"{meta['name']}-{meta['uid']}"
    group = pod_group(name, job, total_replicas(job["spec"]["replicaSpecs"]), policy or {})
    started = admitted(store.children(job, crds.POD_GROUP))
    await store.converge(job, [group, *(_pods(job, name, version) if started else pods)])
    counts = Counter(phase(pod) for pod in pods if not (leaving(pod) and phase(pod) == "Failed"))
    if counts["Failed"]:
        again = holds(job, "Restarting") or _has_retries(store, job)
        await store.set_condition(job, "Restarting" if again else "Failed", replicaStatuses={})
    elif counts["Running"] or counts["Succeeded"]:
        state = "Running" if counts["Running"] else "Succeeded"
        await store.set_condition(job, state, replicaStatuses={})


def _count_restarts(store: Store, job: Json) -> tuple[int, int]:
    """The count and its limit. Only a deleted pod labelled with the current count raises it."""
    memory = store.memory[job["metadata"]["uid"]]
    if not memory:
        retries = int(label(job, "fault-retry-times") or 0)
        memory.update(
            version=0, limit=job["spec"].get("runPolicy", {}).get("backoffLimit", retries)
        )
    for change, pod in store.take_events(job):
        if change == "Deleted" and label(pod, "version") == str(memory["version"]):
            memory["version"] += 1
    return memory["version"], memory["limit"]


def _has_retries(store: Store, job: Json) -> bool:
    """A failed pod is forgiven only if the scheduler has published retries for the job."""
    meta = job["metadata"]
    published = store.find(CONFIG_MAP, "volcano-system", "vcjob-fault-npu-cm") or {}
    budgets = orjson.loads(published.get("data", {}).get("remain-retry-times") or "{}")
    budget = budgets.get(f"{meta['namespace']}/{meta['name']}-{meta['uid']}", {})
    return int(label(job, "fault-retry-times") or 0) > 0 and budget.get("Times", 0) > 0


def _pods(job: Json, group: str, version: int) -> Iterator[Json]:
    roles = job["spec"]["replicaSpecs"]
    offset = any(uses_npus(each["template"]) for role, each in roles.items() if role != "Worker")
    for role, each in roles.items():
        for index in range(each.get("replicas", 1)):
            pod = replica(job, role, each, index, "ascendjob-controller")
            rank = index + offset if role == "Worker" else index
            pod["metadata"]["labels"] |= {
                "job-name": job["metadata"]["name"],
                "version": str(version),
            }
            pod["metadata"]["annotations"]["hccl/rankIndex"] = str(rank)
            yield grouped(pod, group, role.lower(), job["spec"].get("schedulerName", "volcano"))
