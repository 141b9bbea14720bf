"""One small workload of each kind, with two pods that use NPUs.

Each has the smallest failure budget that its kind allows, so that a restart which is counted
ends it. A builder takes the pod template, and returns the workload last.
"""

from collections.abc import Callable
from dataclasses import dataclass

from npu_sandbox import manifests
from npu_sandbox.standins import crds

NAME = "work"
SCHEDULER = "volcano"
GANG = {"schedulingPolicy": {"minAvailable": 2, "queue": "default"}}


def template(chips=8, restart="Never", container="ascend", labels=None):
    spec = {"restartPolicy": restart}
    pod = manifests.template(chips, scheduler=SCHEDULER, pod_labels=labels, spec=spec)
    [main] = pod["spec"]["containers"]
    main["name"] = container
    main["resources"]["requests"] = main["resources"]["limits"]  # Ascend Operator reads only these
    return pod


def resource(kind, spec, name=NAME, labels=None):
    meta = {"name": name, "labels": dict(labels or {})}
    return {"apiVersion": kind[0], "kind": kind[1], "metadata": meta, "spec": spec}


def holds(item, *conditions):
    found = item.get("status", {}).get("conditions") or []
    return any(each.get("type") in conditions and each["status"] == "True" for each in found)


def outcome(item):
    """Either "succeeded", "failed" or None, whatever the kind calls them."""
    status = item.get("status", {})
    state = status.get("state") if isinstance(status.get("state"), dict) else {}
    if holds(item, "Succeeded", "Complete", "Completed") or state.get("phase") == "Completed":
        return "succeeded"
    failed = {state.get("phase"), status.get("jobDeploymentStatus")} & {"Failed", "Terminated"}
    return "failed" if failed or holds(item, "Failed") else None


def _roles(pod, *names):
    role = {"replicas": 1, "restartPolicy": pod["spec"]["restartPolicy"], "template": pod}
    return dict.fromkeys(names, role)


def _job_spec(pod, size):
    # The Job controller counts a container's restart by itself, before a scheduler can act.
    limit = 0 if pod["spec"]["restartPolicy"] == "Never" else 6
    return {"parallelism": size, "completions": size, "backoffLimit": limit, "template": pod}


def job(pod):
    return [resource(("batch/v1", "Job"), _job_spec(pod, 2) | {"completionMode": "Indexed"})]


def volcano_job(pod, max_retry=1):
    spec = {"schedulerName": SCHEDULER, "minAvailable": 2, "maxRetry": max_retry}
    spec["policies"] = [{"event": "PodEvicted", "action": "RestartJob"}]
    spec["tasks"] = [{"name": "task", "replicas": 2, "template": pod}]
    return [resource(crds.VOLCANO_JOB, spec)]


def ascend_job(pod):
    spec = {
        "runPolicy": GANG | {"backoffLimit": 1},
        "replicaSpecs": _roles(pod, "Master", "Worker"),
    }
    return [resource(crds.ASCEND_JOB, spec, labels={"framework": "pytorch"})]


def pytorch_job(pod):
    roles = _roles(pod, "Master", "Worker")
    return [resource(crds.PYTORCH_JOB, {"runPolicy": GANG, "pytorchReplicaSpecs": roles})]


def tf_job(pod):
    roles = _roles(pod, "Chief", "Worker")
    return [resource(crds.TF_JOB, {"runPolicy": GANG, "tfReplicaSpecs": roles})]


def mpi_job(pod):
    roles = _roles(template(0), "Launcher") | {"Worker": {"replicas": 2, "template": pod}}
    run = {"schedulingPolicy": {}, "backoffLimit": 0, "cleanPodPolicy": "Running"}
    return [resource(crds.MPI_JOB, {"runPolicy": run, "mpiReplicaSpecs": roles})]


def job_set(pod):
    role = {"name": "worker", "replicas": 2, "template": {"spec": _job_spec(pod, 1)}}
    return [resource(crds.JOB_SET, {"replicatedJobs": [role]})]


def train_job(pod):
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    role = {"name": "node", "template": {"metadata": step, "spec": _job_spec(pod, 1)}}
    runtime = {"mlPolicy": {"numNodes": 1}, "podGroupPolicy": {"volcano": {}}}
    runtime["template"] = {"spec": {"replicatedJobs": [role]}}
    spec = {
        "runtimeRef": {"name": "runtime", "kind": "TrainingRuntime"},
        "trainer": {"numNodes": 2},
    }
    return [resource(crds.TRAINING_RUNTIME, runtime, "runtime"), resource(crds.TRAIN_JOB, spec)]


def leader_worker_set(pod):
    group = {"size": 2, "workerTemplate": pod}
    return [resource(crds.LEADER_WORKER_SET, {"replicas": 1, "leaderWorkerTemplate": group})]


def _ray(pod):
    workers = {"groupName": "npu", "replicas": 1, "minReplicas": 1, "maxReplicas": 1}
    workers |= {"numOfHosts": 2, "template": pod}
    return {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [workers]}


def ray_cluster(pod):
    return [resource(crds.RAY_CLUSTER, _ray(pod), labels={"ray.io/scheduler-name": SCHEDULER})]


def ray_job(pod):
    """Its user submits the work, so KubeRay does not call a dashboard, which does not run here."""
    spec = {"submissionMode": "InteractiveMode", "shutdownAfterJobFinishes": True}
    spec["rayClusterSpec"] = _ray(pod)
    return [resource(crds.RAY_JOB, spec, labels={"ray.io/scheduler-name": SCHEDULER})]


def instance_set(pod):
    # The garbage collector may delete a pod before Infer Operator does so by force. Its chips are
    # then kept for all of its grace period.
    pod["spec"]["terminationGracePeriodSeconds"] = 2
    inner = manifests.replicated("StatefulSet", {"name": NAME}, 2, pod)["spec"]
    spec = {"name": "role", "replicas": 1, "spec": inner}
    spec["workload"] = {"apiVersion": "apps/v1", "kind": "StatefulSet"}
    marks = {"inferservice-name": NAME, "instanceset-name": "role", "gang-schedule": "true"}
    marks["priority-scheduling-strategy"] = "Parallel"
    labels = {f"infer.huawei.com/{key}": value for key, value in marks.items()}
    return [resource(crds.INSTANCE_SET, spec, f"{NAME}-role", labels)]


@dataclass(frozen=True)
class Kind:
    build: Callable
    peers: tuple[str, ...]
    owners: tuple[str, ...]
    """The kinds of a worker pod's owners, from the nearest."""
    pod_group: tuple[str, int] | None
    """The kind that owns the workload's PodGroup, and its `minMember`; None if it is automatic."""
    container: str = "ascend"
    serves: bool = False
    """It runs until it is deleted."""

    def manifests(self, chips=8, restart="Never", labels=None):
        """`labels` go on the workload, which is where users put them."""
        objects = self.build(template(chips, "Always" if self.serves else restart, self.container))
        objects[-1]["metadata"]["labels"] |= labels or {}
        return objects


_KUBEFLOW = ("training-operator",)
_LWS_OWNERS = ("StatefulSet", "Pod", "StatefulSet", "LeaderWorkerSet")

KINDS = {
    "Job": Kind(job, (), ("Job",), None),
    "VolcanoJob": Kind(volcano_job, (), ("Job",), ("Job", 2)),
    "AscendJob": Kind(ascend_job, ("ascend-operator",), ("AscendJob",), ("AscendJob", 2)),
    "PyTorchJob": Kind(pytorch_job, _KUBEFLOW, ("PyTorchJob",), ("PyTorchJob", 2), "pytorch"),
    "TFJob": Kind(tf_job, _KUBEFLOW, ("TFJob",), ("TFJob", 2), "tensorflow"),
    "MPIJob": Kind(mpi_job, ("mpi-operator",), ("MPIJob",), ("MPIJob", 3)),
    "JobSet": Kind(job_set, ("jobset",), ("Job", "JobSet"), None),
    "TrainJob": Kind(
        train_job, ("jobset", "trainer"), ("Job", "JobSet", "TrainJob"), ("TrainJob", 2), "node"
    ),
    "LeaderWorkerSet": Kind(leader_worker_set, ("lws",), _LWS_OWNERS, None, serves=True),
    "RayCluster": Kind(ray_cluster, ("kuberay",), ("RayCluster",), ("RayCluster", 3), serves=True),
    "RayJob": Kind(ray_job, ("kuberay",), ("RayCluster", "RayJob"), ("RayJob", 3), serves=True),
    "InstanceSet": Kind(
        instance_set,
        ("infer-operator",),
        ("StatefulSet", "InstanceSet"),
        ("InstanceSet", 2),
        serves=True,
    ),
}
