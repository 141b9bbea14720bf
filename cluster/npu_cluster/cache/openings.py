"""Notices the changes to nodes that could let a refused gang fit."""

from npu_cluster.cache.cluster import ClusterCache
from npu_core.nodes import Node
from npu_core.scheduling.commit import has_opened


class Openings:
    """A change is counted when the cache next rebuilds its nodes."""

    def __init__(self, cache: ClusterCache) -> None:
        self.count = 0
        self._last = dict(cache.nodes())
        cache.inventory.rebuilt.append(self._rebuilt)

    def _rebuilt(self, name: str, node: Node | None) -> None:
        before = self._last.pop(name, None)
        if node:
            self._last[name] = node
            self.count += not before or has_opened(before, node)
