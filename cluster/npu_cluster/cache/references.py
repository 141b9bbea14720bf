"""Completes a shape with what its pod refers to: claims, and namespaces that it selects by label.

A pod or a gang that has had a shape completed is a reader. It hears when that may be out of date.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from npu_cluster.cache.buckets import Buckets
from npu_cluster.cache.volumes import VolumeIndex
from npu_cluster.decode.objects import seconds, strings
from npu_cluster.decode.shapes import shared
from npu_cluster.kube.api import NAMESPACES, Json
from npu_cluster.kube.watch import NewWatch, Watch
from npu_core.shapes import PodTerm, Requirement, Shape
from npu_core.volumes import ClaimUse
from npu_core.workloads import Pod

_NAMESPACES = "namespaces"


class References:
    def __init__(self) -> None:
        self.listeners: list[Callable[[str], None]] = []  # with a pod's UID or a gang's id
        self.volumes = VolumeIndex(self._read, self._changed)
        self._namespaces: dict[str, dict[str, str]] = {}  # their labels
        self._created: dict[str, float] = {}
        self._selected: dict[tuple[Requirement, ...], frozenset[str]] = {}
        self._readers, self._topics, self._reader = Buckets(), Buckets(), ""

    def watches(self, watch: NewWatch) -> Iterator[Watch]:
        yield from self.volumes.watches(watch)
        yield watch(NAMESPACES, self.learn_namespace, optional=True)

    def learn_namespace(self, item: Json) -> None:
        name = item["metadata"]["name"]
        before = self._namespaces.pop(name, None)
        self._created.pop(name, None)
        if "labels" in item["metadata"]:  # each has at least its name as a label
            self._created[name] = seconds(item["metadata"].get("creationTimestamp"))
            self._namespaces[name] = strings(item, "metadata", "labels")
        if self._namespaces.get(name) != before:
            self._selected = {}
            self._changed(_NAMESPACES)

    def namespace_created(self, name: str) -> float:
        """0 if there is no such namespace."""
        return self._created.get(name, 0.0)

    def of_pod(self, pod: Pod) -> Pod:
        self.forget(pod.uid)
        shape = self.complete(pod.uid, pod.shape, pod.namespace, pod.claims, pod)
        return pod if shape is pod.shape else replace(pod, shape=shape)

    def complete(
        self,
        reader: str,
        shape: Shape,
        namespace: str,
        claims: Sequence[ClaimUse],
        pod: Pod | None = None,
    ) -> Shape:
        self._reader, given = reader, shape
        if claims or shape.volumes:
            needs = self.volumes.needs(claims, namespace, pod) if claims else None
            shape = shape if needs == shape.volumes else replace(shape, volumes=needs)
        if any(term.namespace_selector for term in (*shape.anti_affinity, *shape.pod_affinity)):
            self._read(_NAMESPACES)
            shape = replace(
                shape,
                anti_affinity=tuple(map(self._with_namespaces, shape.anti_affinity)),
                pod_affinity=tuple(map(self._with_namespaces, shape.pod_affinity)),
            )
        return shape if shape is given else shared(shape)

    def forget(self, reader: str) -> None:
        for topic in self._topics[reader]:
            self._topics.discard(reader, topic)
            self._readers.discard(topic, reader)

    def _with_namespaces(self, term: PodTerm) -> PodTerm:
        """If we may not read the namespaces we know of none, and the term then covers all."""
        if not (selector := term.namespace_selector) or not self._namespaces:
            return term
        if selector not in self._selected:
            self._selected[selector] = frozenset(
                name
                for name, labels in self._namespaces.items()
                if all(each.matches(labels) for each in selector)
            )
        return replace(term, selected=self._selected[selector])

    def _read(self, topic: str) -> None:
        self._readers.add(topic, self._reader)
        self._topics.add(self._reader, topic)

    def _changed(self, topic: str) -> None:
        for reader in self._readers[topic]:
            for listener in self.listeners:
                listener(reader)
