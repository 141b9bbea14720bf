"""Volcano's controller manager: Jobs with their policies and Commands, and automatic PodGroups."""

from collections import Counter
from collections.abc import Iterator

from npu_sandbox.client import Json, path_of
from npu_sandbox.standins import crds
from npu_sandbox.standins.children import GROUP, child, grouped, pod_group, stamped
from npu_sandbox.standins.objects import (
    POD,
    address,
    admitted,
    annotation,
    ended,
    exit_code,
    leaving,
    phase,
)
from npu_sandbox.standins.store import Store

_OUT_OF_SYNC = "volcano.sh/controller-out-of-sync"
_VERSION = "volcano.sh/job-version"
_TASK = "volcano.sh/task-spec"
_EVENTS = {"Deleted": "PodEvicted", "Failed": "PodFailed", "Succeeded": "TaskCompleted"}
_ENDINGS = {"AbortJob": "Aborted", "TerminateJob": "Terminated", "CompleteJob": "Completed"}
_FINAL = (*_ENDINGS.values(), "Failed")


async def job(store: Store, job: Json) -> None:
    status = job.get("status", {})
    state = status.get("state", {}).get("phase", "Pending")
    action = await _take_command(store, job) or _policy_action(store, job)
    next_version = status.get("version", 0) + 1
    restart = action == ("ResumeJob" if state == "Aborted" else "RestartJob")
    if state in _FINAL and not (restart and state == "Aborted"):
        await store.converge(job, filter(ended, store.children(job, POD)))
    elif action in _ENDINGS:
        await store.set_status(job, state={"phase": _ENDINGS[action]}, version=next_version)
    elif restart:
        retries = status.get("retryCount", 0) + 1
        state = "Failed" if retries >= job["spec"].get("maxRetry", 3) else "Pending"
        await store.set_status(
            job, state={"phase": state}, version=next_version, retryCount=retries
        )
        await store.converge(job, [])
    elif store.find(crds.QUEUE, None, job["spec"].get("queue", "default")):
        await _sync(store, job)


async def _take_command(store: Store, job: Json) -> str:
    for each in store.all(crds.VOLCANO_COMMAND):
        ours = each["target"]["uid"] == job["metadata"]["uid"]
        if ours and await store.api.request("DELETE", address(each), tolerate=(404,)):
            return str(each["action"])
    return ""


def _policy_action(store: Store, job: Json) -> str:
    """The action of the first policy that a pod's event matches. A task's policies come first."""
    version = job.get("status", {}).get("version", 0)
    for change, pod in store.take_events(job):
        muted = _OUT_OF_SYNC in pod["metadata"]["annotations"]
        if change not in _EVENTS or muted or int(annotation(pod, _VERSION)) < version:
            continue
        name = annotation(pod, _TASK)
        fellows = (p for p in store.children(job, POD) if annotation(p, _TASK) == name)
        if change == "Succeeded" and any(phase(each) != "Succeeded" for each in fellows):
            continue
        for policy in _tasks(job).get(name, {}).get("policies", []) + job["spec"].get(
            "policies", []
        ):
            events = {policy.get("event"), *policy.get("events", [])}
            by_code = change == "Failed" and policy.get("exitCode") == exit_code(pod)
            if by_code or events & {_EVENTS[change], "*"}:
                return str(policy["action"])
    return ""


async def _sync(store: Store, job: Json) -> None:
    meta, spec = job["metadata"], job["spec"]
    size = sum(task.get("replicas", 0) for task in spec["tasks"])
    group = pod_group(f"{meta['name']}-{meta['uid']}", job, size, spec)
    pods = store.children(job, POD)
    for pod in pods:
        if _OUT_OF_SYNC in pod["metadata"]["annotations"]:
            await store.delete(pod)
    started = admitted(store.children(job, crds.POD_GROUP))
    await store.converge(
        job, [group, *(_pods(job, group["metadata"]["name"]) if started else pods)]
    )
    counts = Counter(phase(pod) for pod in pods if not leaving(pod))
    needed, done = group["spec"]["minMember"], counts["Succeeded"] + counts["Failed"]
    state = "Running" if counts["Running"] + done >= max(needed, 1) else "Pending"
    if size and done == size:
        state = "Completed" if counts["Succeeded"] >= needed else "Failed"
    await store.set_status(job, state={"phase": state})


def _tasks(job: Json) -> dict[str, Json]:
    return {task.get("name") or f"default{n}": task for n, task in enumerate(job["spec"]["tasks"])}


def _pods(job: Json, group: str) -> Iterator[Json]:
    meta, spec = job["metadata"], job["spec"]
    for name, task in _tasks(job).items():
        for index in range(task.get("replicas", 0)):
            marks = {
                "volcano.sh/job-name": meta["name"],
                "volcano.sh/queue-name": spec.get("queue", "default"),
                "volcano.sh/task-index": index,
                _TASK: name,
            }
            labels = marks | {"volcano.sh/job-namespace": meta["namespace"]}
            if partition := task.get("partitionPolicy"):
                labels["volcano.sh/partition-id"] = index // partition["partitionSize"]
            notes = marks | {_VERSION: job.get("status", {}).get("version", 0)}
            env = {"VC_TASK_INDEX": index, "VK_TASK_INDEX": index}
            plugin = "env" in (spec.get("plugins") or {})
            pod = stamped(task["template"], labels, notes, env if plugin else {})
            grouped(pod, group, name, spec.get("schedulerName", "volcano"))
            if priority := spec.get("priorityClassName"):
                pod["spec"].setdefault("priorityClassName", priority)
            yield child(POD, f"{meta['name']}-{name}-{index}", job, pod)


async def automatic_group(store: Store, pod: Json) -> None:
    """Any pod that names `volcano` and has no PodGroup gets one, after it was created."""
    meta = pod["metadata"]
    if pod["spec"]["schedulerName"] != "volcano" or annotation(pod, GROUP):
        return
    owner = pod
    for each in meta.get("ownerReferences", [])[:1]:
        path = path_of(each["apiVersion"], each["kind"], meta["namespace"], each["name"])
        owner = await store.api.request("GET", path, tolerate=(404,)) or pod
    size = annotation(owner, "scheduling.volcano.sh/group-min-member") or 1
    queue = annotation(pod, "scheduling.volcano.sh/queue-name") or "default"
    name = f"podgroup-{owner['metadata']['uid']}"
    policy = {"queue": queue, "priorityClassName": pod["spec"].get("priorityClassName")}
    group = pod_group(name, owner, int(size), policy, inherit=False)
    await store.api.request("POST", address(group, named=False), group, tolerate=(404, 409))
    await store.patch(pod, {"metadata": {"annotations": {GROUP: name}}})
