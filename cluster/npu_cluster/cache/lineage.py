"""Which workload a pod belongs to, by its owners and its PodGroup, and what that workload is."""

from npu_cluster.cache.native_groups import NativeGroups
from npu_cluster.cache.owners import Owners
from npu_cluster.cache.roster import Roster
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import Resource
from npu_cluster.workloads import adapter_for
from npu_cluster.workloads.blueprint import Blueprint, names_its_workload
from npu_cluster.workloads.kueue import Admissions
from npu_cluster.workloads.native_group import NativeGroup
from npu_cluster.workloads.owner import Owner
from npu_cluster.workloads.pod_group import PodGroup
from npu_core.options import Options
from npu_core.workloads import Pod, Ref

UID_LENGTH = 36


class Lineage:
    def __init__(self) -> None:
        self.owners, self.admissions = Owners(), Admissions()
        self.groups: dict[str, PodGroup] = {}  # by namespace/name
        self.native = NativeGroups()
        self.unreadable: dict[Resource, str] = {}  # kinds that the API server refuses us, and why
        self.sub_healthy = Options().sub_healthy  # for jobs that name no strategy

    def identify(self, pod: Pod) -> tuple[str, Ref | None]:
        """The id of the pod's workload, and its top owner."""
        namespace = pod.namespace
        top = self.owners.top(namespace, pod.owner) if pod.owner else None
        owner = self.owners.get(namespace, top)
        group = self.groups.get(f"{namespace}/{pod.group}")
        # An automatic group is larger than one if an owner that we cannot read has asked for that.
        sized = top and not owner and group and group.minimum > 1
        names = [pod.group] if sized or names_its_workload(pod.group, owner) else []
        if pod.native_group and self.native_names(namespace, pod.native_group, top):
            names.append(pod.native_group)
        names.append(f"{top.name}-{top.uid}" if top else pod.labels.get(keys.GANG) or pod.name)
        for name in names:
            if not self.is_anothers(namespace, name, top):
                return f"{namespace}/{name}", top
        return f"{namespace}/{pod.uid}", top

    def native_names(self, namespace: str, name: str, top: Ref | None) -> bool:
        """Whether this native PodGroup gives its id to the workload of such pods.

        One that the workload has made for itself does not: it may be deleted during a restart.
        """
        group = self.native.by_key.get(f"{namespace}/{name}")
        owner = self.owners.get(namespace, top)
        if not (group and group.ties_pods) or (owner and "" in owner.outline.series):
            return False
        maker = group.controller
        return not (top and maker and adapter_for(maker.api_version, maker.kind))

    def _group_at(self, workload_id: str) -> PodGroup | None:
        """The PodGroup that has this id. Of two, the one that asks for more pods."""
        native = self.native.by_key.get(workload_id)
        found = (self.groups.get(workload_id), native if native and native.ties_pods else None)
        return max(filter(None, found), key=lambda group: group.minimum, default=None)

    def is_anothers(self, namespace: str, name: str, top: Ref | None) -> bool:
        """Naming another job's PodGroup or id does not give a pod its holds or its budget."""
        group, owner = self.groups.get(f"{namespace}/{name}"), self.owners.get(namespace, top)
        if group and (controller := group.controller):
            ancestors = [ref for ref in (top, owner.parent if owner else None) if ref]
            # Past a kind that we cannot read, such as an InstanceSet, anything may be an ancestor.
            if not all(adapter_for(ref.api_version, ref.kind) for ref in (controller, *ancestors)):
                return False
            return self.owners.top(namespace, controller).uid not in {ref.uid for ref in ancestors}
        named = self.owners.by_uid.get(name[-UID_LENGTH:])
        return bool(named and named.namespace == namespace and named is not owner)

    def draw(self, roster: Roster) -> Blueprint:
        workload_id = roster.blueprint.id
        namespace, group = workload_id.partition("/")[0], self._group_at(workload_id)
        # The pods of an owner that was deleted and made anew may still be on their way out.
        present = [
            top
            for top in roster.tops
            if self.owners.get(namespace, top) or not adapter_for(top.api_version, top.kind)
        ]
        if group and len(present) > 1:
            # Several workloads share the PodGroup, so no one adapter speaks for them.
            owners = list(filter(None, (self.owners.get(namespace, top) for top in present)))
            shared = frozenset(pair for owner in owners for pair in owner.options)
            return Blueprint(
                workload_id,
                group.ref,
                group=group,
                shared=shared,
                problem=_sharing_problem(group, owners),
                sub_healthy=self.sub_healthy,
            )
        anchor = self.owners.by_uid.get(roster.anchor)
        ref = (
            anchor.ref if anchor else min(present or roster.tops, key=lambda t: t.uid, default=None)
        )
        owner = self.owners.get(namespace, ref)
        wrapper = self.owners.wrapper(owner)
        missing = self.owners.missing(namespace, ref) if ref else None
        adapter = adapter_for(missing.api_version, missing.kind) if missing else None
        problem = self.unreadable.get(adapter.resource, "") if adapter else ""
        top = wrapper or owner
        return Blueprint(
            workload_id,
            ref,
            owner,
            wrapper,
            group or self.native.made_for(owner),
            admitted=bool(top and self.admissions.of(namespace, top.ref.uid)),
            gone=bool(missing) and not problem and not (owner and not owner.set_name),
            problem=problem,
            sub_healthy=self.sub_healthy,
        )


def _sharing_problem(group: PodGroup, owners: list[Owner]) -> str:
    """Jobs that share a group are one gang, which without a size would start pod by pod."""
    basic = isinstance(group, NativeGroup) and not group.minimum
    if basic and any(owner.outline.coupled for owner in owners):
        return f"several jobs share PodGroup {group.ref.name} and its topology: set gang.minCount"
    return ""
