"""A workload object, or one of the objects between it and its pods, as it is kept."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field

import orjson

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import controller_of, dig, ref_to, seconds
from npu_cluster.decode.pods import option_pairs
from npu_cluster.kube.api import Json
from npu_cluster.kube.deep_json import TOO_DEEP, is_too_deep
from npu_cluster.workloads import adapter_for
from npu_cluster.workloads.base import MALFORMED, Adapter, Outline, RoleSpec, text
from npu_cluster.workloads.kueue import QUEUE_LABEL
from npu_cluster.workloads.leader_worker_set import SET_NAME
from npu_core.options import OptionPairs
from npu_core.workloads import Ref


@dataclass(frozen=True, slots=True)
class Owner:
    """Two are equal if they would give their pods the same gangs."""

    ref: Ref
    namespace: str
    adapter: Adapter
    parent: Ref | None
    set_name: str  # its LeaderWorkerSet, if it holds a group's workers and so hangs from a pod
    created: float
    deleting: bool
    queued: bool  # it has Kueue's label
    uses_npus: bool
    outline: Outline
    options: OptionPairs  # its own, and its templates'
    pod_group: str  # the one that its template names
    native_group: str  # likewise, of Kubernetes' own
    item: Json = field(compare=False)  # for its adapter, which builds patches from it

    @property
    def instance_of(self) -> Ref | None:
        """Infer Operator's InstanceSet, which deletes and re-creates this for every restart."""
        return self.parent if self.parent and self.parent.kind == "InstanceSet" else None

    def takes_status(self, item: Json) -> bool:
        """Keep a newer version's status, if that is all that differs and it changes nothing.

        A controller updates its workload's status for every pod, and few updates concern us.
        """
        known, adapter = self.item, self.adapter
        if _unversioned(item) != _unversioned(known):
            return False
        newer = known | {"metadata": item["metadata"], "status": item.get("status")}
        try:
            outline = adapter.outline(newer)
            same = (outline, outline.indexes) == (self.outline, self.outline.indexes)
            same = same and adapter.has_paused(newer) == adapter.has_paused(known)
        except MALFORMED:
            return False
        if same:
            known.update(newer)
        return same


def read_owner(item: Json, npu_resources: Set[str]) -> Owner:
    meta, parent = item["metadata"], controller_of(item)
    adapter = adapter_for(item["apiVersion"], item["kind"])
    assert adapter
    spec = orjson.dumps(item.get("spec"))
    uses_npus = b"huawei.com/Ascend" in spec or any(r.encode() in spec for r in npu_resources)
    if not uses_npus and isinstance(item.get("spec"), dict):
        item["spec"].pop("template", None)  # most workloads are none of our business
    try:
        outline = adapter.outline(item)
        templates = [role.template for role in roles_in(outline)]
        options = option_pairs(item, *templates)
    except MALFORMED as error:
        outline, options = Outline(problem=malformed(error)), frozenset()
    if is_too_deep(item):
        outline = Outline(problem=f"{item['kind']} {meta['name']} was set aside: {TOO_DEEP}")
    return Owner(
        ref=ref_to(item),
        namespace=meta["namespace"],
        adapter=adapter,
        parent=parent,
        set_name=text(meta, "labels", SET_NAME) if parent and parent.kind == "Pod" else "",
        created=seconds(meta.get("creationTimestamp")),
        deleting=bool(meta.get("deletionTimestamp")),
        queued=bool(dig(meta, "labels", QUEUE_LABEL)),
        uses_npus=uses_npus,
        outline=outline,
        options=options,
        pod_group=text(item, "spec", "template", "metadata", "annotations", keys.POD_GROUP)
        or text(item, "spec", "template", "metadata", "labels", keys.POD_GROUP_LABEL),
        native_group=text(item, "spec", "template", "spec", "schedulingGroup", "podGroupName"),
        item=item,
    )


def _unversioned(item: Json) -> Json:
    return item | {"metadata": item["metadata"] | {"resourceVersion": ""}, "status": None}


def malformed(error: Exception) -> str:
    return f"its spec is malformed ({repr(error)[:250]}): correct it"


def roles_in(outline: Outline) -> Iterator[RoleSpec]:
    yield from outline.roles
    for series in outline.series.values():
        yield from series.roles


def schedulers_of(owner: Owner) -> set[str]:
    """The schedulers that a workload's pods will name."""
    volcanic = owner.ref.api_version.startswith(("batch.volcano.sh/", "mindxdl.gitee.com/"))
    specs = (owner.item.get("spec"), *(dig(r.template, "spec") for r in roles_in(owner.outline)))
    named = {text(spec, "schedulerName") for spec in specs} - {""}
    return named or {"volcano" if volcanic else "default-scheduler"}
