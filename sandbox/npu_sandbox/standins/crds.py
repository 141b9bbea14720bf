"""Minimal CRDs with the real groups, versions and kinds, and no validation."""

import time
from collections.abc import Iterable

from npu_sandbox.client import CLUSTER_SCOPED, Client, Json, path_of
from npu_sandbox.errors import SandboxError

Kind = tuple[str, str]

POD_GROUP = ("scheduling.volcano.sh/v1beta1", "PodGroup")
QUEUE = ("scheduling.volcano.sh/v1beta1", "Queue")
HYPER_NODE = ("topology.volcano.sh/v1alpha1", "HyperNode")
VOLCANO_JOB = ("batch.volcano.sh/v1alpha1", "Job")
VOLCANO_COMMAND = ("bus.volcano.sh/v1alpha1", "Command")
ASCEND_JOB = ("mindxdl.gitee.com/v1", "AscendJob")
INSTANCE_SET = ("mindcluster.huawei.com/v1", "InstanceSet")
PYTORCH_JOB = ("kubeflow.org/v1", "PyTorchJob")
TF_JOB = ("kubeflow.org/v1", "TFJob")
MPI_JOB = ("kubeflow.org/v2beta1", "MPIJob")
TRAIN_JOB = ("trainer.kubeflow.org/v1alpha1", "TrainJob")
TRAINING_RUNTIME = ("trainer.kubeflow.org/v1alpha1", "TrainingRuntime")
CLUSTER_TRAINING_RUNTIME = ("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime")
JOB_SET = ("jobset.x-k8s.io/v1alpha2", "JobSet")
LEADER_WORKER_SET = ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")
RAY_CLUSTER = ("ray.io/v1", "RayCluster")
RAY_JOB = ("ray.io/v1", "RayJob")
PLUGINS_POD_GROUP = ("scheduling.x-k8s.io/v1alpha1", "PodGroup")
KUEUE_WORKLOAD = ("kueue.x-k8s.io/v1beta2", "Workload")

SHORT_NAMES: dict[Kind, list[str]] = {
    POD_GROUP: ["pg"],
    QUEUE: ["q"],
    HYPER_NODE: ["hn"],
    VOLCANO_JOB: ["vcjob"],
    VOLCANO_COMMAND: [],
    ASCEND_JOB: ["acjob"],
    INSTANCE_SET: [],
    PYTORCH_JOB: [],
    TF_JOB: [],
    MPI_JOB: [],
    TRAIN_JOB: [],
    TRAINING_RUNTIME: [],
    CLUSTER_TRAINING_RUNTIME: [],
    JOB_SET: ["js"],
    LEADER_WORKER_SET: ["lws"],
    RAY_CLUSTER: [],
    RAY_JOB: [],
    PLUGINS_POD_GROUP: [],
    KUEUE_WORKLOAD: [],
}
_DEFINITION = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")


def install(api: Client) -> None:
    """Create the CRDs that are missing, and the Queues that Volcano's scheduler would."""
    missing = [_definition(kind) for kind in SHORT_NAMES if not api.find(path_of(*kind))]
    for each in missing:
        api.ensure(each)
    wait_until_served(api, [each["metadata"]["name"] for each in missing])
    for name in ("root", "default"):
        queue = {"apiVersion": QUEUE[0], "kind": QUEUE[1], "metadata": {"name": name}}
        api.ensure(queue | {"spec": {"weight": 1}})


def wait_until_served(api: Client, names: Iterable[str], timeout: float = 60) -> None:
    deadline = time.monotonic() + timeout
    for name in names:
        while not _established(api.get(path_of(*_DEFINITION, name=name))):
            if time.monotonic() > deadline:
                raise SandboxError(f"the API server did not accept the CRD {name}")
            time.sleep(0.05)


def _established(definition: Json) -> bool:
    conditions = definition["status"].get("conditions") or []
    return any((c["type"], c["status"]) == ("Established", "True") for c in conditions)


def _definition(kind: Kind) -> Json:
    (group, version), plural = kind[0].split("/"), f"{kind[1].lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"served": True, "storage": True, "schema": schema}
    if kind != POD_GROUP:  # Volcano's own CRD has none: its status is written with the object
        served["subresources"] = {"status": {}}
    return {
        "apiVersion": _DEFINITION[0],
        "kind": _DEFINITION[1],
        "metadata": {
            "name": f"{plural}.{group}",
            "labels": {"sandbox.npusched.io/stand-in": "true"},
        },
        "spec": {
            "group": group,
            "scope": "Cluster" if kind[1] in CLUSTER_SCOPED else "Namespaced",
            "names": {"kind": kind[1], "plural": plural, "shortNames": SHORT_NAMES[kind]},
            "versions": [{"name": version, **served}],
        },
    }
