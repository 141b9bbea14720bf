"""A CRD stands in for the PodGroup of Kubernetes 1.37. Pods of 1.34 cannot name one."""

from npu_sandbox.standins.crds import wait_until_served

GROUP = "scheduling.k8s.io"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def definition():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": schema}
    notes = {"api-approved.kubernetes.io": "unapproved, for a test"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"podgroups.{GROUP}", "annotations": notes},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [version | {"subresources": {"status": {}}}],
        },
    }


def test_a_jobs_own_pod_group_is_discovered_and_keeps_it_in_one_domain(cluster):
    nodes = cluster.add_nodes(4)
    for node, rack in zip(nodes, "abcb", strict=True):
        item = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}
        cluster.patch(item, {"metadata": {"labels": {"rack": rack}}})
    cluster.api.ensure(crd := definition())
    wait_until_served(cluster.api, [crd["metadata"]["name"]])
    job = cluster.job("train", 2, job_spec={"suspend": True})
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": True}
    meta = {"name": "g", "ownerReferences": [owner | {"uid": job["metadata"]["uid"]}]}
    spec = {
        "schedulingPolicy": {"gang": {"minCount": 2}},
        "schedulingConstraints": {"topology": [{"key": "rack"}]},
    }
    head = {"apiVersion": f"{GROUP}/v1beta1", "kind": "PodGroup"}
    cluster.create(head | {"metadata": meta, "spec": spec})
    # No pod names the group, so only a restart makes sure that the extender has read it.
    cluster.configure({"watchTimeoutSeconds": 29})
    cluster.patch(job, {"spec": {"suspend": False}})
    assert sorted(seat.node for seat in cluster.running("train", 2).values()) == nodes[1::2]
    pods = cluster.pods("train")
    assert {pod["metadata"]["annotations"][SAFE_TO_EVICT] for pod in pods} == {"false"}
