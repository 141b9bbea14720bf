"""What one namespace does, another does not feel."""

import json
import signal

import pytest

from e2e.test_direct import with_cpus
from npu_sandbox import manifests
from npu_sandbox.client import path_of

RESTARTED = {"fault-scheduling": "force", "fault-retry-times": "1"}
GATED = {"schedulingGates": [{"name": "example.com/never"}]}


@pytest.fixture
def create_next_door(cluster):
    namespace = f"{cluster.namespace}-next-door"
    cluster.api.ensure_namespace(namespace)
    return lambda manifest: cluster.api.create(manifest, namespace)


def test_a_forged_owner_reference_stops_and_shows_nothing_next_door(cluster, create_next_door):
    cluster.add_nodes(2)
    meta = {"name": "secret-service", "labels": RESTARTED}
    theirs = create_next_door(manifests.replicated("Deployment", meta, 1, manifests.template(8)))
    their_pods = path_of("v1", "Pod", theirs["metadata"]["namespace"])

    def running_next_door():
        pods = cluster.api.items(their_pods)
        return [pod["metadata"]["uid"] for pod in pods if pod["status"]["phase"] == "Running"]

    before = cluster.wait(running_next_door, "their pod")
    # The garbage collector would delete a pod whose only owner is not in its namespace.
    anchor = cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
    forged = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "guess", "controller": True}
    owners = [
        forged | {"uid": theirs["metadata"]["uid"]},
        {"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": anchor["metadata"]["uid"]},
    ]
    for name in ("forger-0", "forger-1", "forger-2"):
        meta = {"name": name, "labels": RESTARTED, "ownerReferences": owners}
        cluster.create(manifests.bare_pod(meta, manifests.template(1)))
    cluster.wait(lambda: len(cluster.layout("forger")) or cluster.refusals("forger"), "a verdict")
    for seat in cluster.layout("forger").values():
        cluster.finish(seat.pod)

    cluster.stays(lambda: running_next_door() == before, 1)
    assert cluster.get(theirs)["spec"]["replicas"] == 1
    said = cluster.refusals() + json.dumps([event["message"] for event in cluster.events()])
    assert "secret-service" not in said and "next-door" not in said


def test_long_group_names_crowd_no_budget_out(cluster, create_next_door):
    cluster.add_nodes(2)
    for number in range(15):
        notes = {"scheduling.k8s.io/group-name": f"{number}-{'a' * 250_000}"}
        meta = {"name": f"gated-{number}", "labels": RESTARTED, "annotations": notes}
        create_next_door(manifests.bare_pod(meta, manifests.template(1, spec=GATED)))
    cluster.job("train", labels=RESTARTED)
    before = cluster.running("train")
    cluster.nodes.fault(before[0].node, "chip", 3)
    cluster.wait(lambda: cluster.budget("train") and cluster.fault_nodes(), "both entries")
    published = cluster.api.get(path_of("v1", "ConfigMap", "volcano-system", "vcjob-fault-npu-cm"))
    assert len(json.dumps(published["data"])) < 50_000


def test_room_that_a_resize_frees_is_used(cluster):
    if int(cluster.api.get("/version")["minor"].rstrip("+")) < 33:
        pytest.skip("needs resizing in place")

    def pod(name, chips, cpus):
        template = manifests.template(chips)
        template["spec"]["containers"][0]["resources"]["requests"] = {"cpu": cpus}
        return manifests.bare_pod({"name": name}, template)

    def grant(cpus):
        """As a kubelet that can resize does."""
        [status] = cluster.get(large)["status"]["containerStatuses"]
        status |= {"resources": {"requests": {"cpu": cpus}}, "allocatedResources": {"cpu": cpus}}
        patch = {"status": {"containerStatuses": [status]}}
        cluster.api.patch(f"{cluster.path(large)}/status", patch)

    cluster.add_nodes(1)
    large = cluster.create(pod("large", 1, "150"))
    cluster.running("large")
    grant("150")
    cluster.create(pod("next", 1, "100"))
    cluster.wait(lambda: cluster.refusals("next"), "the refusal")
    container = cluster.get(large)["spec"]["containers"][0]
    container["resources"]["requests"]["cpu"] = "20"
    cluster.api.patch(f"{cluster.path(large)}/resize", {"spec": {"containers": [container]}})
    grant("20")
    cluster.running("next")


def crowd(cluster, create_next_door):
    """Pods that kube-scheduler finds nodes for, and that we refuse: no node takes three chips."""
    for number in range(150):
        pod = manifests.template(3)
        pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        create_next_door(manifests.bare_pod({"name": f"odd-{number}"}, pod))


def behind_a_crowd(cluster, create_next_door, create):
    """Returns kube-scheduler's `bind` calls, as a function."""
    before = cluster.metric("extender", "npusched_verb_seconds_count", verb="bind")
    cluster.scheduler.send(signal.SIGSTOP)
    try:
        crowd(cluster, create_next_door)
        create()
    finally:
        cluster.scheduler.send(signal.SIGCONT)
    return lambda: cluster.metric("extender", "npusched_verb_seconds_count", verb="bind") - before


@pytest.mark.parametrize(("from_nodes", "calls"), [(100, 0), (0, 3)])
def test_a_job_overtakes_a_crowd_that_cannot_be_placed(
    cluster, create_next_door, from_nodes, calls
):
    cluster.configure({"claims": {"bindDirectlyFromNodes": from_nodes}})
    cluster.add_nodes(3, "910")
    made = behind_a_crowd(cluster, create_next_door, lambda: cluster.gang("train", 3))
    cluster.running("train", 3)
    cluster.wait(lambda: made() == calls, f"{calls} calls of bind")


@pytest.mark.parametrize(("driver", "calls"), [({}, 0), ({"allocatable": {"count": 8}}, 3)])
def test_a_job_with_a_volume_overtakes_unless_its_driver_has_a_limit(
    cluster, create_next_door, driver, calls
):
    for node in cluster.add_nodes(3, "910"):
        owner = {"apiVersion": "v1", "kind": "Node", "name": node}
        owner["uid"] = cluster.api.get(f"/api/v1/nodes/{node}")["metadata"]["uid"]
        csi_node = manifests.csi_node(node, **driver)
        csi_node["metadata"]["ownerReferences"] = [owner]
        cluster.api.create(csi_node, "")
    spec = cluster.shared_volume()
    made = behind_a_crowd(cluster, create_next_door, lambda: cluster.gang("train", 3, spec=spec))
    cluster.running("train", 3)
    cluster.wait(lambda: made() == calls, f"{calls} calls of bind")


def test_overtaking_keeps_kube_schedulers_rules(cluster, create_next_door):
    guarded, small, tainted, good = cluster.add_nodes(4, "910")
    cpus = int(cluster.api.get(f"/api/v1/nodes/{small}")["status"]["allocatable"]["cpu"])
    taint = {"key": "example.com/closed", "effect": "NoSchedule"}
    cluster.api.patch(f"/api/v1/nodes/{tainted}", {"spec": {"taints": [taint]}})
    term = {"labelSelector": {"matchLabels": {"a": "b"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster.pod("guard", 0, spec={"nodeName": guarded, "affinity": apart})
    cluster.pod("hog", 0, spec={"nodeName": small, **with_cpus(cpus, 0)})

    def create():
        for number in range(4):
            cluster.pod(f"new-{number}", 1, {"a": "b"}, spec=with_cpus(cpus // 2, 1))

    behind_a_crowd(cluster, create_next_door, create)
    cluster.wait(lambda: cluster.refusals("new").count("nodes are available") == 2)
    assert [pod["spec"]["nodeName"] for pod in cluster.bound("new")] == [good, good]
