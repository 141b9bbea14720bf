"""JobSet and LeaderWorkerSet, which run their pods through Jobs and StatefulSets."""

from collections.abc import Sequence

from npu_cluster.decode.objects import dig, holds_true, whole_number
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import Adapter, Outline, Place, Role, completion_index, count
from npu_cluster.workloads.builtin import width_of
from npu_core.workloads import Pod

_JOB_SET = "jobset.sigs.k8s.io/"
_LWS = "leaderworkerset.sigs.k8s.io/"


def _job_set(item: Json, pods: Sequence[Pod]) -> Outline:
    spec, roles = item["spec"], []
    entries = spec.get("replicatedJobs") or ()
    for entry in entries:
        job = dig(entry, "template", "spec") or {}
        labels = {
            _JOB_SET + "jobset-name": item["metadata"]["name"],
            _JOB_SET + "replicatedjob-name": entry["name"],
        }
        replicas = count(entry.get("replicas")) * width_of(job)
        roles.append(Role(entry["name"], replicas, job.get("template"), labels))
    in_turn = dig(spec, "startupPolicy", "startupPolicyOrder") == "InOrder" and len(roles) > 1
    in_turn = in_turn or any(entry.get("dependsOn") for entry in entries)
    return Outline(
        roles,
        suspended=bool(spec.get("suspend")),
        finished=holds_true(item, "Completed", "Failed"),
        one_by_one="it has dependsOn or startupPolicyOrder InOrder: remove that" if in_turn else "",
    )


def _job_set_place(item: Json, pod: Pod) -> Place:
    role = pod.labels.get(_JOB_SET + "replicatedjob-name", "")
    job, index = whole_number(pod.labels.get(_JOB_SET + "job-index")), completion_index(pod)
    for entry in item["spec"].get("replicatedJobs") or ():
        if entry["name"] == role and min(job, index) >= 0:
            return role, job * width_of(dig(entry, "template", "spec") or {}) + index
    return role, -1


def _leader_worker_set(item: Json, pods: Sequence[Pod]) -> Outline:
    spec = item["spec"]
    group = spec.get("leaderWorkerTemplate") or {}
    workers = group.get("workerTemplate")
    leader, size = group.get("leaderTemplate") or workers, count(group.get("size"))
    roles = []
    # A group's ranks are consecutive, so each group has two roles of its own.
    for index in range(min(count(spec.get("replicas")), 100_000)):
        labels = {_LWS + "name": item["metadata"]["name"], _LWS + "group-index": str(index)}
        roles.append(Role(f"leader-{index}", 1, leader, labels))
        roles.append(Role(f"worker-{index}", max(size - 1, 0), workers, labels))
    in_turn = ""
    if size > 1 and spec.get("startupPolicy") == "LeaderReady":
        in_turn = "startupPolicy is LeaderReady: set it to LeaderCreated"
    elif size > 1 and dig(item, "metadata", "annotations", _LWS + "exclusive-topology"):
        in_turn = f"it has the annotation {_LWS}exclusive-topology: use sp-block instead"
    return Outline(roles, rolling=True, one_by_one=in_turn)


def _leader_worker_place(item: Json, pod: Pod) -> Place:
    group = pod.labels.get(_LWS + "group-index", "")
    index = whole_number(pod.labels.get(_LWS + "worker-index"))
    return (f"worker-{group}", index - 1) if index > 0 else (f"leader-{group}", 0)


ADAPTERS = (
    Adapter("JobSet", Resource("jobset.x-k8s.io/v1alpha2", "jobsets"), _job_set, _job_set_place),
    Adapter(
        "LeaderWorkerSet",
        Resource("leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
        _leader_worker_set,
        _leader_worker_place,
    ),
)
