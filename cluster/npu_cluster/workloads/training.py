"""Volcano Job, AscendJob and PyTorchJob."""

from collections.abc import Sequence
from functools import partial

from npu_cluster.decode.objects import dig, holds_true, whole_number
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import Adapter, Outline, Place, Role, count, ordinal
from npu_core.workloads import Pod

_KUBEFLOW = "training.kubeflow.org/"


def _volcano(item: Json, pods: Sequence[Pod]) -> Outline:
    spec, name = item["spec"], item["metadata"]["name"]
    roles = []
    for position, task in enumerate(spec.get("tasks") or ()):
        role = task.get("name") or f"default{position}"
        labels = {"volcano.sh/job-name": name, "volcano.sh/task-spec": role}
        roles.append(Role(role, count(task.get("replicas"), 0), task.get("template"), labels))
    phase = dig(item, "status", "state", "phase")
    in_turn = any(dig(task, "dependsOn", "name") for task in spec.get("tasks") or ())
    minimum = count(spec.get("minAvailable"), 0)
    everyone = not 0 < minimum < sum(role.replicas for role in roles)
    return Outline(
        roles,
        minimum=minimum,
        suspended=phase in ("Aborting", "Aborted"),
        finished=phase in ("Completing", "Completed", "Terminating", "Terminated", "Failed"),
        one_by_one="a task has dependsOn: remove it" if in_turn and everyone else "",
    )


def _volcano_place(item: Json, pod: Pod) -> Place:
    key = "volcano.sh/task-spec"
    role = pod.annotations.get(key) or pod.labels.get(key, "")
    return role, pod.task_index if pod.task_index >= 0 else ordinal(pod)


def _kubeflow(field: str, item: Json, pods: Sequence[Pod]) -> Outline:
    spec, name = item["spec"], item["metadata"]["name"]
    roles = []
    for title, replica in (spec.get(field) or {}).items():
        role = title.lower()
        plain = {"job-name": name, "replica-type": role}
        labels = {_KUBEFLOW + key: value for key, value in plain.items()}
        if item["kind"] == "AscendJob":
            labels |= plain
        roles.append(Role(role, count(dig(replica, "replicas")), dig(replica, "template"), labels))
    return Outline(
        sorted(roles, key=lambda role: (role.name == "worker", role.name)),
        minimum=count(dig(spec, "runPolicy", "schedulingPolicy", "minAvailable"), 0),
        suspended=bool(dig(spec, "runPolicy", "suspend")),
        finished=holds_true(item, "Succeeded", "Failed"),
    )


def _kubeflow_place(item: Json, pod: Pod) -> Place:
    def label(key: str) -> str:
        return pod.labels.get(_KUBEFLOW + key) or pod.labels.get(key, "")

    return label("replica-type").lower(), whole_number(label("replica-index"))


ADAPTERS = (
    Adapter("Job", Resource("batch.volcano.sh/v1alpha1", "jobs"), _volcano, _volcano_place),
    Adapter(
        "AscendJob",
        Resource("mindxdl.gitee.com/v1", "ascendjobs"),
        partial(_kubeflow, "replicaSpecs"),
        _kubeflow_place,
    ),
    Adapter(
        "PyTorchJob",
        Resource("kubeflow.org/v1", "pytorchjobs"),
        partial(_kubeflow, "pytorchReplicaSpecs"),
        _kubeflow_place,
    ),
)
