"""Kubernetes' own PodGroup, which a pod names in `spec.schedulingGroup`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from npu_cluster.decode.objects import conditions, controller_of, dig, ref_to, seconds
from npu_cluster.decode.pods import option_pairs
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import Right, count, may_read, may_write, text
from npu_cluster.workloads.pod_group import GroupStatus, PodGroup

ALPHA = Resource("scheduling.k8s.io/v1alpha2", "podgroups")  # of Kubernetes 1.36
BETA = Resource("scheduling.k8s.io/v1beta1", "podgroups")
RESOURCES = {each.api_version: each for each in (ALPHA, BETA)}
CONDITIONS = {ALPHA: "PodGroupScheduled", BETA: "PodGroupInitiallyScheduled"}


@dataclass(frozen=True, slots=True)
class NativeGroup(PodGroup):
    """Its `minimum` is 0 under the policy `basic`, which says nothing of what starts together."""

    domain_label: str  # all its pods share one value of this node label
    condition: Json = field(compare=False)  # the one that says whether it was scheduled

    @property
    def resource(self) -> Resource:
        return RESOURCES[self.ref.api_version]

    @property
    def ties_pods(self) -> bool:
        return bool(self.minimum or self.domain_label)

    def fixes_size_of(self, owner: Json) -> bool:
        """Whether Kubernetes would refuse a smaller `parallelism`, or hold it to `minCount`."""
        own_count = dig(owner, "spec", "scheduling", "schedulingPolicy", "gang", "minCount")
        return bool(self.minimum and (self.resource is ALPHA or own_count))


def read_native_group(item: Json) -> NativeGroup:
    meta, spec, controller = item["metadata"], item.get("spec") or {}, controller_of(item)
    topology = dig(spec, "schedulingConstraints", "topology") or [{}]
    # A workload that makes its own groups starts whole, as their parent would have it.
    nested = dig(spec, "parentCompositePodGroupName") and not controller
    return NativeGroup(
        ref=ref_to(item),
        namespace=meta["namespace"],
        controller=controller,
        created=seconds(meta.get("creationTimestamp")),
        minimum=count(dig(spec, "schedulingPolicy", "gang", "minCount"), 0),
        options=option_pairs(item),
        process_recover=None,
        queue="",
        priority_class=text(spec, "priorityClassName"),
        topology=None,
        problem=f"the CompositePodGroup above PodGroup {meta['name']} is not honoured: "
        "put its pods in one PodGroup"
        if nested
        else "",
        status=GroupStatus(),
        domain_label=text(topology[0], "key"),
        condition=conditions(item).get(CONDITIONS[RESOURCES[item["apiVersion"]]]) or {},
    )


def rights() -> Iterator[Right]:
    yield from (may_read(BETA), may_write(BETA, subresource="status"))
