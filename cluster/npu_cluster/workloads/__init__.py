"""One small adapter for each kind of workload."""

from collections.abc import Iterator

from npu_cluster.kube.api import Json
from npu_cluster.workloads import builtin, sets, training
from npu_cluster.workloads.base import Adapter

ADAPTERS = (*builtin.ADAPTERS, *training.ADAPTERS, *sets.ADAPTERS)

_BY_KIND = {(a.resource.api_version.partition("/")[0], a.kind): a for a in ADAPTERS}


def adapter_for(api_version: str, kind: str) -> Adapter | None:
    return _BY_KIND.get((api_version.partition("/")[0], kind))


def schedulers_of(owner: Json) -> set[str]:
    """The schedulers that a workload's pods will name."""
    volcanic = owner["apiVersion"].startswith(("batch.volcano.sh/", "mindxdl.gitee.com/"))
    return set(_schedulers(owner.get("spec"))) or {"volcano" if volcanic else "default-scheduler"}


def _schedulers(value: object) -> Iterator[str]:
    """Every scheduler that a workload names, at whatever depth its kind keeps that."""
    if isinstance(value, dict):
        if name := value.get("schedulerName"):
            yield str(name)
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _schedulers(part)
