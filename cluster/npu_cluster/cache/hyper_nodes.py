"""Which of Volcano's HyperNodes each node lies in."""

from collections.abc import Callable, Iterable

from npu_cluster.decode.hyper_nodes import HyperNodeSpec, read_hyper_node
from npu_cluster.decode.machines import Machine
from npu_cluster.kube.api import Json, Resource
from npu_core.nodes import HyperNode

HYPER_NODES = Resource("topology.volcano.sh/v1alpha1", "hypernodes")

Path = tuple[HyperNode, ...]


class HyperNodeIndex:
    """Paths are remembered, since nodes change far more often than the network does."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._specs: dict[str, HyperNodeSpec] = {}
        self._of_node: dict[str, Path] = {}
        self._upwards: dict[HyperNode, Path] = {}

    def learn(self, item: Json) -> None:
        name = item["metadata"]["name"]
        before = self._specs.pop(name, None)
        try:
            if "spec" in item:
                self._specs[name] = read_hyper_node(item)
        finally:  # one that cannot be read holds no nodes
            if self._specs.get(name) != before:
                self._forget_paths()

    def _forget_paths(self) -> None:
        """A listing brings hundreds of HyperNodes at once, and only the first need be told of."""
        self._upwards.clear()
        if self._of_node:
            self._of_node.clear()
            self._changed()

    def forget_node(self, name: str) -> None:
        self._of_node.pop(name, None)

    def path(self, machine: Machine) -> Path:
        if machine.name not in self._of_node:
            self._of_node[machine.name] = self._from_lowest(
                spec.identity
                for spec in self._specs.values()
                if spec.nodes.include(machine.name, machine.labels)
            )
        return self._of_node[machine.name]

    def _from_lowest(self, parents: Iterable[HyperNode]) -> Path:
        """Of several parents the lowest counts. Tiers only rise, so a cycle is cut."""
        parent = min(parents, key=lambda each: (each.tier, each.name), default=None)
        if parent is None:
            return ()
        if parent not in self._upwards:
            above = self._from_lowest(
                spec.identity
                for spec in self._specs.values()
                if spec.identity.tier > parent.tier and spec.children.include(parent.name, {})
            )
            self._upwards[parent] = (parent, *above)
        return self._upwards[parent]
