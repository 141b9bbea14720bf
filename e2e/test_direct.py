"""On a large cluster, queued pods that are alike are bound without a call for each."""

import signal
from collections import Counter

import pytest


@pytest.fixture(autouse=True)
def _any_cluster_is_large(cluster):
    cluster.configure({"claims": {"bindDirectlyFromNodes": 1}})


def calls(cluster):
    return cluster.metric("extender", "npusched_verb_seconds_count", verb="bind")


def backlog(cluster, create):
    """Let pods queue up, as they do when kube-scheduler is slower than their controller."""
    cluster.scheduler.send(signal.SIGSTOP)
    try:
        create()
    finally:
        cluster.scheduler.send(signal.SIGCONT)


def queue_up(cluster, count, create):
    def wait_for_all():
        create()
        cluster.wait(lambda: len(cluster.pods()) == count)

    before = calls(cluster)
    backlog(cluster, wait_for_all)
    cluster.wait(lambda: len(cluster.bound()) == count, "every pod to be bound", 60)
    return calls(cluster) - before


def with_cpus(cpus, chips):
    limits = {"cpu": cpus} | ({"huawei.com/Ascend910": chips} if chips else {})
    return {"containers": [{"name": "c", "image": "c", "resources": {"limits": limits}}]}


def test_a_gang_is_bound_whole_without_a_call_for_each_pod(cluster):
    cluster.add_nodes(12, "a3", super_pod_size=4)
    assert queue_up(cluster, 12, lambda: cluster.job("big", 12, 16, None, {"sp-block": "64"})) < 12
    layout = cluster.running("big", 12)
    assert [int(layout[rank].block) for rank in range(12)] == [rank // 4 for rank in range(12)]


def test_a_gang_that_waited_needs_only_one_pod_woken(cluster):
    cluster.add_nodes(5)
    cluster.job("train", 6)
    cluster.wait(lambda: cluster.refusals("train").count("nodes are available") == 6)
    cluster.add_nodes(1)
    cluster.running("train", 6)
    notes = [pod["metadata"]["annotations"] for pod in cluster.pods("train")]
    assert sum("npusched.io/woken" in each for each in notes) <= 1


def test_small_pods_with_a_shared_volume_are_packed_and_ranked_as_ever(cluster):
    cluster.add_nodes(12)
    spec = cluster.shared_volume()
    assert queue_up(cluster, 80, lambda: cluster.deployment("serve", 80, 1, spec=spec)) < 80
    layout = cluster.running("serve", 80)
    assert sorted(layout) == list(range(80))
    assert len({seat.node for seat in layout.values()}) == 10


def test_pods_with_a_host_port_each_get_their_call(cluster):
    cluster.add_nodes(6)
    spec = with_cpus(1, 1)
    spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    assert queue_up(cluster, 6, lambda: cluster.deployment("web", 6, chips=1, spec=spec)) >= 6


def test_no_node_is_overcommitted_by_pods_that_kube_scheduler_places_meanwhile(cluster):
    nodes = cluster.add_nodes(6)
    cpus = int(cluster.api.get(f"/api/v1/nodes/{nodes[0]}")["status"]["allocatable"]["cpu"])

    def create():
        # Three fill a node. One in four uses no NPU, and so is kube-scheduler's to place.
        for number in range(28):
            chips = int(number % 4 > 0)
            cluster.pod(f"pod-{number}", chips, spec=with_cpus(cpus // 3, chips))

    backlog(cluster, create)

    def settled():
        pods = cluster.pods()
        return len(cluster.bound()) >= 18 and all(pod["status"].get("conditions") for pod in pods)

    cluster.wait(settled, "every pod to be bound or refused")
    assert Counter(pod["spec"]["nodeName"] for pod in cluster.bound()) == dict.fromkeys(nodes, 3)


def test_a_large_gang_that_the_cycle_answered_for_starts_once_there_is_room(cluster):
    cluster.add_nodes(32)
    cluster.job("wide", 33)
    cluster.wait(lambda: cluster.refusals("wide").count("there is room for 32") == 33)
    cluster.add_nodes(1)
    cluster.running("wide", 33)
