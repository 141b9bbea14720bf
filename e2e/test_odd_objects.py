"""One odd object, node or missing right affects only itself."""

import json
from contextlib import closing
from pathlib import Path

from npu_sandbox import manifests

ROOT = Path(__file__).parents[1]
RESTARTED = {"fault-scheduling": "force"}


def bury(cluster, pod, depth=1100):
    """Python's encoder cannot nest this deep, so the text is put together by hand."""
    fields = '{"f:a":' * depth + "{}" + "}" * depth
    entry = {"manager": "odd", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    patch = json.dumps({"metadata": {"managedFields": [entry | {"fieldsV1": "FIELDS"}]}})
    headers = cluster.api.endpoint.headers | {"Content-Type": "application/merge-patch+json"}
    with closing(cluster.api.connect()) as connection:
        connection.request("PATCH", cluster.path(pod), patch.replace('"FIELDS"', fields), headers)
        assert connection.getresponse().status == 200


def test_a_pod_nested_too_deep_keeps_its_chip_and_closes_no_node(cluster):
    [node] = cluster.add_nodes(1)
    odd = cluster.pod("odd", 1)
    taken = cluster.running("odd")[0].chips
    bury(cluster, odd)
    [event] = cluster.wait(lambda: cluster.events("odd", "SetAside"), "the Event")
    assert "managedFields" in event["message"]
    assert "no new NPU pods" not in event["message"]

    cluster.job("train", chips=1, labels=RESTARTED)
    before = cluster.running("train")
    assert before[0].chips != taken
    for daemon in (cluster.extender, cluster.operator):  # they now meet it in a list
        daemon.restart()
    cluster.nodes.fault(node, "chip", *before[0].chips)
    assert cluster.running("train", replacing=before)[0].chips != taken
    assert cluster.metric("operator", "npusched_objects_set_aside") == 1
    assert f"{cluster.namespace}/odd" in cluster.cli("doctor", check=False).stdout

    cluster.delete(odd, force=True)
    cluster.wait(lambda: cluster.metric("operator", "npusched_objects_set_aside") == 0)


def test_a_huge_quantity_costs_nothing(cluster):
    cluster.add_nodes(1)
    template = manifests.template(1)
    template["spec"]["containers"][0]["resources"]["requests"] = {"memory": "1e999000"}
    meta = {"name": "huge", "labels": {}, "annotations": {}}
    job = manifests.indexed_job(meta, 1, template)
    job["spec"]["suspend"] = True  # kube-scheduler itself would choke on the pod
    cluster.create(job)
    template["spec"]["schedulingGates"] = [{"name": "example.com/never"}]
    cluster.create(manifests.bare_pod(meta, template))
    cluster.pod("small")
    cluster.running("small", timeout=15)


def test_a_refused_optional_kind_affects_only_that_kind(cluster):
    cluster.standins()
    rules = [
        cluster.proxy(daemon).refuse(403, method="GET", path="/jobsets", times=None)
        for daemon in ("extender", "operator")
    ]
    cluster.add_nodes(4)
    cluster.apply(ROOT / "examples" / "jobset.yaml")
    cluster.job("train", labels=RESTARTED)
    before = cluster.running("train")
    cluster.nodes.fault(before[0].node, "chip", 3)
    cluster.running("train", replacing=before)
    cluster.wait(lambda: "jobsets.jobset.x-k8s.io" in cluster.refusals("jobset"), "the reason")
    assert not cluster.bound("jobset")
    assert cluster.metric("extender", "npusched_kind_unreadable") == 1

    for rule in rules:
        rule.release()
    cluster.wait(lambda: cluster.bound("jobset"), "the JobSet to start")


def test_clusterd_is_followed_as_it_comes_and_goes(cluster):
    [node] = cluster.add_nodes(1)
    cluster.nodes.clusterd("newest")
    cluster.nodes.pause(node)  # from now on, only ClusterD's copy shows a fault
    cluster.nodes.fault(node, "chip", 0)
    cluster.wait(lambda: node in cluster.fault_nodes(), "ClusterD's fault")
    cluster.nodes.clusterd(None)
    cluster.wait(lambda: node not in cluster.fault_nodes(), "the node's own report")
