"""The chart's own pods on real kubelets: an install, an upgrade, and the loss of each leader.

Each test records its times as properties, which `--junitxml` writes out.
"""

import json
import time
from contextlib import contextmanager

import pytest

from e2e.real import images
from e2e.real.chart import COMPONENTS, Chart
from e2e.release import NAMESPACE
from npu_sandbox.client import path_of
from npu_sandbox.real import cgroups

RECOVERS = {"fault-scheduling": "grace", "fault-retry-times": "3"}

pytestmark = pytest.mark.skipif(bool(images.missing()), reason=str(images.missing()))


@pytest.fixture
def chart(bare_cluster):
    """Not yet installed. A release outlives its test, so that the verdict can read its logs."""
    chart = Chart(bare_cluster)
    chart.uninstall()
    chart.load()
    return chart


@pytest.fixture
def timed(record_property):
    @contextmanager
    def measure(name):
        began = time.monotonic()
        yield
        record_property(f"{name}_seconds", round(time.monotonic() - began, 1))

    return measure


def test_an_install_places_a_gang_and_recovers_it(bare_cluster, chart, timed):
    cluster = bare_cluster
    cluster.api.ensure_namespace(NAMESPACE)
    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.api.patch(path_of("v1", "Namespace", name=NAMESPACE), {"metadata": {"labels": strict}})
    with timed("install"):
        chart.install()
    assert images_in_use(chart) == {chart.image.name, images.kube_scheduler().name}
    for component in COMPONENTS:
        assert len({pod["spec"]["nodeName"] for pod in chart.pods(component)}) == 2
    report = json.loads(cluster.cli("doctor", "-o", "json").stdout)
    statuses = {each["check"]: each["status"] for each in report["checks"]}
    assert [statuses[name] for name in ("daemons", "rights", "device-plugin")] == ["ok"] * 3

    with timed("gang"):
        cluster.job("train", 2, labels=RECOVERS)
        before = cluster.running("train", 2)
    with timed("recovery"):
        after = break_a_chip(cluster, "train", before)
    assert after[1].node == before[1].node
    assert causes(cluster, "train") == ["CardUnhealthy"]
    refusals = [line for log in cluster.daemon_logs().values() for line in log.splitlines()]
    assert not [line for line in refusals if "is forbidden" in line or ": 403 " in line]


def test_an_upgrade_keeps_containers_budgets_and_history(bare_cluster, chart, timed):
    if reason := images.missing(commit=images.PREVIOUS_RELEASE):
        pytest.skip(reason)
    cluster = bare_cluster
    chart.install(images.PREVIOUS_RELEASE)
    old_image = chart.image.name
    cluster.job("train", 2, 4, RECOVERS)
    cluster.deployment("serve", 2, 1, RECOVERS)
    cluster.job("unlabelled", 1, 2)
    train = crash(cluster, "train", cluster.running("train", 2))
    serve = cluster.running("serve", 2)
    serve = break_a_chip(cluster, "serve", serve, replacing={0: serve[0]})
    cluster.running("unlabelled")
    assert causes(cluster, "train") == ["pod-failed"]
    cluster.wait(lambda: published(cluster, "train") == (2, 1), "the spent retry to be published")
    cluster.wait(lambda: cluster.records("serve"), "the service's restart to be published")
    history, containers = cluster.state("train")["records"], set(cluster.containers.live())
    assert len(containers) == 5

    with timed("upgrade"):
        chart.upgrade()
    assert chart.image.name != old_image
    assert images_in_use(chart) == {chart.image.name, images.kube_scheduler().name}
    # A new gang shows that the new daemons are at work, and that they know which chips are taken.
    cluster.job("later", 2, 2)
    cluster.running("later", 2)
    assert containers < set(cluster.containers.live())

    with timed("recovery"):
        train = break_a_chip(cluster, "train", train)
    assert causes(cluster, "train") == ["CardUnhealthy", "pod-failed"]
    cluster.wait(lambda: published(cluster, "train") == (2, 2), "a restart that spends no retry")
    crash(cluster, "train", train)
    assert causes(cluster, "train") == ["pod-failed", "CardUnhealthy", "pod-failed"]
    cluster.wait(lambda: published(cluster, "train") == (1, 3), "a second spent retry")
    assert history[0].items() <= cluster.state("train")["records"][-1].items()
    assert cluster.records("serve")["TotalRescheduleTimes"] == 1
    others = {each for each in containers if not each.pod.startswith("train-")}
    assert others < set(cluster.containers.live())


@contextmanager
def deleted(cluster, pod):
    """The leader gets SIGTERM, as in a drain, and gives up its Lease."""
    cluster.api.delete(cluster.path(pod))
    yield


@contextmanager
def frozen(cluster, pod):
    """The leader falls silent and its Lease lapses. It wakes to find that another one leads."""
    node = cluster.nodes.all[pod["spec"]["nodeName"]]
    [group] = node.cgroups["freezer"].rglob(f"pod{pod['metadata']['uid']}")
    cluster.waived.add("died")  # kube-scheduler exits when it has lost its Lease
    cgroups.freeze(group, True)
    try:
        yield
    finally:
        cgroups.freeze(group, False)
    if "scheduler" in pod["metadata"]["name"]:  # an operator becomes the standby instead
        cluster.wait(lambda: restarts(cluster.get(pod)), "the former leader to restart", 90)


@pytest.mark.parametrize("loss", [deleted, frozen])
@pytest.mark.parametrize("component", COMPONENTS)
def test_the_standby_takes_over(bare_cluster, chart, timed, component, loss):
    cluster = bare_cluster
    chart.install()
    cluster.job("train", 2, 4, RECOVERS)
    before = cluster.running("train", 2)
    leader = chart.leader(component)

    with loss(cluster, leader):
        with timed("recovery"):
            with timed("gang"):
                cluster.nodes.fault(before[0].node, "chip", before[0].chips[0])
                cluster.job("gang", 2, 2)
                gang = cluster.running("gang", 2)
            after = cluster.running("train", 2, replacing=before)
        successor = cluster.wait(lambda: chart.leader(component), "a new leader")
        assert successor["metadata"]["uid"] != leader["metadata"]["uid"]
    chart.wait_ready()
    assert not uses_the_broken_chip(after, before)
    assert causes(cluster, "train") == ["CardUnhealthy"]
    assert (cluster.layout("train"), cluster.layout("gang")) == (after, gang)


def break_a_chip(cluster, name, before, replacing=None):
    """Break rank 0's first chip. Returns the layout once the pods of `replacing` are replaced."""
    cluster.nodes.fault(before[0].node, "chip", before[0].chips[0])
    after = cluster.running(name, len(before), replacing=replacing or before)
    assert not uses_the_broken_chip(after, before)
    return after


def uses_the_broken_chip(after, before):
    node, chip = before[0].node, before[0].chips[0]
    return any(seat.node == node and chip in seat.chips for seat in after.values())


def crash(cluster, name, before):
    """Make rank 1's program exit with an error. Returns the layout after the restart."""
    # The container may end before `kill` does, so the command's own status means nothing.
    command = ["exec", "-n", cluster.namespace, before[1].pod, "--", "kill", "1"]
    cluster.tool("kubectl", *command, check=False)
    return cluster.running(name, len(before), replacing=before)


def causes(cluster, name):
    """The causes of the job's incidents, newest first, once it has recovered from the last."""

    def finished():
        records = (cluster.state(name) or {}).get("records")
        return records and records[0]["running"] and records

    return [record["cause"] for record in cluster.wait(finished, f"{name}'s incident to end")]


def published(cluster, name):
    """The job's remaining retries and its restarts so far, as Huawei's components read them."""
    budget, records = cluster.budget(name) or {}, cluster.records(name) or {}
    return budget.get("Times"), records.get("TotalRescheduleTimes")


def images_in_use(chart):
    return {each["image"] for pod in chart.pods() for each in pod["status"]["containerStatuses"]}


def restarts(pod):
    return sum(each["restartCount"] for each in pod["status"]["containerStatuses"])
