"""Faults, and jobs coming back from them."""

import json
import time

import pytest

from npu_sandbox.standins.objects import holds

SETTINGS = {
    "graceOverTime": 3,
    "faults": {"notReadySeconds": 2, "heartbeatSeconds": 4},
    "restarts": {
        "blockAfterSeconds": 1,
        "jobAfterSeconds": 2,
        "shrinkAfterSeconds": 1,
        "growAfterSeconds": 1,
        "backOffSeconds": 0,
    },
    "brake": {"minNodes": 4},
    "quarantine": {"seconds": 3},
}
FORCE = {"fault-scheduling": "force"}
GRACE = {"fault-scheduling": "grace"}
STUBBORN = {"sandbox.npusched.io/terminate-seconds": "never"}


@pytest.fixture(autouse=True)
def _short_timers(cluster):
    cluster.configure(SETTINGS)


def reasons(cluster, name, total=1):
    """Wait for that many published restarts, and return the reasons of the latest."""
    cluster.wait(lambda: (cluster.records(name) or {}).get("TotalRescheduleTimes") == total)
    latest = cluster.records(name)["RescheduleRecords"][0]
    return [task["RescheduleReason"] for task in latest["ReasonOfTask"]]


def uids(cluster, name):
    return {pod["metadata"]["uid"] for pod in cluster.pods(name)}


def undisturbed(cluster, name, layout, seconds=1):
    cluster.stays(lambda: cluster.layout(name) == layout, seconds, f"{name} running on")


def agent_file(cluster, job):
    name = f"reset-config-{job}"
    cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
    return lambda: cluster.config_map(cluster.namespace, name, "reset.json") or {}


def test_force_brings_healthy_ranks_back_and_tells_everyone(cluster):
    cluster.add_nodes(4)
    labels = FORCE | {"fault-retry-times": "2"}
    job = cluster.job("train", 3, labels=labels, pod_annotations=STUBBORN)
    before = cluster.running("train", 3)
    cluster.nodes.fault(before[1].node, "chip", 3)
    after = cluster.running("train", 3, replacing=before)

    assert [after[rank].node == before[rank].node for rank in range(3)] == [True, False, True]
    assert reasons(cluster, "train") == ["CardUnhealthy"]
    cluster.wait(lambda: cluster.budget("train") == {"UUID": job["metadata"]["uid"], "Times": 2})
    listed = cluster.wait(lambda: cluster.fault_nodes().get(before[1].node))
    assert listed["UnhealthyNPU"] == ["Ascend910-3"]
    lost = cluster.config_map(cluster.namespace, "fault-config-train", "fault-npus")
    assert lost["FaultRankIds"] == ["11"]
    assert not cluster.get(job)["status"].get("failed")
    assert not cluster.events("train", "GraceExpired")

    cluster.wait(lambda: cluster.events("train", "Recovered"))
    assert cluster.state("train")["hold"] is None
    assert cluster.metric("operator", "npusched_incidents_total", reason="CardUnhealthy")
    assert cluster.metric("operator", "npusched_recovery_seconds_count")
    [summary] = json.loads(
        cluster.cli("history", "train", "-n", cluster.namespace, "-o", "json").stdout
    )
    [incident] = summary["incidents"]
    assert incident["detected"] <= incident["deleted"] <= incident["placed"] <= incident["running"]
    shown = cluster.cli("history").stdout
    assert all(word in shown for word in ("CardUnhealthy", "running again", "Ascend910-3"))


def test_grace_escalates_at_its_deadline(cluster):
    cluster.add_nodes(3)
    cluster.job("train", 2, labels=GRACE, pod_annotations=STUBBORN)
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[0].node, "node")
    cluster.wait(lambda: all("deletionTimestamp" in p["metadata"] for p in cluster.pods("train")))
    cluster.running("train", 2, replacing=before)
    [record] = cluster.state("train")["records"]
    assert 3 <= record["deleted"] - record["detected"] < 6
    assert reasons(cluster, "train") == ["NodeUnhealthy"]
    assert any("heartbeatTimeOut" in event["message"] for event in cluster.events("train", "Evict"))


def test_a_dead_node_with_terminating_pods(cluster):
    [node] = cluster.add_nodes(1)
    names, pods = ("force", "grace", "off"), {}
    for name in names:
        cluster.job(name, 1, chips=2, labels={"fault-scheduling": name})
        cluster.running(name)
        [pods[name]] = cluster.pods(name)
    cluster.nodes.fault(node, "dead")
    for pod in pods.values():
        cluster.delete(pod)
    cluster.api.patch(cluster.path(pods["grace"]) + "/status", {"status": {"phase": "Failed"}})
    cluster.wait(lambda: not cluster.get(pods["force"]))
    assert cluster.get(pods["grace"])
    cluster.wait(lambda: not cluster.get(pods["grace"]))
    assert cluster.get(pods["off"])
    cluster.wait(lambda: cluster.events("grace", "GraceExpired"))


def test_a_broken_chip_restarts_only_the_job_that_asked_for_it(cluster):
    [node] = cluster.add_nodes(1)
    labels = {"hit": FORCE, "beside": FORCE, "off": {}, "typo": {"fault-scheduling": "forse"}}
    for name in labels:
        cluster.job(name, 1, chips=1, labels=labels[name])
    before = {name: cluster.running(name) for name in labels}
    cluster.nodes.fault(node, "chip", *(before[n][0].chips[0] for n in ("hit", "off", "typo")))
    cluster.nodes.fault(node, "chip-network", *before["beside"][0].chips)
    cluster.running("hit", replacing=before.pop("hit"))
    assert {name: cluster.layout(name) for name in before} == before
    assert cluster.state("off") is cluster.state("typo") is None
    assert "forse" in cluster.events("typo", "InvalidLabel")[0]["message"]


def test_a_short_outage_is_tolerated_and_a_long_one_is_not(cluster):
    cluster.add_nodes(3)
    cluster.job("train", 2, labels=GRACE)
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[1].node, "not-ready")
    undisturbed(cluster, "train", before, 0.4)
    cluster.nodes.heal()
    undisturbed(cluster, "train", before, 2)
    cluster.nodes.fault(before[1].node, "dead")
    cluster.running("train", 2, replacing=before)
    assert reasons(cluster, "train") == ["NodeUnhealthy"]
    assert not cluster.events("train", "GraceExpired")


def test_a_lapsed_lease_and_a_deleted_node(cluster):
    cluster.add_nodes(3, lease_seconds=2)
    cluster.job("train", 1, labels=FORCE)
    first = cluster.running("train")
    cluster.nodes.fault(first[0].node, "lease")
    second = cluster.running("train", replacing=first)
    listed = cluster.wait(lambda: cluster.fault_nodes().get(first[0].node))
    assert listed["FaultDeviceList"][0]["fault_code"] == "heartbeatTimeOut"
    cluster.nodes.remove(first[0].node, second[0].node)
    cluster.running("train", replacing=second)
    assert reasons(cluster, "train", 2) == ["NodeUnhealthy"]
    cluster.wait(lambda: not cluster.fault_nodes())


def test_only_a_crash_spends_the_budget_and_a_spent_job_fails(cluster):
    cluster.add_nodes(3)
    job = cluster.job("train", 2, labels=FORCE | {"fault-retry-times": "1"})
    layout = cluster.running("train", 2)

    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    cluster.api.create(priority | {"metadata": {"name": cluster.prefix}})
    cluster.job("urgent", 2, spec={"priorityClassName": cluster.prefix})
    for seat in cluster.running("urgent", 2).values():
        cluster.finish(seat.pod, 0)
    layout = cluster.running("train", 2, replacing=layout)
    cluster.nodes.fault(layout[0].node, "switch")
    layout = cluster.running("train", 2, replacing=layout)
    assert cluster.state("train")["charged"] == 0

    cluster.finish(layout[1].pod)
    cluster.wait(lambda: cluster.budget("train")["Times"] == 0)
    cluster.operator.restart()
    layout = cluster.running("train", 2, replacing=layout)
    cluster.finish(layout[0].pod)
    cluster.wait(lambda: holds(cluster.get(job), "Failed"), "the Job to fail")
    state = cluster.state("train")
    causes = [record["cause"] for record in reversed(state["records"])]
    assert causes == ["Preempted", "NodeUnhealthy", "pod-failed", "pod-failed"]
    assert (state["total"], state["charged"], state["hold"]) == (2, 1, None)
    assert cluster.events("train", "RetriesExhausted")


def test_a_rank_that_has_succeeded_is_left_alone(cluster):
    cluster.add_nodes(3)
    labels = FORCE | {"fault-retry-times": "5"}
    cluster.job("train", 2, labels=labels, job_spec={"backoffLimit": 6})
    before = cluster.running("train", 2)
    cluster.finish(before[1].pod, 0)
    cluster.nodes.fault(before[1].node, "node")
    cluster.stays(lambda: uids(cluster, "train") == {seat.uid for seat in before.values()}, 1)
    assert cluster.state("train") is None
    assert "set it to 10" in cluster.events("train", "BackoffLimitTooLow")[0]["message"]


def test_each_sub_health_strategy(cluster):
    cluster.add_nodes(5)
    names, reset = ("ignore", "graceExit", "forceExit"), agent_file(cluster, "graceexit")
    for name in names:
        labels = GRACE | {"subHealthyStrategy": name}
        cluster.job(name.lower(), 1, labels=labels, pod_annotations=STUBBORN)
    before = {name.lower(): cluster.running(name.lower()) for name in names}
    for layout in before.values():
        cluster.nodes.fault(layout[0].node, "chip-subhealth", 2)

    def grace_of(name):
        old = [pod for pod in cluster.pods(name) if pod["metadata"]["uid"] == before[name][0].uid]
        return old and old[0]["metadata"].get("deletionGracePeriodSeconds")

    assert cluster.wait(lambda: grace_of("forceexit")) == 1
    assert cluster.wait(lambda: grace_of("graceexit")) == SETTINGS["graceOverTime"]
    assert reset()["GracefulExit"] == 1
    cluster.running("forceexit", replacing=before["forceexit"])
    cluster.running("graceexit", replacing=before["graceexit"])
    cluster.wait(lambda: reset()["GracefulExit"] == 0)
    assert reasons(cluster, "graceexit") == ["SubHealthFault"]
    assert cluster.layout("ignore") == before["ignore"]


@pytest.mark.parametrize("label", ["pod-rescheduling", "process-recover-enable"])
def test_one_pod_is_replaced_alone(cluster, label):
    cluster.add_nodes(4)
    reset, announced = agent_file(cluster, "train"), label == "pod-rescheduling"
    job = cluster.job("train", 3, labels=FORCE | {label: "on"})
    before = cluster.running("train", 3)
    cluster.wait(lambda: reset().get("RetryTime") == (0 if announced else None))
    cluster.nodes.fault(before[2].node, "chip", 0)
    after = cluster.running("train", 3, replacing={2: before[2]})
    assert (after[0], after[1]) == (before[0], before[1])
    cluster.wait(lambda: reset().get("RetryTime") == (1 if announced else None))
    assert not cluster.get(job)["status"].get("failed")


def test_a_pod_with_no_place_in_its_super_pod_falls_back_to_its_block(cluster):
    # The Job controller may take a second to replace the block's other pod.
    cluster.configure(SETTINGS | {"restarts": SETTINGS["restarts"] | {"jobAfterSeconds": 12}})
    cluster.add_nodes(6, "a3", super_pod_size=2)
    labels = FORCE | {"pod-rescheduling": "on"}
    cluster.job("train", 4, 16, labels, {"sp-block": "32"})
    before = cluster.running("train", 4)
    cluster.nodes.fault(before[3].node, "chip", 0)
    after = cluster.running("train", 4, replacing={rank: before[rank] for rank in (2, 3)})
    assert (after[0], after[1], after[2].block) == (before[0], before[1], before[2].block)
    assert [record["scope"] for record in cluster.state("train")["records"]] == ["block"]


def test_an_elastic_job_comes_back_smaller_and_grows_again(cluster):
    cluster.add_nodes(3)
    labels = FORCE | {"elastic-scheduling": "on", "minReplicas": "2"}
    job = cluster.job("train", 3, labels=labels)
    before = cluster.running("train", 3)
    cluster.nodes.fault(before[0].node, "node")
    smaller = cluster.running("train", 2, replacing=before)
    assert (list(smaller), cluster.get(job)["spec"]["completions"]) == ([0, 1], 2)
    assert reasons(cluster, "train") == ["NodeUnhealthy"]
    cluster.nodes.heal()
    cluster.running("train", 3, replacing=smaller)
    assert [record["cause"] for record in cluster.state("train")["records"]] == [
        "Grown",
        "NodeUnhealthy",
    ]


def test_independent_replicas_restart_alone(cluster):
    cluster.add_nodes(3)
    cluster.deployment("serve", 2, labels=FORCE)
    hit, spared = cluster.running("serve", 2).values()
    cluster.nodes.fault(hit.node, "chip", 0)
    assert spared in cluster.running("serve", 2, replacing={0: hit}).values()


def test_a_queued_job_is_restarted_without_suspending_it(cluster):
    cluster.add_nodes(3)
    job = cluster.job("train", 2, labels=FORCE | {"kueue.x-k8s.io/queue-name": "team"})
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[0].node, "chip", 0)
    cluster.running("train", 2, replacing=before, timeout=9)
    assert cluster.get(job)["metadata"]["generation"] == 1


def test_bare_pods_are_deleted_and_their_fault_stays_on_record(cluster):
    cluster.add_nodes(2)
    cluster.gang("bare", 2, labels=FORCE)
    cluster.nodes.fault(cluster.running("bare", 2)[1].node, "chip", 0)
    cluster.wait(lambda: not cluster.pods("bare"))
    [event] = cluster.wait(lambda: cluster.events("bare", "Rescheduling"))
    assert "Nothing re-creates" in event["message"]
    cluster.wait(lambda: not cluster.state("bare")["hold"])
    assert reasons(cluster, "bare") == ["CardUnhealthy"]


def test_a_flapping_chip_cools_down_before_it_is_used(cluster):
    [node] = cluster.add_nodes(1)
    for _ in range(3):
        cluster.nodes.fault(node, "chip", 5)
        cluster.wait(cluster.fault_nodes)
        healed = time.monotonic()
        cluster.nodes.heal()
        cluster.wait(lambda: not cluster.fault_nodes())
    cluster.job("train", 1)
    cluster.running("train")
    assert time.monotonic() - healed >= 3


def test_a_mass_failure_pauses_restarts_until_it_passes(cluster):
    nodes = cluster.add_nodes(6)
    cluster.job("train", 1, labels=FORCE)
    before = cluster.running("train")
    others = [node for node in nodes if node != before[0].node][:3]
    for node in (*others, before[0].node):
        cluster.nodes.fault(node, "node")
    cluster.wait(lambda: cluster.events("train", "RestartPaused"))
    assert cluster.layout("train") == before
    cluster.nodes.heal(others[0])
    cluster.running("train", replacing=before)
