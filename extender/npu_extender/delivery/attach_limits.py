"""Which CSI drivers set no limit on a node's volumes, as those of shared file systems do not."""

from collections import Counter
from collections.abc import Set

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode.objects import dig
from npu_cluster.kube.api import Json, Resource

CSI_NODES = Resource("storage.k8s.io/v1", "csinodes")


class AttachLimits:
    def __init__(self, cache: ClusterCache) -> None:
        """Make it before the cache runs."""
        self._unlimited: dict[str, frozenset[str]] = {}  # by node
        self._nodes: Counter[str] = Counter()  # on how many each driver is unlimited
        cache.watches.append(cache.watch(CSI_NODES, self._learn, optional=True))

    def are_unlimited(self, drivers: Set[str], node: str | None = None) -> bool:
        """On that node, or else on some."""
        if node:
            return drivers <= self._unlimited.get(node, frozenset())
        return all(self._nodes[driver] for driver in drivers)

    def _learn(self, item: Json) -> None:
        name, drivers = item["metadata"]["name"], dig(item, "spec", "drivers") or ()
        self._nodes.subtract(self._unlimited.pop(name, ()))
        if found := [each["name"] for each in drivers if dig(each, "allocatable", "count") is None]:
            self._unlimited[name] = frozenset(found)
            self._nodes.update(self._unlimited[name])
