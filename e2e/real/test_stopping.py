"""A container that ignores SIGTERM has ended before its chips go to anyone.

The checker finds any overlap. The jobs' grace period outlasts the tests' patience, so a job that
is back in time was not left to use it up.
"""

import pytest

from e2e.real import steps

SETTINGS = {"graceOverTime": 3}
LONG_GRACE = {"terminationGracePeriodSeconds": 60}
PATIENCE = 40


def submit(cluster, kind, labels):
    options = {"labels": labels, "spec": LONG_GRACE, "container": steps.STUBBORN}
    if kind == "Job":
        cluster.job("train", 2, 8, **options)
    elif kind == "bare":
        cluster.gang("train", 2, 8, **options)
    else:
        options["annotations"] = {"npusched.io/gang-size": "2"}  # else each replica restarts alone
        cluster.deployment("train", 2, 8, kind=kind, pod_labels=labels, **options)


@pytest.mark.parametrize("mode", ["force", "grace"])
@pytest.mark.parametrize("kind", ["Job", "Deployment", "StatefulSet", "bare"])
def test_a_job_that_loses_a_chip_is_back_without_sharing_any(cluster, kind, mode):
    labels = steps.FORCE | {"fault-scheduling": mode}
    submit(cluster, kind, labels)
    before = cluster.running("train", 2)
    broken, sound = (seat.node for seat in before.values())
    cluster.nodes.fault(broken, "chip", 3)
    if kind == "bare":  # the test is their controller
        cluster.wait(lambda: not cluster.pods(), "the old pods to go", PATIENCE)
        submit(cluster, kind, labels)
    after = cluster.running("train", 2, replacing=before, timeout=PATIENCE)
    steps.wait_until_ended(cluster, before, PATIENCE)
    nodes = {seat.node for seat in after.values()}
    assert broken not in nodes and sound in nodes, "no chip changed hands"
    steps.assert_exact_chips(cluster)


@pytest.mark.parametrize("terminating", [False, True], ids=["running", "terminating"])
def test_chips_of_a_pod_that_another_deletes_by_force_wait_for_its_container(cluster, terminating):
    spec = steps.on(cluster.names[0], terminationGracePeriodSeconds=15)
    old = cluster.pod("old", 8, spec=spec, container=steps.STUBBORN)
    before = cluster.running("old")
    cluster.pod("new", 8, spec=spec)
    cluster.wait(lambda: cluster.refusals("new"), "the new pod to wait")
    if terminating:
        cluster.delete(old)
        cluster.wait(lambda: cluster.events("old", "Killing"), "the kubelet to begin stopping it")
    cluster.delete(old, force=True)
    assert cluster.running("new")[0].chips == before[0].chips
    steps.wait_until_ended(cluster, before)
