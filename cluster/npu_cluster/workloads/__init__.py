"""One small adapter for each kind of workload."""

from npu_cluster.kube.api import PODS, Resource
from npu_cluster.workloads import kubeflow, kueue, native_group, pod_group
from npu_cluster.workloads.apps import Deployment, ReplicaSet, StatefulSet
from npu_cluster.workloads.ascend_job import AscendJob
from npu_cluster.workloads.base import Adapter, Right, may_read, may_write
from npu_cluster.workloads.job import JOB
from npu_cluster.workloads.job_set import JobSet, TrainJob
from npu_cluster.workloads.leader_worker_set import LeaderWorkerSet
from npu_cluster.workloads.mpi_job import MPIJob
from npu_cluster.workloads.ray import RayCluster, RayJob
from npu_cluster.workloads.volcano_job import VolcanoJob

PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "priorityclasses")

ADAPTERS: tuple[Adapter, ...] = (
    *(JOB, Deployment(), ReplicaSet(), StatefulSet()),
    *(VolcanoJob(), AscendJob(), *kubeflow.ADAPTERS, MPIJob()),
    *(JobSet(), TrainJob(), LeaderWorkerSet(), RayCluster(), RayJob()),
)

_BY_VERSION = {(a.resource.api_version, a.kind): a for a in ADAPTERS}
_BY_GROUP = {(a.resource.api_version.partition("/")[0], a.kind): a for a in ADAPTERS}


def adapter_for(api_version: str, kind: str) -> Adapter | None:
    exact = _BY_VERSION.get((api_version, kind))
    return exact or _BY_GROUP.get((api_version.partition("/")[0], kind))


def rights() -> list[Right]:
    """All that following and restarting workloads takes."""
    needed = [right for adapter in ADAPTERS for right in adapter.rights()]
    needed += (*pod_group.rights(), *native_group.rights())
    needed += (*kueue.rights(), may_read(PRIORITY_CLASSES))
    needed += (may_write(PODS, subresource="status"), may_write(PODS, "delete"))
    return list(dict.fromkeys(needed))
