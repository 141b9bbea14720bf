"""What a spent budget does to a job that can fail."""

from dataclasses import replace

import pytest

from npu_core.recovery import situation as do
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.step import step
from tests.recovery.world import World


def decide(world, gang=None, **owner):
    seen = world.situation
    owner = replace(seen.owner, fails=True, **owner)
    seen = replace(seen, owner=owner, gang=replace(seen.gang, **(gang or {})))
    decision = step(world.state, seen, world.now, RecoveryPolicy())
    world.state = decision.state
    return [type(action) for action in decision.actions]


@pytest.fixture
def world():
    world = World(3, fault_retry_times=-1)
    world.change(0, phase="Failed")
    return world


def test_its_pods_end_before_it_fails(world):
    assert decide(world) == [do.End] * 2
    world.change(1, phase="Failed")
    world.change(2, phase="Failed")
    assert decide(world) == [do.Fail]
    world.finished = True
    assert (decide(world), world.state.halting) == ([], False)
    assert [record.outcome for record in world.state.records] == ["failed: no retries left"]


def test_a_silent_kubelet_does_not_keep_it_from_failing(world):
    decide(world)
    world.now += 61
    assert decide(world) == [do.End, do.End, do.Fail]


def test_it_fails_first_if_its_controller_would_delete_ended_pods(world):
    assert decide(world, fails_first=True) == [do.Fail]
    world.finished = True
    assert decide(world, fails_first=True, failed=True) == [do.End] * 2


@pytest.mark.parametrize("failed", [True, False])
def test_one_that_its_controller_failed_first_still_gives_up_its_chips(world, failed):
    world.finished = True
    assert decide(world, fails_first=True, failed=failed) == [do.End] * 2 * failed


def test_one_that_an_earlier_release_suspended_stays_so_and_fails_at_its_next_crash(world):
    world.operate()
    assert world.state.halting and world.suspended
    world.pods = {}
    assert (decide(world), world.state.halting) == ([], False)
    world.suspended = False
    world.control()
    world.schedule()
    assert decide(world) == []
    world.change(0, phase="Failed")
    assert decide(world) == [do.End] * 2


def test_an_independent_pod_is_left_to_its_jobs_own_limit():
    world = World(1, fault_retry_times=-1)
    world.change(0, phase="Failed")
    one_of_many = {"workload": replace(world.gang.workload, replicas=5)}
    assert (decide(world, one_of_many), world.state.halting) == ([], False)
    world.state = replace(world.state, retired=world.pod(0).revision)  # by an earlier release
    decide(world, one_of_many)
    assert world.state.retired is None
