"""Notices the changes to nodes that could let a refused gang fit."""

from npu_cluster.cache.mirror import Mirror
from npu_core.nodes import Node
from npu_core.scheduling.changes import has_opened


class Openings:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._count = 0
        self._last = dict(mirror.nodes())
        mirror.inventory.rebuilt.append(self._rebuilt)

    def count(self) -> int:
        self._mirror.nodes()
        return self._count

    def _rebuilt(self, name: str, node: Node | None) -> None:
        before = self._last.pop(name, None)
        if node:
            self._last[name] = node
            self._count += not before or has_opened(before, node)
