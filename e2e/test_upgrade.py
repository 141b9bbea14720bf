"""An upgrade from each release, run from its own commit, in the middle of incidents."""

import subprocess
import sys
from pathlib import Path

import pytest

from e2e.harness.proxy import Proxy
from npu_sandbox import product
from npu_sandbox.product import Setup

FIRST_RELEASE = "965afd3"
RELEASES = (FIRST_RELEASE, "e5d0739")
PACKAGES = ("core", "cluster", "extender", "operator", "cli", "sandbox")
NAMES = ("npu-scheduler", "volcano")
RECOVERS = {"fault-scheduling": "force", "fault-retry-times": "3"}


@pytest.fixture
def old_release(release, tmp_path):
    """The command that runs it."""
    command = ["git", "-C", Path(__file__).parents[1], "archive", release, *PACKAGES]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs a clone that has commit {release}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    path = ":".join(str(tmp_path / package) for package in PACKAGES)
    return "env", f"PYTHONPATH={path}", sys.executable, "-m", "npu_cli"


@pytest.mark.long
@pytest.mark.parametrize("release", RELEASES)
def test_no_budget_hold_or_history_is_lost(bare_cluster, release, old_release, monkeypatch):
    cluster = bare_cluster
    if release == FIRST_RELEASE:
        cluster.waived.add(3)  # the service's incident moves from its state to one replica's
    cluster.standins()
    proxy = cluster.proxies["old operator"] = Proxy(cluster.plane, cluster.sandbox.api)
    old = cluster.sandbox.replica("-old")
    with monkeypatch.context() as patch:
        patch.setattr(product, "NPUSCHED", old_release)
        old.run(Setup(scheduler_names=NAMES, kubeconfigs={"operator": proxy.kubeconfig}))
    train = break_jobs(cluster)
    drained = None if release == FIRST_RELEASE else begin_a_drain(cluster)
    low = begin_a_preemption(cluster, proxy, release)
    stored = cluster.state("train")
    assert "displaced" not in stored, "the old release should have written this"

    old.kill()
    cluster.configure(scheduler_names=NAMES)
    cluster.start()
    assert cluster.running("urgent")[0].node == low[0].node
    if drained:
        cluster.finish(drained[0].pod)
        assert cluster.running("drained", replacing=drained)[0].node != drained[0].node
        assert [each["cause"] for each in cluster.state("drained")["records"]] == ["Drained"]
    taken_over = cluster.state("train")
    for key in ("budget", "charged", "total"):
        assert taken_over[key] == stored[key]
    assert taken_over["hold"]["chips"] == stored["hold"]["chips"]
    cluster.wait(lambda: (cluster.state("serve") or {}).get("workload"), "the service's state")

    cluster.nodes.heal(train[1].node)
    after = cluster.running("train", 2, replacing=train)
    assert [after[rank].node for rank in (0, 1)] == [train[rank].node for rank in (0, 1)]
    cluster.wait(lambda: cluster.state("train")["records"][0]["running"])
    records = cluster.state("train")["records"]
    assert [(r["cause"], r["detected"]) for r in records] == [
        (r["cause"], r["detected"]) for r in stored["records"]
    ]
    assert cluster.state("podgroup") is None

    def published():
        records = [cluster.records(name) or {} for name in ("train", "serve", "podgroup")]
        return cluster.budget("train")["Times"], [r.get("TotalRescheduleTimes") for r in records]

    # Huawei's ConfigMaps follow the state by a fraction of a second.
    cluster.wait(lambda: published() == (2, [2, 1, None]), "the budget and the totals")
    assert "serve-2" in cluster.cli("history", "serve", "-n", cluster.namespace).stdout


def pool(cluster, name, count):
    cluster.add_nodes(count, labels={"pool": name})
    return {"nodeSelector": {"pool": name}}


def break_jobs(cluster):
    """Leave a spent retry, a service's history and an open incident."""
    # Under Kueue's label a Job's pods are deleted, which spares the controller's back-off.
    labels = RECOVERS | {"kueue.x-k8s.io/queue-name": "team"}
    cluster.job("train", 2, labels=labels, spec=pool(cluster, "train", 2))
    # The first release knows this one by the PodGroup that Volcano's controller makes for it.
    serving = {"kind": "StatefulSet", "scheduler": "volcano", "spec": pool(cluster, "serve", 1)}
    cluster.deployment("serve", 3, 1, RECOVERS, **serving)
    train = cluster.running("train", 2)
    serve = {seat.pod: seat for seat in cluster.running("serve", 3).values()}["serve-2"]
    cluster.wait(lambda: cluster.budget("train"), "the old operator to lead")
    cluster.wait(lambda: all(map(has_pod_group, cluster.pods("serve"))), "Volcano's controller")

    cluster.finish(train[1].pod)
    cluster.nodes.fault(serve.node, "chip", *serve.chips)
    cluster.running("serve", 3, replacing={0: serve})
    train = cluster.running("train", 2, replacing=train)
    cluster.wait(lambda: cluster.state("train")["records"][0]["running"])
    cluster.nodes.fault(train[1].node, "node")
    cluster.wait(lambda: (cluster.state("train")["incident"] or {}).get("gone"))
    return train


def has_pod_group(pod):
    return "scheduling.k8s.io/group-name" in pod["metadata"].get("annotations", {})


def begin_a_drain(cluster):
    """The job's pod is told to stop, and does not."""
    slow = {"sandbox.npusched.io/terminate-seconds": "never"}
    cluster.job("drained", 1, spec=pool(cluster, "drained", 2), pod_annotations=slow)
    drained = cluster.running("drained")
    cluster.cli("drain", drained[0].node, "--no-wait")
    cluster.wait(lambda: "deletionTimestamp" in cluster.pods("drained")[0]["metadata"])
    return drained


def begin_a_preemption(cluster, proxy, release):
    """The decision is stored, and the operator never gets to store its victim's incident."""
    contested = pool(cluster, "contested", 1)
    cluster.job("low", 1, spec=contested)
    low = cluster.running("low")
    nth = 2 if release == FIRST_RELEASE else 1  # there, the operator stores the decision too
    refusal = proxy.refuse(500, method="POST", path="/npusched/configmaps", nth=nth, times=None)
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    cluster.api.create(priority | {"metadata": {"name": cluster.prefix}})
    cluster.job("urgent", 1, spec=contested | {"priorityClassName": cluster.prefix})
    cluster.wait(lambda: refusal.hits)
    assert cluster.layout("low") == low
    return low
