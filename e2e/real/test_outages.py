"""A plugin or a kubelet that is away costs a job nothing."""

import contextlib

from e2e.real import steps
from npu_sandbox.client import path_of
from npu_sandbox.real import cgroups

NODES = {"count": 2}


@contextlib.contextmanager
def plugin_away(cluster, node):
    """The plugin's DaemonSet removes its pod from a node that lacks this label."""
    path = path_of("v1", "Node", name=node)
    wanted = cluster.node(node)["metadata"]["labels"]["workerselector"]
    cluster.api.patch(path, {"metadata": {"labels": {"workerselector": None}}})
    try:
        cluster.wait(lambda: not steps.plugin_pods(cluster, node), "the plugin to go", 60)
        yield
    finally:
        cluster.api.patch(path, {"metadata": {"labels": {"workerselector": wanted}}})


@contextlib.contextmanager
def plugin_frozen(cluster, node):
    [pod] = steps.plugin_pods(cluster, node)
    [group] = cluster.nodes.all[node].cgroups["freezer"].rglob(f"pod{pod['metadata']['uid']}")
    cgroups.freeze(group, True)
    try:
        yield
    finally:
        cgroups.freeze(group, False)


def assert_runs_at_no_cost(cluster, name, size):
    cluster.running(name, size, timeout=180)
    steps.assert_exact_chips(cluster)
    assert (cluster.state(name) or {}).get("charged", 0) == 0


def test_a_gang_bound_while_a_kubelet_restarts_runs_at_no_cost(cluster):
    node = cluster.names[0]
    cluster.nodes.stop_kubelet(node)
    cluster.job("train", 2, 8, labels=steps.FORCE)
    cluster.wait(lambda: len(cluster.bound("train")) == 2, "the Bindings")
    # The plugin is held back, since it may otherwise register before the kubelet sees the pod.
    with plugin_frozen(cluster, node):
        cluster.nodes.start_kubelet(node)
        cluster.wait(lambda: steps.rejections(cluster), "the kubelet to refuse its pod", 60)
    assert_runs_at_no_cost(cluster, "train", 2)


def test_a_gang_that_arrives_while_a_plugin_restarts_runs_at_no_cost(cluster):
    """The Node shows the loss within 10 s. Before that a pod is refused, and after it waits."""
    with plugin_away(cluster, cluster.names[0]):
        cluster.job("train", 2, 8, labels=steps.FORCE)
        cluster.wait(
            lambda: steps.rejections(cluster) or cluster.refusals("train"), "a refusal", 60
        )
    assert_runs_at_no_cost(cluster, "train", 2)


def test_a_running_job_outlives_a_restart_of_its_kubelet(cluster):
    node = cluster.names[0]
    cluster.job("train", 2, 8, labels=steps.FORCE)
    before, containers = cluster.running("train", 2), set(cluster.containers.live())
    cluster.nodes.stop_kubelet(node)
    cluster.nodes.start_kubelet(node)
    cluster.wait(lambda: not steps.offered(cluster, node), "the new kubelet's first report", 60)
    cluster.wait(lambda: steps.offered(cluster, node) == 8, "the plugin to register again", 60)
    assert cluster.layout("train") == before
    assert set(cluster.containers.live()) == containers


def test_a_running_job_outlives_six_minutes_without_the_plugin(cluster):
    node = cluster.names[0]
    cluster.job("train", 2, 8, labels=steps.FORCE)
    before, containers = cluster.running("train", 2), set(cluster.containers.live())
    with plugin_away(cluster, node):
        # The kubelet withdraws the capacity after five minutes, which cannot be configured.
        cluster.wait(lambda: not steps.offered(cluster, node, "capacity"), "capacity 0", 360)
        cluster.stays(lambda: cluster.layout("train") == before, 80, "the job's layout")
    cluster.wait(lambda: steps.offered(cluster, node) == 8, "the plugin to return", 90)
    assert cluster.layout("train") == before
    assert set(cluster.containers.live()) == containers
