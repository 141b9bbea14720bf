"""Builders for the objects that a stand-in creates."""

import copy

from npu_sandbox.client import Json
from npu_sandbox.standins.crds import POD_GROUP


def child(kind: tuple[str, str], name: str, owner: Json, body: Json) -> Json:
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


def pod_group(name: str, job: Json, size: int, policy: Json) -> Json:
    """A job's labels and annotations reach its PodGroup, but not its pods."""
    meta = {key: job["metadata"].get(key, {}) for key in ("labels", "annotations")}
    spec = {"minMember": policy.get("minAvailable", size), "queue": policy.get("queue", "default")}
    if priority := policy.get("priorityClassName") or policy.get("priorityClass"):
        spec["priorityClassName"] = priority
    return child(POD_GROUP, name, job, {"metadata": meta, "spec": spec})
