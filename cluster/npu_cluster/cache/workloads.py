"""Follows the owners and PodGroups of pods, and tells which gangs are ours to look after."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from npu_cluster.cache.gangs import GangIndex
from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import key_of
from npu_cluster.decode.shapes import uses_npus
from npu_cluster.kube.api import POD_GROUPS, RESOURCE_QUOTAS, Api, Json, Resource
from npu_cluster.kube.watch import Handler, NewWatch, Watch
from npu_cluster.settings import Settings
from npu_cluster.workloads import ADAPTERS, PRIORITY_CLASSES, adapter_for, kueue, native_group
from npu_cluster.workloads.base import Adapter
from npu_cluster.workloads.control import Control
from npu_cluster.workloads.job import can_resume
from npu_cluster.workloads.leader_worker_set import progress_of
from npu_cluster.workloads.owner import Owner, schedulers_of
from npu_cluster.workloads.pod_group import PLUGIN_POD_GROUPS, PodGroup, read_pod_group
from npu_core.scheduling.rollouts import Update
from npu_core.workloads import Gang, Pod


class Workloads:
    def __init__(self, gangs: GangIndex, settings: Settings) -> None:
        self._gangs, self._schedulers = gangs, settings.scheduler_names
        gangs.lineage.sub_healthy = settings.faults.sub_healthy_strategy
        self.group_listeners: list[Callable[[str], None]] = []  # with its namespace/name
        self._watches: dict[Resource, Watch] = {}
        self._jobs_resume = True

    def watches(self, watch: NewWatch) -> Iterator[Watch]:
        def follow(resource: Resource, changed: Handler, *removed: Handler, custom: bool) -> None:
            def access_changed() -> None:
                self._gangs.set_unreadable(resource, self._watches[resource].unreadable)

            self._watches[resource] = watch(
                resource, changed, *removed, optional=custom, access_changed=access_changed
            )

        for adapter in ADAPTERS:
            on_owner = partial(self._on_owner, adapter)
            follow(adapter.resource, on_owner, self._on_owner_gone, custom=adapter.custom)
        for resource in (POD_GROUPS, PLUGIN_POD_GROUPS):
            follow(resource, partial(self.learn_group, resource), custom=True)
        for resource in native_group.RESOURCES.values():
            follow(resource, partial(self.learn_native_group, resource), custom=True)
        for resource in kueue.RESOURCES:
            follow(resource, partial(self._on_admission, resource), custom=True)
        # Built in, but treated as optional, since little depends on them.
        follow(PRIORITY_CLASSES, self._on_priority_class, custom=True)
        follow(RESOURCE_QUOTAS, self._gangs.set_quota, custom=True)
        yield from self._watches.values()

    async def learn_release(self, api: Api) -> None:
        """Find out whether this release of Kubernetes lets a Job be restarted by suspension."""
        version = (await api.request("GET", "/version"))["gitVersion"]
        minor, patch = re.findall(r"\d+", version)[1:3]
        self._jobs_resume = can_resume(int(minor), int(patch))

    def learn_group(self, resource: Resource, item: Json) -> None:
        """Take in a PodGroup, or its deletion."""
        key, known = key_of(item), self._gangs.groups.get(key_of(item))
        if "resourceVersion" in item["metadata"]:
            typed = item | {"apiVersion": resource.api_version, "kind": "PodGroup"}
            self._gangs.set_group(key, read_pod_group(typed))
        elif known and known.ref.uid == item["metadata"]["uid"]:
            self._gangs.set_group(key, None)
        for listener in self.group_listeners:
            listener(key)

    def learn_native_group(self, resource: Resource, item: Json) -> None:
        """During an upgrade of Kubernetes, two versions can report the same group."""
        key, known = key_of(item), self._gangs.native.by_key.get(key_of(item))
        if "resourceVersion" not in item["metadata"]:
            if known and (known.resource, known.ref.uid) == (resource, item["metadata"]["uid"]):
                self._gangs.set_native_group(key, None)
        elif not known or resource in (known.resource, native_group.BETA):
            typed = item | {"apiVersion": resource.api_version, "kind": "PodGroup"}
            self._gangs.set_native_group(key, native_group.read_native_group(typed))
        for listener in self.group_listeners:
            listener(key)

    def control(self, gang: Gang) -> Control:
        blueprint = self._gangs.blueprint(gang)
        top = blueprint.top
        admission = self._gangs.lineage.admissions.of(top.namespace, top.ref.uid) if top else None
        return Control(gang, blueprint, admission, self._jobs_resume)

    def updates(self) -> Iterator[Update]:
        """The rolling updates of those LeaderWorkerSets that are ours."""
        for owner, leaders in self._gangs.owners.updating_sets():
            ids = self._gangs.of_workload(f"{owner.namespace}/{owner.ref.name}-{owner.ref.uid}")
            gangs = [gang for gang in map(self._gangs.__getitem__, ids) if gang.part.isdigit()]
            if gangs and self.ours(gangs[0]) and (progress := progress_of(leaders.item)):
                yield Update({int(gang.part): gang for gang in gangs}, *progress)

    def ours(self, gang: Gang) -> bool:
        """It uses NPUs and, if the settings name schedulers, one of those."""
        if self._schedulers and not self._names_us(gang.pods, self._gangs.blueprint(gang).owner):
            return False
        return any(uses_npus(role.shape) for role in gang.roles if role.replicas) or any(
            uses_npus(pod.shape) for pod in gang.pods
        )

    def speaks_for(self, group: PodGroup, pods: list[Pod]) -> bool:
        """Whether it is ours to keep the status of the PodGroup, which these pods name."""
        if pods and self._schedulers:
            return self._names_us(pods, None)
        if any(uses_npus(pod.shape) for pod in pods):
            return True
        if not (ref := group.controller) or ref.kind == "Pod":
            return False
        if not adapter_for(ref.api_version, ref.kind):
            return not pods  # its controller may make no pod until someone admits the group
        if not (owner := self._gangs.owners.get(group.namespace, ref)):
            return False
        family = self._gangs.owners.family(owner, int(owner.adapter.wraps))
        if self._schedulers:
            return any(self._names_us((), each) for each in family)
        return any(each.uses_npus for each in family)

    async def fetch_relatives(self, pod: Pod) -> None:
        """Read the owners and PodGroup of a pod that got here before them."""
        asked = set()
        while (ref := self._gangs.missing_owner(pod)) and ref not in asked:
            asked.add(ref)
            if adapter := adapter_for(ref.api_version, ref.kind):
                await self._watches[adapter.resource].fetch(pod.namespace, ref.name)
        if self._gangs.lacks_group(pod):
            resource = POD_GROUPS if keys.POD_GROUP_LABEL not in pod.labels else PLUGIN_POD_GROUPS
            await self._watches[resource].fetch(pod.namespace, pod.group)
        for resource in reversed(native_group.RESOURCES.values()):
            if self._gangs.native.is_missing(pod):
                await self._watches[resource].fetch(pod.namespace, pod.native_group)

    def _names_us(self, pods: Iterable[Pod], owner: Owner | None) -> bool:
        """Whether the pods, or without any their owner, name a scheduler in the settings."""
        named = {pod.scheduler for pod in pods} or (schedulers_of(owner) if owner else set())
        return not named.isdisjoint(self._schedulers)

    def _on_owner(self, adapter: Adapter, item: Json) -> None:
        kind = {"apiVersion": adapter.resource.api_version, "kind": adapter.kind}
        self._gangs.set_owner(item | kind)

    def _on_owner_gone(self, item: Json) -> None:
        self._gangs.remove_owner(item["metadata"]["uid"])

    def _on_admission(self, resource: Resource, item: Json) -> None:
        for uid in self._gangs.lineage.admissions.apply(resource, item):
            self._gangs.owner_changed(uid)

    def _on_priority_class(self, item: Json) -> None:
        self._gangs.set_priority_class(item["metadata"]["name"], item.get("value"))
