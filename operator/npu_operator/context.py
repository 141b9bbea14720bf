"""What every part of the operator works with, for one term as leader."""

from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Api
from npu_cluster.kube.events import Recorder
from npu_operator.faults.store import Store


@dataclass(frozen=True)
class Context:
    """In a dry run, `store` and `recorder` only log. Other writes must check `dry_run`.

    Each term gets an empty `registry`, and listeners added to the cache are dropped when it ends.
    """

    api: Api
    cache: ClusterCache
    store: Store
    recorder: Recorder
    registry: CollectorRegistry
    dry_run: bool
