"""The ledger, through `report` and `history`, on a real control plane."""

import csv
import json
import time

from npu_sandbox.client import path_of

HEAD = path_of("v1", "ConfigMap", "npusched", "npusched-ledger")
FORCE = {"fault-scheduling": "force"}


def report(cluster, *arguments):
    return json.loads(cluster.cli("report", "-o", "json", *arguments).stdout)


def jobs(cluster):
    rows = report(cluster, "--by", "job")["rows"]
    return {r["name"].partition("/")[2]: r for r in rows if r["namespace"] == cluster.namespace}


def counted(cluster, name, **labels):
    return cluster.metric("operator", name, namespace=cluster.namespace, **labels)


def saved(cluster):
    """Wait for a batch that was made after now."""
    cluster.start()
    now = time.time()
    cluster.add_nodes(1)

    def written():
        head = cluster.config_map("npusched", "npusched-ledger", "head.json")
        return head and head["at"] > now

    cluster.wait(written, "the ledger to be written")


def test_a_deleted_job_keeps_its_hours_and_its_incidents(cluster, tmp_path):
    cluster.configure({"queues": {"team": {"deserved": 4, "namespaces": [cluster.namespace]}}})
    nodes = cluster.add_nodes(3)
    job = cluster.job("train", 2, labels=FORCE, annotations={"npusched.io/time-limit": "2h"})
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[0].node, "chip", 3)
    cluster.running("train", 2, replacing=before)
    cluster.wait(lambda: counted(cluster, "npusched_borrowed_chip_seconds_total"), "a count")
    cluster.wait(lambda: cluster.state("train")["records"][0]["running"], "the record")
    cluster.delete(job)
    cluster.wait(lambda: not cluster.pods() and not cluster.state("train"), "the job to go")
    saved(cluster)

    row = jobs(cluster)["train"]
    assert (row["queue"], row["starts"], row["interruptions"]) == ("team", 1, 1)
    assert row["chipHours"] >= row["borrowedChipHours"] > 0 and row["lostChipHours"] > 0
    assert counted(cluster, "npusched_interruptions_total", cause="CardUnhealthy") == 1
    assert counted(cluster, "npusched_starts_total") == 1
    by_node = {r["node"]: r for r in report(cluster, "--by", "node")["rows"]}
    assert by_node[before[0].node]["interruptions"] == 1

    shown = cluster.cli("history", "--since", "1h", "--node", before[0].node).stdout
    assert shown.startswith(f"{cluster.namespace}/train (deleted; fault restarts: 1,")
    assert (
        "no incident"
        in cluster.cli("history", f"{cluster.namespace}/train", "--node", nodes[2]).stdout
    )

    cluster.cli("report", "--trace", trace := tmp_path / "trace.csv")
    rows = {row["job_id"]: row for row in csv.DictReader(trace.read_text().splitlines())}
    row = rows[f"{cluster.namespace}/train"]
    assert (row["num_npu"], row["time_limit"]) == ("16", "7200")


def test_runs_are_counted_once_whatever_happens_while_no_operator_runs(cluster):
    cluster.add_nodes(4)
    made = {name: cluster.job(name) for name in ("stays", "ends", "deleted")}
    for name in made:
        cluster.running(name)
    saved(cluster)
    cluster.operator.kill()
    cluster.job("unseen")
    for name in ("unseen", "ends"):
        cluster.finish(cluster.running(name)[0].pod, exit_code=0)
    cluster.delete(made["deleted"])
    cluster.wait(lambda: not cluster.pods("deleted"), "the pod to go")
    cluster.operator.start()
    saved(cluster)
    assert report(cluster, "--since", "1m")["gaps"]
    first = jobs(cluster)
    assert {name: row["starts"] for name, row in first.items()} == dict.fromkeys(
        [*made, "unseen"], 1
    )

    cluster.operator.kill()
    cluster.operator.start()
    saved(cluster)
    second = jobs(cluster)
    assert second.pop("stays")["chipHours"] > first.pop("stays")["chipHours"]
    assert second == first


def test_a_ledger_from_a_newer_release_is_left_alone_and_a_deleted_one_begins_again(cluster):
    cluster.add_nodes(1)
    cluster.job("stays")
    cluster.running("stays")
    saved(cluster)
    cluster.api.patch(HEAD, {"data": {"head.json": '{"version": 2}'}})
    cluster.add_nodes(1)
    cluster.wait(lambda: cluster.metric("operator", "npusched_ledger_failing"), "the gauge")
    refused = cluster.cli("report", check=False)
    assert refused.returncode == 1 and "newer release" in refused.stderr
    assert cluster.api.find(HEAD)["data"]["head.json"] == '{"version": 2}'
    stray = {"name": "npusched-ledger-stray", "labels": {"npusched.io/ledger": "stray"}}
    cluster.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": stray}, "npusched")
    cluster.api.delete(HEAD)
    cluster.wait(lambda: not cluster.api.find(f"{HEAD}-stray"), "the stray page to be swept")
    assert jobs(cluster)["stays"]["chipHours"] > 0
