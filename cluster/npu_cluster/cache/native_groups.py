"""Kubernetes' own PodGroups, apart from Volcano's since one of each may have the same name."""

from collections.abc import Iterable, Sequence

from npu_cluster.cache.buckets import Buckets
from npu_cluster.workloads.native_group import NativeGroup
from npu_cluster.workloads.owner import Owner
from npu_core.options import quoted
from npu_core.workloads import Pod


class NativeGroups:
    def __init__(self) -> None:
        self.by_key: dict[str, NativeGroup] = {}  # by namespace/name
        self.pods = Buckets()  # a key -> the UIDs of the pods that name it
        self._controlled = Buckets()  # a controller's namespace/UID -> keys

    def put(self, key: str, group: NativeGroup | None) -> NativeGroup | None:
        """Returns the one that it replaces."""
        before = self.by_key.pop(key, None)
        if before and before.controller:
            self._controlled.discard(f"{before.namespace}/{before.controller.uid}", key)
        if group:
            self.by_key[key] = group
            if group.controller:
                self._controlled.add(f"{group.namespace}/{group.controller.uid}", key)
        return before

    def of(self, pod: Pod) -> NativeGroup | None:
        return self.by_key.get(f"{pod.namespace}/{pod.native_group}") if pod.native_group else None

    def is_missing(self, pod: Pod) -> bool:
        return bool(pod.native_group) and not self.of(pod)

    def made_for(self, owner: Owner | None) -> NativeGroup | None:
        """The one group that a built-in controller, such as the Job's, has made for its pods."""
        if not owner or owner.adapter.custom:
            return None
        keys = self._controlled[f"{owner.namespace}/{owner.ref.uid}"]
        return self.by_key[keys[0]] if len(keys) == 1 else None

    def named_by(self, pods: Iterable[Pod]) -> list[NativeGroup]:
        by_name = {pod.native_group: pod for pod in pods if pod.native_group}
        return [group for group in map(self.of, by_name.values()) if group]

    def problem(self, pods: Sequence[Pod], unreadable: str) -> str:
        """Why the pods must wait, if a group that they name is unknown."""
        if not (pod := next((p for p in pods if p.waiting and self.is_missing(p)), None)):
            return ""
        name = quoted(pod.native_group)
        return unreadable or f"spec.schedulingGroup names PodGroup {name}, which is missing: add it"
