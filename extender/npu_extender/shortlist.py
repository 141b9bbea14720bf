"""Finds a few nodes of each sort, so that placing one pod does not cost a look at them all."""

from collections.abc import Hashable, Mapping, Set
from itertools import islice

from npu_core.nodes import Node
from npu_core.placement.filters.kubernetes import lack_of_room, mismatch, taint_rejection
from npu_core.placement.planner import node_signature
from npu_core.shapes import Shape

PER_CLASS = 4


class Shortlist:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        # By sort, and then by the super-pod in which they are idle.
        self._classes: dict[Hashable, dict[int, dict[str, Node]]] = {}
        self._listed: dict[str, Node] = {}
        for name, node in nodes.items():
            self.update(name, node)

    def among(self, shape: Shape, offered: Set[str], spare_nodes: int) -> list[str]:
        """Idle nodes of a sort differ only in whether their super-pod needs them as spares.

        So once a super-pod has more than its spares, the later ones have nothing better.
        """

        def suits(node: Node) -> bool:
            """A pod that overtakes is offered every node, so none has been checked for it."""
            return node.name in offered and not (
                mismatch(shape, node) or taint_rejection(shape, node) or lack_of_room(shape, node)
            )

        found: list[str] = []
        for by_super_pod in self._classes.values():
            for super_pod in sorted(by_super_pod):
                suitable = filter(suits, by_super_pod[super_pod].values())
                few = [node.name for node in islice(suitable, max(PER_CLASS, spare_nodes + 1))]
                found += few
                if super_pod >= 0 and len(few) > spare_nodes:
                    break
        return found

    def update(self, name: str, node: Node | None) -> None:
        if before := self._listed.pop(name, None):
            sort, super_pod = node_signature(before)
            by_super_pod = self._classes[sort]
            del by_super_pod[super_pod][name]
            if not by_super_pod[super_pod]:
                del by_super_pod[super_pod]
            if not by_super_pod:
                del self._classes[sort]
        if node and node.free and not node.withheld:
            self._listed[name], (sort, super_pod) = node, node_signature(node)
            self._classes.setdefault(sort, {}).setdefault(super_pod, {})[name] = node
