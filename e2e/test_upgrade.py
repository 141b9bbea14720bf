"""An upgrade from the first release, run from its own commit, in the middle of incidents."""

import subprocess
import sys
from pathlib import Path

import pytest

from e2e import lease_relay
from e2e.harness.proxy import Proxy
from npu_sandbox import product
from npu_sandbox.product import Setup

RELEASE = "965afd3"
PACKAGES = ("core", "cluster", "extender", "operator", "cli", "sandbox")
NAMES = ("npu-scheduler", "volcano")
RECOVERS = {"fault-scheduling": "force", "fault-retry-times": "3"}


@pytest.fixture
def old_release(tmp_path):
    """The command that runs it."""
    command = ["git", "-C", Path(__file__).parents[1], "archive", RELEASE, *PACKAGES]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    path = ":".join(str(tmp_path / package) for package in PACKAGES)
    return "env", f"PYTHONPATH={path}", sys.executable, "-m", "npu_cli"


def test_no_budget_hold_or_history_is_lost(bare_cluster, old_release, monkeypatch):
    cluster = bare_cluster
    cluster.waived.add(3)  # the service's incident moves from its state to one replica's
    cluster.standins()
    proxy = cluster.proxies["old operator"] = Proxy(cluster.plane, cluster.sandbox.api)
    old = cluster.sandbox.replica("-old")
    with monkeypatch.context() as patch:
        patch.setattr(product, "NPUSCHED", old_release)
        following, through = lease_relay.following("first"), {"operator": proxy.kubeconfig}
        old.run(
            Setup(
                scheduler_names=NAMES, leader_elect=True, arguments=following, kubeconfigs=through
            )
        )
    with lease_relay.relayed(cluster.sandbox.api):
        cluster.configure(
            scheduler_names=NAMES, leader_elect=True, arguments=lease_relay.following("second")
        )
        train, low = disturb(cluster, proxy)
        stored = cluster.state("train")
        assert "workload" not in stored, "the old release should have written this"

        cluster.start()
        old.daemons["operator"].stop()
        # The new operator finishes the old one's preemption, and the old extender binds.
        assert cluster.running("urgent")[0].node == low[0].node
        taken_over = cluster.wait(lambda: "workload" in (state := cluster.state("train")) and state)
        for key in ("budget", "charged", "total", "hold"):
            assert taken_over[key] == stored[key]
        cluster.wait(lambda: (cluster.state("serve") or {}).get("workload"), "the service's state")

        old.daemons["kube-scheduler"].stop()
        old.daemons["extender"].stop()
        cluster.nodes.heal(train[1].node)
        after = cluster.running("train", 2, replacing=train)
        assert [after[rank].node for rank in (0, 1)] == [train[rank].node for rank in (0, 1)]
        cluster.wait(lambda: cluster.state("train")["records"][0]["running"])
    records = cluster.state("train")["records"]
    assert [(r["cause"], r["detected"]) for r in records] == [
        (r["cause"], r["detected"]) for r in stored["records"]
    ]
    assert cluster.budget("train")["Times"] == 2
    assert [cluster.records(name)["TotalRescheduleTimes"] for name in ("train", "serve")] == [2, 1]
    assert cluster.state("podgroup") is cluster.records("podgroup") is None
    assert "serve-2" in cluster.cli("history", "serve", "-n", cluster.namespace).stdout
    assert "cannot read" not in cluster.log("extender-old")


def disturb(cluster, proxy):
    """Leave a spent retry, a service's history, an open incident and a stored preemption."""

    def pool(name, count):
        cluster.add_nodes(count, labels={"pool": name})
        return {"nodeSelector": {"pool": name}}

    # Under Kueue's label a Job's pods are deleted, which spares the controller's back-off.
    labels = RECOVERS | {"kueue.x-k8s.io/queue-name": "team"}
    cluster.job("train", 2, labels=labels, spec=pool("train", 2))
    # The old release knows this one by the PodGroup that Volcano's controller makes for it.
    serving = {"kind": "StatefulSet", "scheduler": "volcano", "spec": pool("serve", 1)}
    cluster.deployment("serve", 3, 1, RECOVERS, **serving)
    contested = pool("contested", 1)
    cluster.job("low", 1, spec=contested)
    train, low = cluster.running("train", 2), cluster.running("low")
    serve = {seat.pod: seat for seat in cluster.running("serve", 3).values()}["serve-2"]
    cluster.wait(lambda: cluster.budget("train"), "the old operator to lead")

    cluster.finish(train[1].pod)
    cluster.nodes.fault(serve.node, "chip", *serve.chips)
    cluster.running("serve", 3, replacing={0: serve})
    train = cluster.running("train", 2, replacing=train)
    cluster.wait(lambda: cluster.state("train")["records"][0]["running"])
    cluster.nodes.fault(train[1].node, "node")
    cluster.wait(lambda: (cluster.state("train")["incident"] or {}).get("gone"))

    # It stores the urgent job's hold, and then never gets to store its victim's incident.
    refusal = proxy.refuse(500, method="POST", path="/npusched/configmaps", nth=2, times=None)
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    cluster.api.create(priority | {"metadata": {"name": cluster.prefix}})
    cluster.job("urgent", 1, spec=contested | {"priorityClassName": cluster.prefix})
    cluster.wait(lambda: refusal.hits and cluster.state("urgent")["hold"]["victims"])
    assert cluster.layout("low") == low
    return train, low
