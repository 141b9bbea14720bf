"""The children of a JobSet and a LeaderWorkerSet, whose pods the real controllers make."""

import hashlib
from collections.abc import Iterator

from npu_sandbox.client import Json
from npu_sandbox.standins.children import child, stamped

LWS = "leaderworkerset.sigs.k8s.io"
# The real LeaderWorkerSet labels pods in a webhook. Here a gate holds them until labelled.
GATE = {"name": "sandbox.npusched.io/webhook"}


def _key(namespace: str, name: str) -> str:
    return hashlib.sha1(f"{namespace}/{name}".encode()).hexdigest()


def job_set(owner: Json, _: list[Json]) -> Iterator[Json]:
    meta, replicated = owner["metadata"], owner["spec"]["replicatedJobs"]
    jobs = [(each, index) for each in replicated for index in range(each.get("replicas", 1))]
    for position, (each, index) in enumerate(jobs):
        name = f"{meta['name']}-{each['name']}-{index}"
        marks = {
            "jobset-name": meta["name"],
            "jobset-uid": meta["uid"],
            "replicatedjob-name": each["name"],
            "replicatedjob-replicas": each.get("replicas", 1),
            "global-replicas": len(jobs),
            "job-index": index,
            "job-global-index": position,
            "job-key": _key(meta["namespace"], name),
            "restart-attempt": 0,
        }
        marks = {f"jobset.sigs.k8s.io/{key}": value for key, value in marks.items()}
        job = stamped(each["template"], marks, marks)
        spec = job["spec"]
        spec["template"] = stamped(spec["template"], marks, marks)
        spec["template"]["spec"].setdefault("restartPolicy", "OnFailure")
        spec.setdefault("completionMode", "Indexed")
        spec.setdefault("completions", spec.get("parallelism", 1))
        spec["suspend"] = bool(owner["spec"].get("suspend"))
        yield child(("batch/v1", "Job"), name, owner, job)


def leader_worker_set(owner: Json, _: list[Json]) -> Iterator[Json]:
    """One StatefulSet of leaders. Each leader pod then owns a StatefulSet of workers."""
    name, group = owner["metadata"]["name"], owner["spec"]["leaderWorkerTemplate"]
    labels = {f"{LWS}/name": name, f"{LWS}/worker-index": "0"}
    template = group.get("leaderTemplate") or group["workerTemplate"]
    template = stamped(template, labels, {f"{LWS}/size": group.get("size", 1)})
    yield _stateful_set(name, owner, labels, template, owner["spec"].get("replicas", 1), 0)


def workers(owner: Json, leader: Json) -> Iterator[Json]:
    group, meta = owner["spec"]["leaderWorkerTemplate"], leader["metadata"]
    labels = {
        f"{LWS}/{k}": meta["labels"][f"{LWS}/{k}"] for k in ("name", "group-index", "group-key")
    }
    if (size := group.get("size", 1)) > 1:
        annotations = {f"{LWS}/size": size, f"{LWS}/leader-name": meta["name"]}
        template = stamped(group["workerTemplate"], labels, annotations)
        yield _stateful_set(meta["name"], leader, labels, template, size - 1, 1)


def webhook_patch(pod: Json) -> Json:
    meta = pod["metadata"]
    ordinal = meta["name"].rpartition("-")[2]
    labels = {f"{LWS}/worker-index": ordinal}
    if meta["labels"].get(f"{LWS}/worker-index") == "0":
        key = _key(meta["namespace"], meta["name"])
        labels = {f"{LWS}/group-index": ordinal, f"{LWS}/group-key": key}
    gates = [gate for gate in pod["spec"]["schedulingGates"] if gate != GATE]
    return {"metadata": {"labels": labels}, "spec": {"schedulingGates": gates}}


def _stateful_set(
    name: str, owner: Json, labels: Json, template: Json, replicas: int, start: int
) -> Json:
    template["spec"].setdefault("schedulingGates", []).append(GATE)
    spec = {
        "serviceName": labels[f"{LWS}/name"],
        "replicas": replicas,
        "ordinals": {"start": start},
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": template,
    }
    body = {"metadata": {"labels": labels}, "spec": spec}
    return child(("apps/v1", "StatefulSet"), name, owner, body)
