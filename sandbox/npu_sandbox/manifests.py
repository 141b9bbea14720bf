"""Workloads for the demo, the tests and the benchmarks."""

from typing import Any

from npu_sandbox.client import Json


def template(
    chips: int = 8,
    resource: str = "huawei.com/Ascend910",
    scheduler: str = "npu-scheduler",
    pod_labels: Json | None = None,
    pod_annotations: Json | None = None,
    spec: Json | None = None,
    container: Json | None = None,
) -> Json:
    limits = {resource: str(chips)} if chips else {}
    main = {"name": "ascend", "image": "trainer", "resources": {"limits": limits}}
    main |= container or {}
    base = {"schedulerName": scheduler, "restartPolicy": "Never", "containers": [main]}
    meta = {"labels": dict(pod_labels or {}), "annotations": dict(pod_annotations or {})}
    return {"metadata": meta, "spec": base | (spec or {})}


def indexed_job(meta: Json, size: int, pod: Json) -> Json:
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size}
    spec |= {"backoffLimit": 1000}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": meta}
    return {**job, "spec": {**spec, "template": pod}}


def replicated(kind: str, meta: Json, size: int, pod: Json) -> Json:
    """A Deployment, or a StatefulSet that starts its pods together."""
    app = {"app": meta["name"]}
    pod = {
        "metadata": pod["metadata"] | {"labels": pod["metadata"]["labels"] | app},
        "spec": pod["spec"] | {"restartPolicy": "Always"},
    }
    spec = {"replicas": size, "selector": {"matchLabels": app}, "template": pod}
    if kind == "StatefulSet":
        spec |= {"podManagementPolicy": "Parallel", "serviceName": meta["name"]}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": meta, "spec": spec}


def bare_pod(meta: Json, pod: Json) -> Json:
    marks = {key: pod["metadata"][key] | meta.get(key, {}) for key in ("labels", "annotations")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta | marks, "spec": pod["spec"]}


def shared_volume(claim: str, volume: str, **fields: Any) -> tuple[Json, Json]:
    """A volume of a CSI driver, with these further fields, and a claim that is bound to it."""
    both = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    offer = {"capacity": {"storage": "1Ti"}, "csi": {"driver": "nfs", "volumeHandle": volume}}
    request = {"resources": {"requests": {"storage": "1Ti"}}, "volumeName": volume}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    return (
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}}
        | {"spec": both | offer | fields},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        | {"metadata": {"name": claim, "annotations": bound}, "spec": both | request},
    )


def csi_node(name: str, **driver: Any) -> Json:
    """Says that the node has the driver of `shared_volume`, with these further fields."""
    head = {"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}}
    return head | {"spec": {"drivers": [{"name": "nfs", "nodeID": name} | driver]}}


def claiming(claim: str) -> Json:
    """The part of a pod's spec that uses the claim."""
    return {"volumes": [{"name": claim, "persistentVolumeClaim": {"claimName": claim}}]}
