"""Deployment, ReplicaSet and StatefulSet. They replace a deleted pod at once, without limit."""

from dataclasses import replace
from typing import ClassVar

from npu_cluster.decode.objects import conditions, dig
from npu_cluster.decode.volumes import read_wants
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import Adapter, Outline, Place, RoleSpec, count, ordinal, text
from npu_core.volumes import ClaimUse
from npu_core.workloads import Pod


class ReplicaSet(Adapter):
    kind = "ReplicaSet"
    resource = Resource("apps/v1", "replicasets")
    custom = False
    stop: ClassVar = {"replicas": 0}

    def outline(self, item: Json) -> Outline:
        spec = item["spec"]
        role = RoleSpec("", count(spec.get("replicas")), spec.get("template"))
        return Outline([role], coupled=False, rolling=True, endless=True)

    def sized(self, item: Json, size: int) -> dict[str, int]:
        return {"/spec/replicas": size}


class Deployment(ReplicaSet):
    kind = "Deployment"
    resource = Resource("apps/v1", "deployments")

    def outline(self, item: Json) -> Outline:
        revision = count(dig(item, "metadata", "annotations", "deployment.kubernetes.io/revision"))
        progress = dig(conditions(item), "Progressing", "reason")
        updating = revision > 1 and progress != "NewReplicaSetAvailable"
        return replace(super().outline(item), updating=updating)


class StatefulSet(ReplicaSet):
    kind = "StatefulSet"
    resource = Resource("apps/v1", "statefulsets")

    def outline(self, item: Json) -> Outline:
        status = item.get("status") or {}
        in_turn = item["spec"].get("podManagementPolicy") == "OrderedReady"
        outline, name = super().outline(item), item["metadata"]["name"]
        claims = tuple(
            ClaimUse(f"{text(each, 'metadata', 'name')}-{name}", read_wants(each))
            for each in item["spec"].get("volumeClaimTemplates") or ()
        )
        return replace(
            outline,
            roles=[replace(role, claims=claims) for role in outline.roles],
            first_index=count(dig(item, "spec", "ordinals", "start"), 0),
            updating=status.get("currentRevision") != status.get("updateRevision"),
            one_by_one="podManagementPolicy is OrderedReady: set it to Parallel" if in_turn else "",
        )

    def place(self, outline: Outline, pod: Pod) -> Place:
        return Place("", ordinal(pod) - outline.first_index)
