"""Infer Operator: each instance of an InstanceSet is a StatefulSet or a Deployment."""

from collections.abc import Iterator

from npu_sandbox.client import Json
from npu_sandbox.standins.children import GROUP, child, pod_group, stamped
from npu_sandbox.standins.objects import POD, annotation, label, leaving
from npu_sandbox.standins.store import Store

_PREFIX = "infer.huawei.com"


async def instance_set(store: Store, owner: Json) -> None:
    instances = range(owner["spec"].get("replicas", 1))
    await store.converge(owner, [each for index in instances for each in _instance(owner, index)])
    for workload in store.children(owner):
        pods = store.all(POD) if "template" in workload["spec"] else ()
        if any(_reported(workload, each) for each in pods):
            await store.delete(workload)


def _reported(workload: Json, pod: Json) -> bool:
    """Whether the scheduler has marked this pod of the instance as faulty."""
    keys = (
        f"{_PREFIX}/{k}" for k in ("inferservice-name", "instanceset-name", "instanceset-index")
    )
    return (
        annotation(pod, "huawei.com/pod-status").startswith("Unhealthy")
        and pod["metadata"]["namespace"] == workload["metadata"]["namespace"]
        and pod["metadata"]["creationTimestamp"] >= workload["metadata"]["creationTimestamp"]
        and all(label(pod, key) == label(workload, key) for key in keys)
        and not leaving(pod)
    )


def _instance(owner: Json, index: int) -> Iterator[Json]:
    """The InstanceSet owns the PodGroup too, and does not wait for its phase."""
    spec, kind = dict(owner["spec"]["spec"]), owner["spec"]["workload"]
    names = {
        key: label(owner, f"{_PREFIX}/{key}") for key in ("inferservice-name", "instanceset-name")
    }
    name = "-".join([*names.values(), str(index)])
    marks = names | {"instanceset-index": str(index), "ascend-infer-operator": "true"}
    marks = {f"{_PREFIX}/{key}": value for key, value in marks.items()}
    gang = label(owner, f"{_PREFIX}/gang-schedule") == "true"
    if gang:
        yield pod_group(f"pg-{name}", owner, spec["replicas"], {})
    spec["template"] = stamped(spec["template"], marks, {GROUP: f"pg-{name}"} if gang else {})
    given = owner["spec"].get("metadata", {})
    meta = {k: owner["metadata"].get(k, {}) | given.get(k, {}) for k in ("labels", "annotations")}
    meta["labels"] |= marks
    yield child((kind["apiVersion"], kind["kind"]), name, owner, {"metadata": meta, "spec": spec})
