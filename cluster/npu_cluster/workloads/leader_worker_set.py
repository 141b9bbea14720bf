"""The LeaderWorkerSet. Each of its groups is a gang, in which the leader owns the workers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import dig, holds_true, whole_number
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import (
    Adapter,
    Outline,
    Part,
    Place,
    RoleSpec,
    Series,
    count,
    ordinal,
)
from npu_core.workloads import Pod

_PREFIX = "leaderworkerset.sigs.k8s.io/"
SET_NAME = _PREFIX + "name"


class LeaderWorkerSet(Adapter):
    kind = "LeaderWorkerSet"
    resource = Resource("leaderworkerset.x-k8s.io/v1", "leaderworkersets")
    stop: ClassVar = {"replicas": 0}

    def outline(self, item: Json) -> Outline:
        spec, labels = item["spec"], {SET_NAME: item["metadata"]["name"]}
        group = spec.get("leaderWorkerTemplate") or {}
        workers = group.get("workerTemplate")
        exclusive = dig(item, "metadata", "annotations", _PREFIX + "exclusive-topology")
        waits = spec.get("startupPolicy") == "LeaderReady" or bool(exclusive)
        others = RoleSpec("worker", max(count(group.get("size")) - 1, 0), workers, labels)
        roles = (
            RoleSpec("leader", 1, group.get("leaderTemplate") or workers, labels),
            replace(others, stage=int(waits), follows="leader" if exclusive else ""),
        )
        return Outline(
            series={"": Series(count(spec.get("replicas")), roles)},
            rolling=True,
            updating=holds_true(item, "UpdateInProgress"),
            endless=True,
        )

    def place(self, outline: Outline, pod: Pod) -> Place:
        index = whole_number(pod.labels.get(_PREFIX + "worker-index"))
        group = whole_number(pod.labels.get(_PREFIX + "group-index"))
        # A webhook adds one of the two labels. Either can also be read off the pod's name.
        if index == 0:
            return Place("leader", 0, Part("", group if group >= 0 else max(ordinal(pod), 0)))
        return Place("worker", (index if index > 0 else ordinal(pod)) - 1, Part("", max(group, 0)))

    def roles_of(self, series: Series, pods: Sequence[Pod]) -> Sequence[RoleSpec]:
        """A group keeps the size that it was made with until a rolling update reaches it."""
        leader, workers = series.roles
        newest = max(pods, key=lambda pod: (pod.live, pod.created), default=None)
        size = whole_number(newest.annotations.get(keys.GROUP_SIZE)) if newest else -1
        return (leader, replace(workers, replicas=size - 1)) if size > 0 else series.roles

    def takes_others_along(self, pod: Pod) -> bool:
        return pod.labels.get(_PREFIX + "worker-index") == "0"


def progress_of(leaders: Json) -> tuple[int, str] | None:
    """The partition and the new revision of the leaders' StatefulSet, once its status has them."""
    if dig(leaders, "status", "observedGeneration") != dig(leaders, "metadata", "generation"):
        return None
    partition = count(dig(leaders, "spec", "updateStrategy", "rollingUpdate", "partition"), 0)
    return partition, dig(leaders, "status", "updateRevision") or ""
