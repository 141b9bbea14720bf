"""From each fault and label to the recorded reason, the method and the pods that go."""

from dataclasses import replace

import pytest

from npu_core.health import Devices, Health
from npu_core.recovery.policy import RecoveryPolicy
from tests.recovery.world import (
    HEALTHY,
    NPU,
    POD_ONLY,
    START,
    World,
    broken,
    not_ready,
    sub_healthy,
)

FAILED = {"phase": "Failed"}
SEPARATE = {"labels": {"fault-type": "Separate"}}
SUB_HEALTH = {"labels": {"fault-type": "SubHealth"}}

# Name: the health of rank 1's node, changes to that pod, the job's labels, the reason.
REASONS = {
    "NodeD": (replace(HEALTHY, noded="UnHealthy"), {}, {}, "NodeUnhealthy"),
    "switch": (replace(HEALTHY, switch="UnHealthy"), {}, {}, "NodeUnhealthy"),
    "NodeD outranks a chip": (replace(broken(), noded="UnHealthy"), {}, {}, "NodeUnhealthy"),
    "its own chip": (broken(), {}, {}, "CardUnhealthy"),
    "another job's chip": (broken(), {"chips": 0b11}, {}, None),
    "stale report": (replace(broken(), problem="old"), {}, {}, None),
    "no report": (Health(problem="absent"), {}, {}, None),
    "briefly NotReady": (not_ready(40), {}, {}, None),
    "NotReady for long": (not_ready(60), {}, {}, "NodeUnhealthy"),
    "deleted node": (Health(exists=False, ready=False), {}, {}, "NodeUnhealthy"),
    "the device plugin is away": (replace(HEALTHY, has_capacity=False), {}, {}, None),
    "link down": (Health(devices=Devices(NPU, network_unhealthy=8)), {}, {}, None),
    "PreSeparate": (replace(HEALTHY, noded="PreSeparate"), {}, {}, None),
    "sub-healthy chip": (sub_healthy(), {}, {}, "SubHealthFault"),
    "sub-healthy switch": (replace(HEALTHY, switch="SubHealthy"), {}, {}, "SubHealthFault"),
    "sub-health ignored": (sub_healthy(), {}, {"subHealthyStrategy": "ignore"}, None),
    "crash": (HEALTHY, FAILED, {}, "pod-failed"),
    "crash without a budget": (HEALTHY, FAILED, {"fault_retry_times": 0}, None),
    "crash on a broken chip": (broken(), FAILED, {"fault_retry_times": 0}, "CardUnhealthy"),
    "disrupted": (HEALTHY, FAILED | {"disrupted": True}, {}, None),
    "deleted by its user": (HEALTHY, FAILED | {"terminating": True}, {}, None),
    "stuck on a dead node": (not_ready(60), FAILED | {"terminating": True}, {}, "NodeUnhealthy"),
    "succeeded on a bad node": (broken(), {"phase": "Succeeded"}, {}, None),
    "software label alone": (HEALTHY, {"labels": {"fault-type": "software"}}, {}, None),
    "isolated by ClusterD": (HEALTHY, SEPARATE, {}, "RelationFaultSeparate"),
    "isolated, and so crashed": (HEALTHY, SEPARATE | FAILED, {}, "RelationFaultSeparate"),
    "sub-healthy to ClusterD": (HEALTHY, SUB_HEALTH, {}, "SubHealthFault"),
    "the same, ignored": (HEALTHY, SUB_HEALTH, {"subHealthyStrategy": "ignore"}, None),
    "failed stress test": (replace(HEALTHY, condemned=True), {}, {}, "NodeUnhealthy"),
    "container restarted": (HEALTHY, {"crashed": START - 1}, {}, "pod-failed"),
    "and its group is going": (HEALTHY, {"crashed": START, "terminating": True}, {}, "pod-failed"),
    "the same without a budget": (HEALTHY, {"crashed": START}, {"fault_retry_times": 0}, None),
    "hot switch under way": (sub_healthy(), SUB_HEALTH, {"subHealthyStrategy": "hotSwitch"}, None),
    "off": (broken(), FAILED, {"fault_scheduling": "off"}, None),
    "invalid label": (broken(), {}, {"fault_scheduling": "grace|force"}, None),
}


@pytest.mark.parametrize(("health", "pod", "labels", "want"), REASONS.values(), ids=list(REASONS))
def test_reason(health, pod, labels, want):
    world = World(**labels)
    world.health["n1"] = health
    world.change(1, **pod)
    state = world.decide().state
    assert (state.incident and state.incident.cause) == want
    assert (state.total, state.charged) == (bool(want), want == "pod-failed")


def everyone(force):
    return dict.fromkeys(range(4), force)


GRACE = {"fault_scheduling": "grace"}
PODS = {"pod_rescheduling": "on"}

# Name: the faulty rank, its node's health, the job's labels, rank -> deleted by force.
DELETIONS = {
    "force": (1, broken(), {}, everyone(True)),
    "grace": (1, broken(), GRACE, everyone(False)),
    "grace on a dead node": (1, not_ready(60), GRACE, everyone(False) | {1: True}),
    "patient with a dead node": (
        1,
        not_ready(60),
        GRACE | {"rules": RecoveryPolicy(force_on_dead_nodes=False)},
        everyone(False),
    ),
    "graceExit overrides force": (1, sub_healthy(), {}, everyone(False)),
    "forceExit overrides grace": (
        1,
        sub_healthy(),
        GRACE | {"subHealthyStrategy": "forceExit"},
        everyone(True),
    ),
    "one pod": (1, broken(), PODS, {1: True}),
    "rank 0 takes everyone": (0, broken(), PODS, everyone(True)),
    "process level": (2, broken(), {"process_recover_enable": "on"}, {2: True}),
    "process level, paused": (2, broken(), {"process_recover_enable": "pause"}, everyone(True)),
    "pod-only, even rank 0": (0, broken(), POD_ONLY, {0: True}),
    "elastic training": (2, broken(), {"recover_strategy": "elastic-training"}, {2: True}),
    "an outside platform": (1, broken(), {"ProcessRecoverStrategy": "retry"}, {}),
    "external-force": (1, broken(), {"fault_scheduling": "external-force"}, {}),
    "external, on a dead node": (1, not_ready(60), {"fault_scheduling": "external-grace"}, {}),
}


@pytest.mark.parametrize(
    ("rank", "health", "labels", "want"), DELETIONS.values(), ids=list(DELETIONS)
)
def test_deletions(rank, health, labels, want):
    world = World(**labels)
    world.health[f"n{rank}"] = health
    assert world.deleted() == want


def test_a_tolerated_symptom_is_looked_at_again_when_it_would_count():
    world = World()
    world.health["n1"] = not_ready(40)
    assert world.decide().due == START + 20


def test_a_lapsed_lease_is_a_heartbeat_timeout():
    world = World()
    world.heartbeats["n1"] = START - 120
    assert world.decide().state.records[0].culprits[0].detail == "heartbeatTimeOut"


@pytest.mark.parametrize(("role", "want"), [("worker", {0: True}), ("master", everyone(True))])
def test_rank_0_takes_everyone_unless_it_is_a_worker(role, want):
    world = World(**PODS)
    world.change(0, phase="Failed", labels={"training.kubeflow.org/replica-type": role})
    assert world.deleted() == want


SWITCHES = {
    "with a backup": ({"backupNewPodName": "bert-1-hot-1234"}, {1: True}),
    "without one": ({}, everyone(True)),
}


@pytest.mark.parametrize(("notes", "want"), SWITCHES.values(), ids=list(SWITCHES))
def test_a_hot_switch_deletes_by_force_when_clusterd_says_so(notes, want):
    world = World(subHealthyStrategy="hotSwitch", **GRACE)
    world.change(1, annotations={"needVolcanoOpe": "delete", **notes})
    assert (world.deleted(), world.state.charged) == (want, 0)


def test_process_level_recovery_gets_no_graceful_exit():
    world = World(process_recover_enable="on")
    world.health["n1"] = sub_healthy()
    assert (world.deleted(), len(world.done)) == ({1: False}, 1)


@pytest.mark.parametrize(("message", "want"), [("NPUSegmentFailed", {1: True}), ("no disk", {})])
def test_a_pod_whose_slice_failed_goes_whatever_its_labels(message, want):
    world = World(fault_scheduling="off")
    world.change(1, phase="Failed", reason="UnexpectedAdmissionError", message=message)
    assert (world.deleted(), world.state.records) == (want, ())


def test_a_job_without_fault_labels_is_told_of_its_broken_chip():
    world = World(fault_scheduling="off")
    world.health["n1"] = broken()
    [notice] = world.decide().notices
    assert all(word in notice.message for word in ("Ascend910-3", "bert-1", "fault-scheduling"))
