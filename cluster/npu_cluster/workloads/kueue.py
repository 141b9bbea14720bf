"""Kueue's Workloads. Kueue resumes a job that it has admitted, so a stop goes to its Workload."""

from collections.abc import Iterator
from dataclasses import dataclass

from npu_cluster.decode.objects import controller_of, dig
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import Right, may_read, may_write

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
RESOURCES = tuple(Resource(f"kueue.x-k8s.io/{v}", "workloads") for v in ("v1beta1", "v1beta2"))


@dataclass(frozen=True, slots=True)
class Admission:
    resource: Resource
    name: str
    uid: str
    active: bool


class Admissions:
    """Workloads by the job that controls them, which need not carry Kueue's label."""

    def __init__(self) -> None:
        self._by_job: dict[tuple[str, str], dict[tuple[str, str], Admission]] = {}
        self._job_of: dict[tuple[str, str], tuple[str, str]] = {}

    def of(self, namespace: str, uid: str) -> Admission | None:
        known = self._by_job.get((namespace, uid))
        return known[max(known)] if known else None  # by the newest version that is served

    def apply(self, resource: Resource, item: Json) -> set[str]:
        """Take in a Workload, or its deletion. Returns the UIDs of the jobs concerned."""
        meta, concerned = item["metadata"], set()
        key = resource.api_version, meta["uid"]
        if job := self._job_of.pop(key, None):
            del self._by_job[job][key]
            if not self._by_job[job]:
                del self._by_job[job]
            concerned.add(job[1])
        if owner := controller_of(item):
            self._job_of[key] = job = meta["namespace"], owner.uid
            active = dig(item, "spec", "active") is not False
            admission = Admission(resource, meta["name"], meta["uid"], active)
            self._by_job.setdefault(job, {})[key] = admission
            concerned.add(owner.uid)
        return concerned


def rights() -> Iterator[Right]:
    yield from (may_read(RESOURCES[0]), may_write(RESOURCES[0]))
