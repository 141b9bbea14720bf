"""Builders for the objects that a stand-in creates."""

import copy
import hashlib

from npu_sandbox.client import Json
from npu_sandbox.standins.crds import POD_GROUP, Kind
from npu_sandbox.standins.objects import POD

GROUP = "scheduling.k8s.io/group-name"
KUBEFLOW = "training.kubeflow.org"


def child(kind: Kind, name: str, owner: Json, body: Json) -> Json:
    meta = owner["metadata"]
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": meta["name"], "uid": meta["uid"], "controller": True}
    identity = {"name": name, "namespace": meta["namespace"], "ownerReferences": [reference]}
    metadata = body.get("metadata", {}) | identity
    return {"apiVersion": kind[0], "kind": kind[1], "metadata": metadata, "spec": body["spec"]}


def stamped(template: Json, labels: Json, annotations: Json, env: Json | None = None) -> Json:
    """A copy of a template, with more labels, annotations and environment variables."""
    result = copy.deepcopy(template)
    meta = result.get("metadata") or {}
    result["metadata"] = {
        key: (meta.get(key) or {}) | {name: str(value) for name, value in more.items()}
        for key, more in (("labels", labels), ("annotations", annotations))
    }
    for container in result["spec"]["containers"] if env else ():
        given = container.get("env") or []
        unset = [name for name in env or {} if all(name != each["name"] for each in given)]
        container["env"] = given + [{"name": n, "value": str((env or {})[n])} for n in unset]
    return result


def pod_group(name: str, job: Json, size: int, policy: Json, inherit: bool = True) -> Json:
    """With `inherit`, the job's labels and annotations reach the group. Its pods never get them."""
    meta = {key: job["metadata"].get(key, {}) for key in ("labels", "annotations") if inherit}
    spec = {"minMember": policy.get("minAvailable", size), "queue": policy.get("queue", "default")}
    if priority := policy.get("priorityClassName") or policy.get("priorityClass"):
        spec["priorityClassName"] = priority
    return child(POD_GROUP, name, job, {"metadata": meta, "spec": spec})


def total_replicas(roles: Json) -> int:
    return sum(each.get("replicas", 1) for each in roles.values())


def replica(job: Json, role: str, spec: Json, index: int, operator: str) -> Json:
    """One pod of a Kubeflow-style `replicaSpecs` entry."""
    name = job["metadata"]["name"]
    marks = {"job-name": name, "operator-name": operator}
    marks |= {"replica-type": role.lower(), "replica-index": index}
    if role in ("Master", "Chief", "Scheduler"):
        marks["job-role"] = "master"
    pod = stamped(spec["template"], {f"{KUBEFLOW}/{k}": v for k, v in marks.items()}, {})
    restart = spec.get("restartPolicy", "Never")
    pod["spec"]["restartPolicy"] = "Never" if restart == "ExitCode" else restart
    return child(POD, f"{name}-{role.lower()}-{index}", job, pod)


def grouped(pod: Json, group: str, task: str, scheduler: str = "volcano") -> Json:
    """Make a pod, or a template that `stamped` returned, a member of a PodGroup."""
    pod["metadata"]["annotations"] |= {GROUP: group, "volcano.sh/task-spec": task}
    pod["spec"].setdefault("schedulerName", scheduler)
    return pod


def key_of(namespace: str, name: str) -> str:
    """A label value that is unique to a name, as JobSet and LeaderWorkerSet make them."""
    return hashlib.sha1(f"{namespace}/{name}".encode()).hexdigest()
