"""The children of a Volcano Job, an AscendJob and a PyTorchJob: a PodGroup, then pods."""

from collections.abc import Iterator

from npu_sandbox.client import Json
from npu_sandbox.standins.children import child, pod_group, stamped

_POD = ("v1", "Pod")
_GROUP = "scheduling.k8s.io/group-name"


def _admitted(existing: list[Json]) -> bool:
    """Both real controllers wait for a scheduler to move the PodGroup on."""
    groups = (each for each in existing if each["kind"] == "PodGroup")
    return any(g.get("status", {}).get("phase") not in (None, "", "Pending") for g in groups)


def volcano_job(job: Json, existing: list[Json]) -> Iterator[Json]:
    meta, spec = job["metadata"], job["spec"]
    group = f"{meta['name']}-{meta['uid']}"
    yield pod_group(group, job, sum(task.get("replicas", 0) for task in spec["tasks"]), spec)
    if not _admitted(existing):
        return
    for number, task in enumerate(spec["tasks"]):
        task_name = task.get("name") or f"default{number}"
        for index in range(task.get("replicas", 0)):
            marks = {
                "volcano.sh/job-name": meta["name"],
                "volcano.sh/queue-name": spec.get("queue", "default"),
                "volcano.sh/task-spec": task_name,
                "volcano.sh/task-index": index,
            }
            labels = marks | {"volcano.sh/job-namespace": meta["namespace"]}
            env = {"VC_TASK_INDEX": index, "VK_TASK_INDEX": index}
            plugin = "env" in (spec.get("plugins") or {})
            pod = stamped(task["template"], labels, marks | {_GROUP: group}, env if plugin else {})
            pod["spec"].setdefault("schedulerName", spec.get("schedulerName", "volcano"))
            if priority := spec.get("priorityClassName"):
                pod["spec"].setdefault("priorityClassName", priority)
            yield child(_POD, f"{meta['name']}-{task_name}-{index}", job, pod)


def ascend_job(job: Json, existing: list[Json]) -> Iterator[Json]:
    meta, spec = job["metadata"], job["spec"]
    roles, group = spec["replicaSpecs"], f"{meta['name']}-{meta['uid']}"
    policy = spec.get("runPolicy", {}).get("schedulingPolicy", {})
    yield pod_group(group, job, _size(roles), policy)
    if not _admitted(existing):
        return
    offset = int(any(_uses_npus(each) for role, each in roles.items() if role != "Worker"))
    for pod, rank in _replicas(job, roles, offset, "ascendjob-controller"):
        pod["metadata"]["labels"]["job-name"] = meta["name"]
        pod["metadata"]["annotations"] |= {_GROUP: group, "hccl/rankIndex": str(rank)}
        pod["spec"].setdefault("schedulerName", spec.get("schedulerName", "volcano"))
        yield pod


def pytorch_job(job: Json, existing: list[Json]) -> Iterator[Json]:
    """A `schedulingPolicy` stands for a training operator with gang scheduling turned on."""
    name, roles = job["metadata"]["name"], job["spec"]["pytorchReplicaSpecs"]
    run = job["spec"].get("runPolicy", {})
    if run.get("suspend"):
        return
    grouped = "schedulingPolicy" in run
    if grouped:
        yield pod_group(name, job, _size(roles), run["schedulingPolicy"])
        if not _admitted(existing):
            return
    for pod, rank in _replicas(job, roles, int("Master" in roles), "pytorchjob-controller"):
        env = {"RANK": rank, "PET_NODE_RANK": rank, "WORLD_SIZE": _size(roles)}
        body = stamped(pod, {}, {_GROUP: name} if grouped else {}, env)
        yield child(_POD, pod["metadata"]["name"], job, body)


def _size(roles: Json) -> int:
    return sum(each.get("replicas", 1) for each in roles.values())


def _uses_npus(role: Json) -> bool:
    return any(
        name.startswith("huawei.com/") and int(count)
        for container in role["template"]["spec"]["containers"]
        for amounts in (container.get("resources") or {}).values()
        for name, count in amounts.items()
    )


def _replicas(job: Json, roles: Json, offset: int, operator: str) -> Iterator[tuple[Json, int]]:
    name = job["metadata"]["name"]
    for role, each in roles.items():
        for index in range(each.get("replicas", 1)):
            marks = {"job-name": name, "operator-name": operator}
            marks |= {"replica-type": role.lower(), "replica-index": index}
            if role != "Worker":
                marks["job-role"] = "master"
            labels = {f"training.kubeflow.org/{key}": value for key, value in marks.items()}
            pod = stamped(each["template"], labels, {})
            restart = each.get("restartPolicy", "Never")
            pod["spec"]["restartPolicy"] = "Never" if restart == "ExitCode" else restart
            rank = index + offset if role == "Worker" else 0
            yield child(_POD, f"{name}-{role.lower()}-{index}", job, pod), rank
