"""How pods are deleted, so that their containers end in time and before their objects do."""

from dataclasses import replace

import pytest

from npu_core.recovery import situation as do
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.step import step
from npu_core.workloads import Ref
from tests.recovery.world import HEALTHY, World, broken


def graces(decision):
    return [each.grace for each in decision.actions if isinstance(each, do.Delete)]


def decide(world, **owner):
    situation = replace(world.situation, owner=do.OwnerStatus(suspends=True, **owner))
    return step(world.state, situation, world.now, world.rules)


# fault-scheduling, graceOverTime, whether only a suspension is free; suspended, and deleted with.
FIRST_STEPS = [
    ("force", 900, False, False, [1, 1]),
    ("force", 900, True, True, [1, 1]),
    ("grace", 900, False, True, []),
    ("grace", 20, False, False, [20, 20]),
    ("grace", 20, True, True, [20, 20]),
]


@pytest.mark.parametrize(("label", "limit", "needed", "suspends", "want"), FIRST_STEPS)
def test_we_delete_first_if_a_pods_own_grace_is_too_long(label, limit, needed, suspends, want):
    world = World(2, rules=RecoveryPolicy(grace_over_time=limit), fault_scheduling=label)
    world.health["n1"] = broken()
    decision = decide(world, needs_suspension=needed)
    assert (decision.actions[0] == do.Suspend(), graces(decision)) == (suspends, want)


def test_a_kubelet_gets_ten_seconds_before_the_object_is_removed():
    world = World(2)
    world.health["n1"] = broken()
    world.operate()
    world.now += 11
    assert graces(decision := world.operate()) == []
    assert decision.due == world.now + 1
    world.now += 1
    assert graces(world.operate()) == [0, 0]


def test_a_gang_goes_on_without_a_pod_that_its_controller_deleted_first():
    world = World(3)
    world.health["n1"] = broken()
    world.delete(world.pod(2).uid)
    assert graces(world.operate()) == [1, 1]
    world.now += 5
    assert graces(world.operate()) == [0]
    assert world.state.reservation.avoid == ("n1", "n2")


def test_such_a_pod_keeps_its_object_and_its_place_if_it_ends_promptly():
    world = World(3)
    world.health["n1"] = broken()
    world.delete(world.pod(2).uid)
    assert world.decide().due <= world.now + 5
    world.operate()
    world.now += 4
    assert graces(world.operate()) == []
    world.terminate()
    world.operate()
    assert world.state.reservation.avoid == ("n1",)


def test_no_job_is_stopped_however_long_the_device_plugin_is_away():
    world = World(2)
    world.health["n1"] = replace(HEALTHY, has_capacity=False)
    world.run(seconds=86400)
    assert (world.done, world.state.records) == ([], ())


@pytest.mark.parametrize("label", ["force", "off"])
@pytest.mark.parametrize("reason", ["UnexpectedAdmissionError", "OutOfhuawei.com/Ascend910"])
def test_a_rejected_pod_is_replaced_alone_and_for_nothing(label, reason):
    world = World(2, fault_scheduling=label)
    world.change(1, phase="Failed", reason=reason, owner=Ref("batch/v1", "Job", "bert", world.uid))
    rejected = world.pod(1)
    world.run()
    assert world.done == [do.Delete(rejected.uid, rejected.name, 0)]
    assert (world.state.records, world.reasons, world.pod(1).phase) == (
        (),
        ["PodRejected"],
        "Running",
    )


def test_a_pod_that_has_ended_is_left_to_its_kubelet_unless_it_is_stuck():
    world = World(2)
    world.health["n1"] = broken()
    world.operate()
    for rank in range(2):
        world.change(rank, phase="Failed")
    assert graces(decision := world.operate()) == []
    assert decision.due == world.now + 10
    world.now += 10
    assert graces(world.operate()) == [0, 0]
