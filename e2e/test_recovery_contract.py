"""Recovery as today's MindCluster expects it, and recovery of one replica of a service."""

from pathlib import Path

import pytest

from e2e.conformance import kinds
from e2e.test_recovery import FORCE, SETTINGS, reasons, undisturbed
from npu_sandbox.client import path_of

CASES = Path(__file__).parents[2] / "shared" / "cases"


@pytest.fixture(autouse=True)
def _settings(cluster):
    cluster.standins()
    restarts = SETTINGS["restarts"] | {"backOffSeconds": 2}
    settings = SETTINGS | {"restarts": restarts, "brake": {}}
    cluster.configure(settings, scheduler_names=("npu-scheduler", "volcano"))


def running(cluster):
    """Pod name -> (UID, node). Unlike ranks, names tell the replicas of a service apart."""
    pods = (pod for pod in cluster.pods() if pod["status"]["phase"] == "Running")
    return {
        pod["metadata"]["name"]: (pod["metadata"]["uid"], pod["spec"]["nodeName"])
        for pod in pods
        if "deletionTimestamp" not in pod["metadata"]
    }


def until_running(cluster, count, without=()):
    def found():
        pods = running(cluster)
        return len(pods) == count and set(without).isdisjoint(pods.values()) and pods

    return cluster.wait(found, f"{count} pods to run")


def test_a_crashing_replica_backs_off_and_then_costs_only_itself(cluster):
    cluster.add_nodes(1)
    serve = cluster.deployment("serve", 3, 1, FORCE | {"fault-retry-times": "2"})
    before = cluster.running("serve", 3)
    for _ in range(2):
        cluster.crash((crashed := cluster.layout("serve")[0]).pod)
        cluster.running("serve", 3, replacing={0: crashed})
        cluster.wait(lambda: cluster.state("serve")["records"][0]["running"])
    second = cluster.state("serve")["records"][0]
    assert second["placed"] - second["detected"] >= 2

    cluster.crash(cluster.layout("serve")[0].pod)
    cluster.wait(lambda: "fault-retry-times" in cluster.refusals("serve"))
    assert cluster.running("serve", 2) == {rank: before[rank] for rank in (1, 2)}
    assert cluster.get(serve)["spec"]["replicas"] == 3
    cluster.wait(lambda: cluster.budget("serve")["Times"] == 0, "the spent budget to be published")


# Name: the hardware, how many pods run, and the pods that a fault under the first one costs.
SERVICES = {
    "three-serving-groups": ("910b", 6, ["serve-1", "serve-1-1"]),
    "pod-only-restart": ("910b", 8, ["pd-1", "pd-1-1"]),
    "prefill-rank-zero": ("a3", 4, ["prefill-0"]),
}


@pytest.mark.skipif(not CASES.is_dir(), reason="needs ../shared")
@pytest.mark.parametrize("case", SERVICES)
def test_a_fault_costs_one_instance_even_with_no_spare_node(cluster, case):
    hardware, count, lost = SERVICES[case]
    cluster.add_nodes(count, hardware, **({"super_pod_size": count} if hardware == "a3" else {}))
    cluster.apply(CASES / f"{case}.yaml")
    before = until_running(cluster, count)
    others = {name: pod for name, pod in before.items() if name not in lost}
    cluster.nodes.fault(before[lost[0]][1], "chip", 0)
    cluster.wait(lambda: running(cluster) == others, "one instance to stop")
    # Longer than a restart would take to widen.
    cluster.stays(lambda: running(cluster) == others, 2.5 if hardware == "a3" else 0)
    cluster.nodes.heal()
    assert until_running(cluster, count).items() >= others.items()


def test_an_external_restart_is_left_to_infer_operator(cluster):
    cluster.add_nodes(3)
    pod = kinds.template(restart="Always", labels={"fault-scheduling": "external-force"})
    cluster.create(*kinds.instance_set(pod))
    before = until_running(cluster, 2)
    (_, broken), (_, healthy) = before.values()
    cluster.nodes.fault(broken, "chip", 0)
    nodes = {node for _, node in until_running(cluster, 2, before.values()).values()}
    assert (healthy in nodes, broken in nodes) == (True, False)
    assert "pod-status" in cluster.events(reason="Rescheduling")[0]["message"]


def test_a_hot_switch(cluster):
    """The test plays ClusterD and Ascend Operator, on bare pods that nothing else replaces."""
    cluster.add_nodes(6, "a3", super_pod_size=3)
    labels, block = FORCE | {"subHealthyStrategy": "hotSwitch"}, {"sp-block": "32"}
    _, old = cluster.gang("train", 2, 16, labels, block)
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[1].node, "chip-subhealth", 2)
    undisturbed(cluster, "train", before, 0.5)

    marks = {"podType": "backup", "backupSourcePodName": "train-1"}
    notes = block | marks | {"hccl/rankIndex": "1", "npusched.io/gang-size": "2"}
    backup = cluster.pod("train-1-hot-1234", 16, labels | {"npusched.io/gang": "train"}, notes)
    cluster.patch(old, {"metadata": {"annotations": {"backupNewPodName": "train-1-hot-1234"}}})
    until_running(cluster, 3)
    placed = [cluster.get(pod)["metadata"]["annotations"] for pod in (old, backup)]
    for key in ("super-pod-id", "super-pod-rank", "hccl/rankIndex"):
        assert placed[0][key] == placed[1][key]

    cluster.patch(old, {"metadata": {"annotations": {"needVolcanoOpe": "delete"}}})
    cluster.wait(lambda: not cluster.get(old))
    cluster.patch(backup, {"metadata": {"annotations": dict.fromkeys(marks)}})
    cluster.wait(lambda: cluster.state("train")["records"][0]["running"])
    assert (cluster.layout("train")[0], cluster.state("train")["charged"]) == (before[0], 0)


def test_a_rank_that_clusterd_isolates_returns_in_place(cluster):
    cluster.add_nodes(2)
    cluster.job("train", 2, labels=FORCE | {"pod-rescheduling": "on", "fault-retry-times": "1"})
    before = cluster.running("train", 2)
    [pod] = cluster.pods(before[1].pod)
    cluster.patch(pod, {"metadata": {"labels": {"fault-type": "Separate"}}})
    after = cluster.running("train", 2, replacing={1: before[1]})
    assert cluster.pods(after[1].pod)[0]["metadata"]["annotations"]["reschedule-in-place"] == "true"
    assert (reasons(cluster, "train"), after[0]) == (["RelationFaultSeparate"], before[0])
    assert cluster.wait(lambda: cluster.budget("train"))["Times"] == 1


def test_a_burst_of_failures_stops_only_the_first_few_jobs(cluster):
    nodes = cluster.add_nodes(16)
    cluster.deployment("serve", 16, labels=FORCE)
    before = set(until_running(cluster, 16).values())
    for node in nodes:
        cluster.nodes.fault(node, "node")
    cluster.wait(lambda: cluster.events("serve", "RestartPaused"))
    cluster.stays(lambda: len(before - set(running(cluster).values())) <= 2, 0.5)


def test_a_node_with_a_slow_clock_is_not_taken_for_dead(cluster):
    [node] = cluster.add_nodes(1)
    cluster.job("train", 1, labels=FORCE)
    before = cluster.running("train")
    kind, meta = ("coordination.k8s.io/v1", "Lease"), {"name": node, "namespace": "kube-node-lease"}
    cluster.api.ensure({"apiVersion": kind[0], "kind": kind[1], "metadata": meta})
    for second in range(3):
        renewal = {"spec": {"renewTime": f"2020-01-01T00:00:0{second}.000000Z"}}
        cluster.api.patch(path_of(*kind, "kube-node-lease", node), renewal)
        undisturbed(cluster, "train", before, 0.5)
    cluster.wait(lambda: cluster.events("train", "Rescheduling"), "the Lease to lapse after all")
