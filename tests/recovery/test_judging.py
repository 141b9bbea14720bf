"""From each fault and label to the recorded reason, the method and the pods that go."""

from dataclasses import replace

import pytest

from npu_core.health import Devices, Health
from npu_core.recovery.rules import Rules
from tests.recovery.world import HEALTHY, NPU, START, World, broken, not_ready, sub_healthy

FAILED = {"phase": "Failed"}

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
    "capacity only just lost": (replace(HEALTHY, has_capacity=False), {}, {}, None),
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
        GRACE | {"rules": Rules(force_on_dead_nodes=False)},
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
    "independent replicas": (0, broken(), {"gang": False}, {0: True}),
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
