"""One small adapter for each kind of workload."""

from npu_cluster.workloads import builtin, sets, training
from npu_cluster.workloads.base import Adapter

ADAPTERS = (*builtin.ADAPTERS, *training.ADAPTERS, *sets.ADAPTERS)

_BY_KIND = {(a.resource.api_version.partition("/")[0], a.kind): a for a in ADAPTERS}


def adapter_for(api_version: str, kind: str) -> Adapter | None:
    return _BY_KIND.get((api_version.partition("/")[0], kind))
