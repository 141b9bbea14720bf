"""RayCluster and RayJob.

The head and the single-host workers are one gang, and each multi-host replica is another. KubeRay
replaces workers without limit, but a RayJob fails with its head, so a healthy head is spared.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from npu_cluster.decode.objects import dig, whole_number
from npu_cluster.decode.shapes import read_shape, uses_npus
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import (
    Adapter,
    Outline,
    Part,
    Place,
    Right,
    RoleSpec,
    Series,
    Write,
    count,
    may_write,
)
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Pod

# Neither can be the name of a worker group, which becomes part of its pods' names.
_HEAD, _SUBMITTER = "HEAD", "SUBMITTER"


class RayCluster(Adapter):
    kind = "RayCluster"
    resource = Resource("ray.io/v1", "rayclusters")
    collective = "none"
    stop: ClassVar = {"suspend": True}

    def outline(self, item: Json) -> Outline:
        return replace(_cluster(item["spec"]), suspended=bool(item["spec"].get("suspend")))

    def place(self, outline: Outline, pod: Pod) -> Place:
        kind, group = pod.labels.get("ray.io/node-type"), pod.labels.get("ray.io/group", "")
        if kind == "head":
            return Place(_HEAD, 0)
        if kind != "worker":
            return Place(_SUBMITTER, 0, Part(_SUBMITTER.lower(), 0))
        if group not in outline.series:
            return Place(group)
        replica = whole_number(pod.labels.get("ray.io/worker-group-replica-index"))
        host = whole_number(pod.labels.get("ray.io/replica-host-index"))
        return Place(group, host, Part(group, max(replica, 0)))


class RayJob(RayCluster):
    kind = "RayJob"
    resource = Resource("ray.io/v1", "rayjobs")
    stop: ClassVar = {}
    fails = fails_first = True

    def outline(self, item: Json) -> Outline:
        spec = item["spec"]
        outline = _cluster(spec.get("rayClusterSpec") or {})
        on_npus = any(role.name == _HEAD and not role.spared for role in outline.roles)
        return replace(
            outline,
            endless=False,
            suspended=bool(spec.get("suspend")),
            finished=dig(item, "status", "jobDeploymentStatus") in ("Complete", "Failed"),
            deadline=count(spec.get("activeDeadlineSeconds"), 0),
            doomed="a RayJob fails with its head: run that without NPUs" if on_npus else "",
        )

    def failure(self, item: Json, now: float) -> Write:
        """KubeRay never retries after a deadline. It refuses two ways of removing the cluster."""
        shutdown = (
            {} if dig(item, "spec", "deletionStrategy") else {"shutdownAfterJobFinishes": True}
        )
        return Write({"spec": {"activeDeadlineSeconds": 1, **shutdown}})

    def rights(self) -> Iterator[Right]:
        yield from super().rights()
        yield may_write(self.resource)


def _cluster(spec: Json) -> Outline:
    roles, series = [], {}
    if head := dig(spec, "headGroupSpec", "template"):
        shape, _ = read_shape(head.get("spec") or {}, "", {}, {"huawei.com/npu", DYNAMIC_VNPU})
        labels = {"ray.io/node-type": "head"}
        roles.append(RoleSpec(_HEAD, 1, head, labels, minimum=1, spared=not uses_npus(shape)))
    for group in spec.get("workerGroupSpecs") or ():
        name, least = str(group["groupName"]), count(group.get("minReplicas"), 0)
        replicas = max(count(group.get("replicas"), 0), least)
        replicas = (
            0 if group.get("suspend") else min(replicas, count(group.get("maxReplicas"), replicas))
        )
        labels = {"ray.io/node-type": "worker", "ray.io/group": name}
        if (hosts := count(group.get("numOfHosts"))) > 1:
            series[name] = Series(replicas, [RoleSpec(name, hosts, group.get("template"), labels)])
        else:
            needed = min(least, replicas) if spec.get("enableInTreeAutoscaling") else replicas
            roles.append(RoleSpec(name, replicas, group.get("template"), labels, minimum=needed))
    minimum = sum(role.minimum for role in roles)
    return Outline(roles, series, minimum=minimum, endless=True, pod_only=True)
