"""What real kubelets and Huawei's device plugin do to jobs. `real/` repeats it on real nodes."""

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


def test_chips_stay_taken_after_a_forced_deletion_even_through_a_restart(cluster):
    cluster.add_nodes(1)
    old = cluster.pod("old", 8, annotations=STUBBORN, spec={"terminationGracePeriodSeconds": 8})
    cluster.running("old")
    cluster.delete(old)
    cluster.delete(old, force=True)
    assert list(cluster.wait(lambda: cluster.config_map(*LINGERING))["pods"]) == [
        old["metadata"]["uid"]
    ]
    cluster.extender.restart()
    cluster.pod("new", 8)
    cluster.running("new")
    cluster.wait(lambda: not cluster.config_map(*LINGERING), "the stored entry to go")


def test_a_pod_waits_its_turn_behind_one_that_was_deleted_before_its_admission(cluster):
    cluster.add_nodes(1)
    first = cluster.pod("first", 2, annotations={"sandbox.npusched.io/admit-seconds": "1"})
    cluster.wait(lambda: cluster.bound("first"))
    cluster.delete(first)
    cluster.pod("second", 2, annotations={"sandbox.npusched.io/admit-seconds": "1"})
    cluster.running("second")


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
