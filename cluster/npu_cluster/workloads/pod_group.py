"""The PodGroups of Volcano and of scheduler-plugins, which gang pods of any kind of owner."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from npu_cluster.decode.objects import conditions, controller_of, dig, ref_to, seconds
from npu_cluster.decode.pods import option_pairs
from npu_cluster.kube.api import POD_GROUPS, Json, Resource
from npu_cluster.kube.deep_json import TOO_DEEP, is_too_deep
from npu_cluster.workloads.base import Right, count, may_read, may_write, text
from npu_core.options import NetworkTopology, OptionPairs
from npu_core.workloads import Ref

PLUGIN_POD_GROUPS = Resource("scheduling.x-k8s.io/v1alpha1", "podgroups")

_AUTOMATIC = re.compile(r"podgroup-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True, slots=True)
class GroupStatus:
    phase: str = ""
    reason: str = ""  # of the condition Unschedulable, while that is true
    message: str = ""


@dataclass(frozen=True, slots=True)
class PodGroup:
    ref: Ref
    namespace: str
    controller: Ref | None
    created: float
    minimum: int
    options: OptionPairs
    process_recover: str | None  # ClusterD pauses recovery by relabelling the PodGroup alone
    queue: str
    priority_class: str
    topology: NetworkTopology | None
    problem: str
    status: GroupStatus = field(compare=False)

    @property
    def is_volcanos(self) -> bool:
        return self.ref.api_version == POD_GROUPS.api_version


def is_automatic(name: str) -> bool:
    """Volcano's controller gives such a group to every pod that names none. It says nothing of
    which pods belong together: a JobSet gets one for each Job, and bare pods one each."""
    return bool(_AUTOMATIC.fullmatch(name))


def read_pod_group(item: Json) -> PodGroup:
    meta, spec = item["metadata"], item.get("spec") or {}
    return PodGroup(
        ref=ref_to(item),
        namespace=meta["namespace"],
        controller=controller_of(item),
        created=seconds(meta.get("creationTimestamp")),
        minimum=count(dig(spec, "minMember"), 0),
        options=option_pairs(item),
        process_recover=dig(meta, "labels", "process-recover-enable"),
        queue=text(spec, "queue"),
        priority_class=text(spec, "priorityClassName"),
        topology=network_topology(spec),
        problem=f"PodGroup {meta['name']} was set aside: {TOO_DEEP}"
        if is_too_deep(item)
        else partition_problem("subGroupPolicy", dig(spec, "subGroupPolicy") or ()),
        status=read_status(item),
    )


def read_status(item: Json) -> GroupStatus:
    waiting = conditions(item).get("Unschedulable") or {}
    waiting = waiting if waiting.get("status") == "True" else {}
    phase = text(item, "status", "phase")
    return GroupStatus(phase, text(waiting, "reason"), waiting.get("message") or "")


def network_topology(spec: Json | None) -> NetworkTopology | None:
    if not (rule := dig(spec, "networkTopology")):
        return None
    tier = count(dig(rule, "highestTierAllowed"), -1)
    hard = dig(rule, "mode") != "soft"
    return NetworkTopology(hard, tier if tier >= 0 else None, text(rule, "highestTierName"))


def partition_problem(key: str, policies: Iterable[Json | None]) -> str:
    if any(rule and rule.hard for rule in map(network_topology, policies)):
        return (
            f"a hard networkTopology in {key} is not honoured: "
            "use sp-block or huawei.com/affinity-config, or set its mode to soft"
        )
    return ""


def rights() -> Iterator[Right]:
    yield from map(may_read, (POD_GROUPS, PLUGIN_POD_GROUPS))
    yield from (may_write(POD_GROUPS), may_write(POD_GROUPS, subresource="status"))
