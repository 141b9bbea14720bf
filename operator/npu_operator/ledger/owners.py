"""Whom the ledger charges for a gang's chips."""

from collections.abc import Iterable

from npu_cluster.cache.cluster import ClusterCache
from npu_core.workloads import Gang, Pod, queue_named


def queue_of(cache: ClusterCache, gang: Gang, pods: Iterable[Pod]) -> str:
    return cache.queues.tree.charged(queue_named(gang, pods), gang.namespace)


def user_of(gang: Gang) -> str:
    """Empty for its namespace, which an entry names anyway."""
    return "" if gang.user == gang.namespace else gang.user


def owner_of(cache: ClusterCache, gang_id: str) -> tuple[str, str]:
    """The queue and the user, also of a gang that has no pods just now."""
    gang = cache.gangs.get(gang_id)
    user = user_of(gang) if gang else ""
    if (kept := cache.reservations.returning.get(gang_id)) and kept.queue:
        return cache.queues.tree.existing(kept.queue), user
    return queue_of(cache, gang, gang.bound) if gang else "", user
