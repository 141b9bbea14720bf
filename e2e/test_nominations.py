"""On a large cluster, queued pods are told their nodes ahead of their turn."""

import signal

import pytest

from e2e.test_contract import post

MARK = "npusched.io/nominated"


@pytest.fixture(autouse=True)
def _any_cluster_is_large(cluster):
    cluster.configure({"claims": {"nominateFromNodes": 1}, "barrier": {"timeoutSeconds": 2}})


def backlog(cluster, create):
    """Let pods queue up, as they do when kube-scheduler is slower than their controller."""
    cluster.scheduler.send(signal.SIGSTOP)
    try:
        create()
    finally:
        cluster.scheduler.send(signal.SIGCONT)


def test_a_backlog_of_small_pods_is_packed_as_tightly_and_ranked_as_ever(cluster):
    cluster.add_nodes(12)

    def create():
        cluster.deployment("serve", 80, chips=1)
        cluster.wait(lambda: len(cluster.pods("serve")) == 80)

    backlog(cluster, create)
    layout = cluster.running("serve", 80)
    assert sorted(layout) == list(range(80))
    assert len({seat.node for seat in layout.values()}) == 10
    assert any(MARK in pod["metadata"]["annotations"] for pod in cluster.pods("serve"))


def test_the_pod_that_others_are_packed_around_may_not_go_elsewhere(cluster):
    nodes = cluster.add_nodes(3)

    def ask():
        first, second = (cluster.pod(name, 1) for name in ("first", "second"))
        post(cluster, "prioritize", {"Pod": second, "NodeNames": nodes})  # so that it is known
        _, answer = post(cluster, "filter", {"Pod": first, "NodeNames": nodes})
        assert len(answer["NodeNames"]) == 1

    backlog(cluster, ask)


def test_a_gang_that_waited_starts_on_its_nominated_nodes(cluster):
    cluster.add_nodes(3)
    cluster.job("train", 4)
    cluster.wait(lambda: cluster.refusals("train").count("nodes are available") == 4)
    cluster.add_nodes(1)
    cluster.running("train", 4)


def test_a_nomination_that_nothing_backs_is_withdrawn(cluster):
    """As after a crash. kube-scheduler would keep the node from other pods for good."""
    (node,) = cluster.add_nodes(1)
    pod = cluster.pod("stuck", 8, spec={"nodeSelector": {"no": "such-label"}})
    cluster.wait(lambda: cluster.refusals("stuck"))
    stale = {"metadata": {"annotations": {MARK: node}}, "status": {"nominatedNodeName": node}}
    cluster.api.patch(f"{cluster.path(pod)}/status", stale)
    cluster.wait(lambda: "nominatedNodeName" not in cluster.get(pod)["status"])
    cluster.pod("next", 8)
    cluster.running("next")
