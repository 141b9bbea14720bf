"""Follows the owners and PodGroups of pods, and tells which gangs are ours to look after."""

from collections.abc import Iterator, Sequence
from functools import partial

from npu_cluster.cache.gangs import GangIndex
from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import key_of
from npu_cluster.decode.shapes import uses_npus
from npu_cluster.kube.api import POD_GROUPS, Json, Resource
from npu_cluster.kube.watch import NewWatch, Watch
from npu_cluster.settings import Settings
from npu_cluster.workloads import ADAPTERS, adapter_for, schedulers_of
from npu_cluster.workloads.assemble import seat_of
from npu_core.workloads import Gang, Pod


class Workloads:
    def __init__(self, gangs: GangIndex, settings: Settings) -> None:
        self._gangs, self._schedulers = gangs, settings.scheduler_names
        gangs.sub_healthy = settings.faults.sub_healthy_strategy
        self._watches: dict[Resource, Watch] = {}

    def watches(self, watch: NewWatch) -> Iterator[Watch]:
        def on_owner(resource: Resource, kind: str, item: Json) -> None:
            self._gangs.set_owner(item | {"apiVersion": resource.api_version, "kind": kind})

        def on_group(item: Json) -> None:
            self._gangs.set_group(
                key_of(item), item if "resourceVersion" in item["metadata"] else None
            )

        for adapter in ADAPTERS:
            self._watches[adapter.resource] = watch(
                adapter.resource,
                partial(on_owner, adapter.resource, adapter.kind),
                lambda item: self._gangs.remove_owner(item["metadata"]["uid"]),
                optional=adapter.custom,
            )
        self._watches[POD_GROUPS] = watch(POD_GROUPS, on_group, optional=True)
        yield from self._watches.values()

    def owner(self, gang: Gang) -> Json | None:
        return self._gangs.owners.get(gang.owner.uid) if gang.owner else None

    def seat_of(self, pod: Pod) -> str:
        """The pod's seat key, if it has one, without the cost of building its whole gang."""
        return seat_of(self._gangs.top_owner(pod), pod)

    def ours(self, gang: Gang) -> bool:
        """It uses NPUs and, if the settings name schedulers, one of those."""
        if self._schedulers and not self.names_us(gang.pods, self.owner(gang)):
            return False
        return any(uses_npus(part.shape) for part in gang.seats) or any(
            uses_npus(pod.shape) for pod in gang.pods
        )

    def names_us(self, pods: Sequence[Pod], owner: Json | None) -> bool:
        """Whether the pods, or without any their owner, name a scheduler in the settings."""
        named = {pod.scheduler for pod in pods} or (schedulers_of(owner) if owner else set())
        return not named.isdisjoint(self._schedulers)

    def expects_pods(self, owner: Json | None) -> bool:
        """Whether the pods that this owner has yet to make will be ours to place."""
        if self._schedulers:
            return self.names_us((), owner)
        return bool(owner and self._gangs.asks_for_npus(owner))

    async def fetch_relatives(self, pod: Pod) -> None:
        """Read the owners and PodGroup of a pod that got here before them."""
        while (ref := self._gangs.missing_owner(pod)) and (
            adapter := adapter_for(ref.api_version, ref.kind)
        ):
            await self._watches[adapter.resource].fetch(pod.namespace, ref.name)
            if ref.uid not in self._gangs.owners:
                break
        name = pod.annotations.get(keys.POD_GROUP)
        if name and f"{pod.namespace}/{name}" not in self._gangs.groups:
            await self._watches[POD_GROUPS].fetch(pod.namespace, name)
