"""What real kubelets and Huawei's device plugin do to jobs. `real/` repeats it on real nodes."""

import json

import pytest

FORCE = {"fault-scheduling": "force", "fault-retry-times": "2"}
STUBBORN = {"sandbox.npusched.io/terminate-seconds": "never"}
LINGERING = ("npusched", "npusched-lingering", "lingering.json")


@pytest.mark.parametrize("kind", ["Job", "Deployment", "StatefulSet"])
def test_a_forced_restart_waits_for_containers_that_ignore_sigterm(cluster, kind):
    """The checker fails the test if a new container starts on a chip of an old one."""
    cluster.add_nodes(3, free_list=False)
    notes = {"npusched.io/gang-size": "2"}
    create = cluster.job if kind == "Job" else cluster.deployment
    options = {} if kind == "Job" else {"kind": kind}
    create("train", 2, 8, FORCE, notes, pod_annotations=STUBBORN, **options)
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[1].node, "chip", 3)
    after = cluster.running("train", 2, replacing=before, timeout=20)  # their grace period is 30 s
    assert after[0].node == before[0].node


def test_a_forced_restart_that_suspends_a_job_spends_none_of_its_back_off_limit(cluster):
    """A grace period this short needs no hurrying, so the Job is suspended and its pods deleted."""
    cluster.add_nodes(3)
    spec = {"terminationGracePeriodSeconds": 1}
    job = cluster.job("train", 2, labels=FORCE, job_spec={"backoffLimit": 0}, spec=spec)
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[1].node, "chip", 3)
    cluster.running("train", 2, replacing=before, timeout=15)
    assert not cluster.get(job)["status"].get("failed")


def test_chips_stay_taken_after_a_forced_deletion_even_through_a_restart(cluster):
    cluster.add_nodes(1)
    old = cluster.pod("old", 8, annotations=STUBBORN, spec={"terminationGracePeriodSeconds": 8})
    cluster.running("old")
    cluster.delete(old)
    cluster.delete(old, force=True)

    def stored():  # earlier tests may have left entries too
        return old["metadata"]["uid"] in (cluster.config_map(*LINGERING) or {}).get("pods", ())

    cluster.wait(stored, "the old pod to be stored")
    cluster.extender.restart()
    cluster.pod("new", 8)
    cluster.running("new")
    cluster.wait(lambda: not stored(), "the stored entry to go")


def test_a_pod_waits_its_turn_behind_one_that_was_deleted_before_its_admission(cluster):
    cluster.add_nodes(1)
    first = cluster.pod("first", 2, annotations={"sandbox.npusched.io/admit-seconds": "1"})
    cluster.wait(lambda: cluster.bound("first"))
    cluster.delete(first)
    cluster.pod("second", 2, annotations={"sandbox.npusched.io/admit-seconds": "1"})
    cluster.running("second")


def test_a_node_with_only_the_plugins_labels_is_recognised(cluster):
    [known] = cluster.add_nodes(1, "910b-unlabelled")
    cluster.pod("three", 3)  # a first-generation 910 refuses this size
    assert cluster.running("three")[0].node == known
    no_labels = dict.fromkeys(("servertype", "node.kubernetes.io/npu.chip.name"))
    [guessed] = cluster.add_nodes(1, "910b-unlabelled", labels=no_labels)
    report = json.loads(cluster.cli("doctor", "-o", "json", check=False).stdout)
    [finding] = (each for each in report["checks"] if each["check"] == "hardware")
    assert guessed in finding["message"] and known not in finding["message"]


def test_a_job_outlives_a_plugin_that_stays_away(cluster):
    cluster.configure({"faults": {"notReadySeconds": 1}})
    cluster.add_nodes(3)
    cluster.job("train", 2, labels=FORCE)
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[0].node, "plugin")
    status = cluster.api.get(f"/api/v1/nodes/{before[0].node}")["status"]
    assert status["capacity"].get("huawei.com/Ascend910", "0") == "0"
    cluster.stays(lambda: cluster.layout("train") == before, 5, "the job's layout")


def test_a_pod_that_meets_a_restarting_plugin_costs_its_job_nothing(cluster):
    nodes = cluster.add_nodes(3)
    cluster.nodes.fault(nodes[0], "plugin-restart")
    job = cluster.job("train", 2, labels=FORCE)
    seats = cluster.running("train", 2, timeout=9)  # the Job's own back-off would take 10 s
    assert nodes[0] not in {seat.node for seat in seats.values()}
    assert cluster.events("train", "PodRejected")
    assert not cluster.get(job)["status"].get("failed")
    assert not (cluster.state("train") or {}).get("records")


def test_a_pod_that_names_its_node_is_reported(cluster):
    [node] = cluster.add_nodes(1)
    cluster.pod("placed", 2)
    cluster.running("placed")
    cluster.pod("pinned", 1, spec={"nodeName": node})
    [event] = cluster.wait(lambda: cluster.events("", "BypassedScheduler"))
    assert event["involvedObject"]["name"] == "pinned"
    on_node = f"involvedObject.name={node},reason=BypassedScheduler"
    [event] = cluster.wait(lambda: cluster.api.items("/api/v1/events", fieldSelector=on_node))
    assert f"{cluster.namespace}/pinned" in event["message"]
