"""Job, Deployment, ReplicaSet and StatefulSet."""

from collections.abc import Sequence
from itertools import islice

from npu_cluster.decode.objects import dig, holds_true
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import (
    Adapter,
    Outline,
    Place,
    Role,
    completion_index,
    count,
    ordinal,
)
from npu_core.workloads import Pod


def width_of(spec: Json) -> int:
    """How many pods a batch Job runs at once."""
    parallelism = count(spec.get("parallelism"))
    return min(parallelism, count(spec.get("completions"), parallelism))


def _job(item: Json, pods: Sequence[Pod]) -> Outline:
    spec, width = item["spec"], width_of(item["spec"])
    completions = count(spec.get("completions"), width)
    succeeded = [pod for pod in pods if pod.phase == "Succeeded"]
    indexed = spec.get("completionMode") == "Indexed"
    indexes: Sequence[int]
    if indexed:
        done = set(map(completion_index, succeeded))
        for key in ("completedIndexes", "failedIndexes"):
            for span in filter(None, (dig(item, "status", key) or "").split(",")):
                first, _, last = span.partition("-")
                done.update(range(int(first), int(last or first) + 1))
        indexes = list(islice((i for i in range(completions) if i not in done), width))
    else:
        left = completions - max(len(succeeded), dig(item, "status", "succeeded") or 0)
        indexes = range(min(width, left))
    return Outline(
        [Role("", width, spec.get("template"), indexes=indexes)],
        coupled=indexed,
        suspended=bool(spec.get("suspend")),
        finished=holds_true(item, "Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"),
    )


def _replicas(item: Json, pods: Sequence[Pod]) -> Outline:
    spec = item["spec"]
    in_turn = spec.get("podManagementPolicy") == "OrderedReady"
    return Outline(
        [Role("", count(spec.get("replicas")), spec.get("template"))],
        coupled=False,
        rolling=True,
        one_by_one="podManagementPolicy is OrderedReady: set it to Parallel" if in_turn else "",
    )


def _unnumbered(item: Json, pod: Pod) -> Place:
    return "", -1


def _by_ordinal(item: Json, pod: Pod) -> Place:
    return "", ordinal(pod) - count(dig(item, "spec", "ordinals", "start"), 0)


JOB = Adapter(
    "Job", Resource("batch/v1", "jobs"), _job, lambda _, pod: ("", completion_index(pod)), False
)
ADAPTERS = (
    JOB,
    Adapter("Deployment", Resource("apps/v1", "deployments"), _replicas, _unnumbered, False),
    Adapter("ReplicaSet", Resource("apps/v1", "replicasets"), _replicas, _unnumbered, False),
    Adapter("StatefulSet", Resource("apps/v1", "statefulsets"), _replicas, _by_ordinal, False),
)
