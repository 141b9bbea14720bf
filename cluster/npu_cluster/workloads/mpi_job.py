"""The MPIJob of mpi-operator, which owns its workers and runs its launcher through a Job.

A lost worker ends `mpirun`, which would spend the launcher's `backoffLimit`. So a restart is a
suspension, which stops the launcher first.
"""

from dataclasses import replace

from npu_cluster.decode.objects import whole_number
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import Outline, Place
from npu_cluster.workloads.kubeflow import PREFIX, Suspendable
from npu_core.workloads import Pod


class MPIJob(Suspendable):
    kind = "MPIJob"
    resource = Resource("kubeflow.org/v2beta1", "mpijobs")
    field = "mpiReplicaSpecs"
    fails_first = False

    def outline(self, item: Json) -> Outline:
        outline, spec = super().outline(item), item["spec"]
        waits = spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
        roles = [replace(r, stage=int(waits and r.name == "launcher")) for r in outline.roles]
        return replace(outline, roles=roles, first_index=int(bool(spec.get("runLauncherAsWorker"))))

    def labels(self, job: str, role: str) -> dict[str, str]:
        return {PREFIX + "job-name": job, PREFIX + "job-role": role}

    def place(self, outline: Outline, pod: Pod) -> Place:
        if pod.labels.get(PREFIX + "job-role") == "launcher":
            return Place("launcher", 0)
        index = whole_number(pod.labels.get(PREFIX + "replica-index"))
        return Place("worker", index - outline.first_index)
