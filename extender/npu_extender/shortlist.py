"""Finds a few nodes of each kind, so that placing one pod does not cost a look at them all."""

from collections.abc import Hashable, Set
from itertools import islice

from npu_cluster.cache.cluster import ClusterCache
from npu_core.nodes import Node
from npu_core.placement.planner import node_signature

PER_CLASS = 4


class Shortlist:
    def __init__(self, cache: ClusterCache) -> None:
        self._classes: dict[Hashable, dict[str, None]] = {}
        self._class_of: dict[str, Hashable] = {}
        for name, node in cache.nodes().items():
            self._rebuilt(name, node)
        cache.inventory.rebuilt.append(self._rebuilt)

    def among(self, offered: Set[str]) -> list[str]:
        return [
            name
            for names in self._classes.values()
            for name in islice(filter(offered.__contains__, names), PER_CLASS)
        ]

    def _rebuilt(self, name: str, node: Node | None) -> None:
        if name in self._class_of:
            key = self._class_of.pop(name)
            del self._classes[key][name]
            if not self._classes[key]:
                del self._classes[key]
        if node and node.free and not node.withheld:
            key = self._class_of[name] = node_signature(node)
            self._classes.setdefault(key, {})[name] = None
