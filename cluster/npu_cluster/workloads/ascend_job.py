"""The AscendJob.

Ascend Operator counts a restart when a pod is deleted whose label `version` equals its counter.
The label must stay a number, or the deletion wakes nothing and the pod is not replaced.
"""

from typing import ClassVar

from npu_cluster.kube.api import Resource
from npu_cluster.workloads.kubeflow import ReplicaSpecs


class AscendJob(ReplicaSpecs):
    kind = "AscendJob"
    resource = Resource("mindxdl.gitee.com/v1", "ascendjobs")
    field = "replicaSpecs"
    free_marks: ClassVar = {"labels": {"version": "1000000"}}

    def labels(self, job: str, role: str) -> dict[str, str]:
        return super().labels(job, role) | {"job-name": job, "replica-type": role}
