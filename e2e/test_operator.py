"""The operator through crashes, blindness and what others leave behind."""

import itertools
import json
import re

import pytest

from npu_sandbox.client import Client, path_of
from npu_sandbox.errors import ApiError

FORCE = {"fault-scheduling": "force"}
# Each new leader claims the ledger, whatever else it has to do.
OF_RECOVERY = r"^(?!.*/(events|leases|npusched-ledger|npusched-status|e2e-[^/]*/configmaps$))"
FAULTS = path_of("v1", "ConfigMap", "volcano-system", "vcjob-fault-npu-cm")
RECORDS = path_of("v1", "ConfigMap", "mindx-dl", "job-reschedule-reason")


def ready(cluster):
    try:
        return bool(Client(cluster.url("operator"), timeout=2).get("/readyz"))
    except (ApiError, OSError):
        return False


def state_path(cluster, name):
    folder, job_id = path_of("v1", "ConfigMap", "npusched"), cluster.state(name)["job_id"]
    [found] = [each for each in cluster.api.items(folder) if job_id in str(each.get("data"))]
    return f"{folder}/{found['metadata']['name']}"


@pytest.mark.long
def test_killed_before_and_after_each_write_of_an_incident(cluster):
    cluster.configure({"graceOverTime": 2})
    proxy = cluster.proxy("operator")
    cluster.add_nodes(2)
    job = cluster.job(
        "train",
        2,
        labels={"fault-scheduling": "grace", "fault-retry-times": "3"},
        pod_annotations={"sandbox.npusched.io/terminate-seconds": "never"},
        spec={"terminationGracePeriodSeconds": 2},
    )
    before = cluster.running("train", 2)
    cluster.wait(lambda: cluster.budget("train"))
    deadlines = set()

    def settled():
        state = cluster.state("train") or {"incident": None, "records": []}
        if state["incident"]:
            deadlines.add(state["incident"]["deadline"])
        done = any(record["running"] for record in state["records"])
        published = cluster.config_map("volcano-system", "vcjob-fault-npu-cm", "fault-job")
        charged = (cluster.budget("train") or {}).get("Times") == 2
        return done and charged and not published and cluster.records("train")

    # Each life ends at its first write, which is lost the first time and stored the second.
    for kills, kill in enumerate(itertools.cycle((proxy.kill_before, proxy.kill_after))):
        proxy.restore()
        # Dropping a pod's finalizer is repeated until the deletion after it succeeds.
        if sum(method == "PATCH" and "/pods/" in path for method, path in proxy.writes) < 2:
            kill(cluster.operator, path=OF_RECOVERY)
        else:
            kill(cluster.operator, method="POST|PUT|DELETE", path=OF_RECOVERY)
            kill(cluster.operator, method="PATCH", path="/jobs/")
        if kills:
            cluster.operator.start(wait=False)
        else:
            cluster.finish(before[1].pod)
        cluster.wait(lambda: settled() or not cluster.operator.running)
        if settled():
            break
        assert kills < 44, f"it keeps writing: {proxy.writes[-12:]}"
    proxy.restore()

    assert kills >= 10
    cluster.running("train", 2, replacing=before)
    state = cluster.state("train")
    assert (state["total"], state["charged"], len(state["records"])) == (1, 1, 1)
    assert deadlines == {state["records"][0]["detected"] + 2}
    assert cluster.wait(lambda: cluster.records("train"))["TotalRescheduleTimes"] == 1
    assert not cluster.get(job)["spec"]["suspend"]


def test_it_catches_up_with_what_happened_while_it_was_down(cluster):
    nodes = cluster.add_nodes(4)
    labels = FORCE | {"fault-retry-times": "3"}
    cluster.nodes.fault(nodes[0], "chip", 1)
    uid = cluster.job("old", 1, labels=labels)["metadata"]["uid"]
    pod = cluster.pod("bare", 8, labels=FORCE)
    before = cluster.running("old")
    cluster.running("bare")
    cluster.wait(lambda: cluster.fault_nodes() and cluster.budget("bare"))
    job_id = f"{cluster.namespace}/old-{uid}"

    cluster.operator.stop()
    cluster.nodes.heal()
    cluster.delete(pod)
    cluster.wait(lambda: not cluster.get(pod), "a pod to go without the operator")
    budgets = {job_id: {"UUID": uid, "Times": 1}}
    record = {
        "RescheduleTimeStamp": 1735000000,
        "ReasonOfTask": [{"RescheduleReason": "pod-failed"}],
    }
    records = {job_id: {"JobID": job_id, "TotalRescheduleTimes": 1, "RescheduleRecords": [record]}}
    cluster.api.patch(FAULTS, {"data": {"remain-retry-times": json.dumps(budgets), "theirs": "x"}})
    cluster.api.patch(RECORDS, {"data": {"recent-reschedule-records": json.dumps(records)}})
    cluster.waived.add(3)  # Volcano's charges arrive all at once
    cluster.operator.start()

    cluster.wait(lambda: not cluster.fault_nodes() and cluster.state("old"))
    assert cluster.api.get(FAULTS)["data"]["theirs"] == "x"
    cluster.nodes.fault(before[0].node, "node")
    cluster.wait(lambda: cluster.records("old")["TotalRescheduleTimes"] == 2)
    cluster.api.delete(FAULTS)
    assert cluster.wait(lambda: cluster.budget("old"), "the ConfigMap's return")["Times"] == 1


def test_unreadable_state_is_never_overwritten(cluster):
    cluster.add_nodes(3)
    cluster.job("train", 1, labels=FORCE)
    first = cluster.running("train")
    cluster.nodes.fault(first[0].node, "node")
    second = cluster.running("train", replacing=first)
    cluster.wait(lambda: cluster.state("train")["records"][0]["running"])
    path, newer = state_path(cluster, "train"), cluster.state("train") | {"version": 2}
    cluster.api.patch(path, {"data": {"state.json": json.dumps(newer)}})
    cluster.nodes.fault(second[0].node, "node")
    [event] = cluster.wait(lambda: cluster.events("train", "StateUnreadable"))
    assert "version 2" in event["message"]
    assert (cluster.state("train"), cluster.layout("train")) == (newer, second)
    cluster.api.delete(path)
    cluster.running("train", replacing=second)


def test_silence_refusals_and_stalls(cluster):
    cluster.configure({"watchTimeoutSeconds": 1})
    proxy = cluster.proxy("operator")
    cluster.add_nodes(5)
    for name in ("slow", "quick"):
        cluster.job(name, 1, labels=FORCE)
    slow, quick = cluster.running("slow"), cluster.running("quick")

    stall = proxy.stall(path="/pods/slow")
    cluster.nodes.fault(slow[0].node, "node")
    cluster.wait(lambda: stall.hits)
    cluster.nodes.fault(quick[0].node, "node")
    quick = cluster.running("quick", replacing=quick, timeout=8)
    stall.release()
    cluster.running("slow", replacing=slow)

    proxy.abandon_watches()
    cluster.nodes.fault(quick[0].node, "node")

    def is_deaf():
        if cluster.metric("operator", "npusched_data_age_seconds", source="pods") > 2:
            return True
        proxy.abandon_watches()  # again, since the pods' watch may have been between two requests
        return False

    cluster.wait(is_deaf)
    cluster.running("quick", replacing=quick)
    cluster.wait(lambda: cluster.state("quick")["records"][0]["running"])
    cluster.wait(
        lambda: not cluster.config_map("volcano-system", "vcjob-fault-npu-cm", "fault-job")
    )

    cluster.operator.kill()

    def writes():
        return [path for _, path in proxy.writes if re.search(OF_RECOVERY, path)]

    before, refusal = writes(), proxy.refuse(403, method="GET", path="/pods", times=None)
    cluster.operator.start(wait=False)
    cluster.wait(lambda: refusal.hits > 2)
    assert not ready(cluster)
    refusal.release()
    cluster.wait(lambda: ready(cluster))
    cluster.stays(lambda: writes() == before, 1.5, "a quiet cluster costing no write")


def test_a_dry_run_reports_and_writes_nothing(cluster):
    cluster.configure(arguments={"operator": ["--dry-run"]})
    proxy = cluster.proxy("operator")
    cluster.add_nodes(2)
    cluster.job("train", 1, labels=FORCE)
    before = cluster.running("train")
    cluster.nodes.fault(before[0].node, "chip", 3)
    cluster.wait(lambda: "CardUnhealthy" in cluster.log("operator"))
    cluster.stays(lambda: cluster.layout("train") == before, 0.5)
    assert {method for method, _ in proxy.requests} == {"GET"}


def test_unrelated_pods_start_while_everything_is_down(bare_cluster):
    [node] = bare_cluster.add_nodes(1, "cpu")
    bare_cluster.pod("web", chips=0, spec={"nodeName": node})
    bare_cluster.running("web")


def test_refused_writes_show_in_readiness_a_metric_and_an_event(cluster):
    proxy = cluster.proxy("operator")
    cluster.add_nodes(2)
    cluster.job("train", 1, labels=FORCE)
    before = cluster.running("train")
    refusal = proxy.refuse(403, path="/pods/train", times=None)
    cluster.nodes.fault(before[0].node, "node")
    [event] = cluster.wait(lambda: cluster.events("train", "WriteRefused"))
    assert "403" in event["message"]
    assert (ready(cluster), cluster.metric("operator", "npusched_failing_writes")) == (False, 1)
    refusal.release()
    cluster.running("train", replacing=before)
    cluster.wait(lambda: ready(cluster))
