"""Replicas of a service: external restarts, spent budgets, and state from the first release."""

from dataclasses import replace

import pytest

from npu_core.recovery import situation as do
from npu_core.recovery.migration import heir_of, is_for_whole_service, merge, split
from npu_core.recovery.state import GangState, Record
from npu_core.workloads import Workload
from tests.recovery.world import POD_ONLY, World, broken, not_ready, preferences, sub_healthy

EXTERNAL = {"fault_scheduling": "external-grace"}
MARKS = {
    "CardUnhealthy": (broken(), {}),
    "NodeUnhealthy": (not_ready(60), {}),
    "SubHealthFault": (sub_healthy(), {}),
    "RelationFaultSeparate": (None, {"labels": {"fault-type": "Separate"}}),
    "pod-failed": (None, {"phase": "Failed"}),
}


@pytest.mark.parametrize("reason", MARKS)
def test_an_external_restart_only_marks_the_faulty_pod(reason):
    world = World(suspends=True, fault_retry_times=-1, **EXTERNAL)
    health, change = MARKS[reason]
    world.health["n0"] = health or world.health["n0"]
    world.change(0, **change)
    for seconds in (0, 1, 900, 300, 600):
        world.run(seconds=seconds)
    assert world.done == [do.MarkFaulty(world.pod(0).uid, "bert-0", reason)]
    assert (world.state.total, world.state.charged, world.state.reservation) == (1, 0, None)


def test_chips_are_held_while_its_own_operator_rebuilds_the_instance():
    world = World(**EXTERNAL)
    world.health["n1"] = broken()
    world.run()
    world.pods = {}
    world.run(room=False)
    assert preferences(world.state).layout == {0: "n0", 2: "n2", 3: "n3"}
    world.run()
    assert (world.state.reservation, world.state.records[0].outcome) == (None, "running again")


def test_a_marked_pod_can_still_be_preempted():
    world = World(**EXTERNAL)
    world.health["n1"] = broken()
    world.run()
    world.evicted = dict.fromkeys(world.pods, "Preempted")
    assert len(world.deleted()) == 4


def test_a_pod_only_restart_never_widens():
    world = World(spare=0, pod_rescheduling="on", **POD_ONLY)
    world.health["n0"] = broken()
    for seconds in (0, 12, 600, 1, 600, 600):
        world.run(seconds=seconds)
    assert sorted(pod.name for pod in world.gang.bound) == ["bert-1", "bert-2", "bert-3"]


def test_a_pod_only_job_that_has_spent_its_budget_serves_on():
    world = World(fault_retry_times=-1, **POD_ONLY)
    world.change(0, crashed=1)
    world.run()
    assert (world.done, world.reasons) == ([], ["RetriesExhausted"])
    world.health["n0"] = broken()
    assert world.deleted() == {0: True}


def test_a_spent_replica_stops_alone_until_its_template_changes():
    world = World(2, replicas=3, fault_retry_times=1)
    for _ in range(2):
        world.change(1, crashed=1)
        world.run()
    assert (world.halted, world.gang.bound, world.state.reservation) == (False, [], None)
    world.pods, world.pod_labels = {}, {"pod-template-hash": "new"}
    world.run()
    assert (len(world.gang.bound), world.state.remaining(1)) == (2, 1)


def groups(world, size=2):
    """The world's gang as it is seen now: a gang for each `size` ranks."""
    whole, count = world.gang, world.size // size
    for index in range(count):
        pods = tuple(pod for pod in whole.pods if pod.task_index // size == index)
        yield replace(
            whole,
            id=f"ml/bert:{index}" if index else "ml/bert",
            pods=pods,
            size=size,
            npu_pods=size,
            ranks={pod.uid: pod.task_index % size for pod in pods},
            workload=Workload("ml/bert", "bert", count),
        )


@pytest.mark.parametrize("stopped", [False, True], ids=["just opened", "all pods gone"])
def test_the_state_of_a_whole_service_goes_to_the_replicas_that_it_concerns(stopped):
    world = World(6, fault_retry_times=5)
    world.change(2, phase="Failed")
    world.run()
    world.now += 600
    failed_on = world.pod(5).node
    world.change(5, phase="Failed")
    world.operate(writes=None if stopped else 1)
    whole, replicas = replace(world.state, workload=""), list(groups(world))
    assert is_for_whole_service(whole, replicas[1])

    shares = split(whole, replicas)
    assert [(s.total, s.charged, len(s.records)) for s in shares.values()] == [
        (0, 0, 0),
        (1, 1, 1),
        (1, 1, 1),
    ]
    assert [bool(share.incident) for share in shares.values()] == [stopped, stopped, True]
    last = shares["ml/bert:2"]
    assert (last.reservation.holder, list(preferences(last).layout), preferences(last).avoid) == (
        "ml/bert:2",
        [0],
        {failed_on},
    )
    held = {
        node for share in shares.values() if share.reservation for node in share.reservation.chips
    }
    assert (held == whole.reservation.chips.keys()) == stopped
    assert not is_for_whole_service(shares["ml/bert"], replicas[0])


# Name: the id that it was stored under, the second group's PodGroup, and its id from now on.
FORMER_IDS = {
    "an automatic PodGroup": ("ml/podgroup-1f", "podgroup-1f", "ml/bert"),
    "the group's own": ("ml/bert-1-abc", "bert-1-abc", "ml/bert:1"),
    "another group's": ("ml/bert-0-abc", "bert-1-abc", None),
}


@pytest.mark.parametrize(("old", "group", "want"), FORMER_IDS.values(), ids=list(FORMER_IDS))
def test_state_that_was_stored_under_a_pod_groups_name_follows_its_gang(old, group, want):
    world = World()
    world.change(1, phase="Failed")
    state = replace(world.decide().state, gang_id=old, workload="")
    heir = heir_of(state, replace(list(groups(world))[1], pod_group=group))
    assert (heir and (heir.gang_id, heir.reservation.holder, heir.charged)) == (
        want and (want, want, 1)
    )


def test_two_states_of_one_workload_become_one_and_count_once():
    early, late = Record("CardUnhealthy", 10.0), Record("NodeUnhealthy", 20.0)
    by_owner = GangState("ns/serve", total=1, records=(early,))
    by_group = GangState("ns/serve", total=4, budget=3, charged=2, records=(late,))
    both = merge(by_owner, by_group)
    assert (both.total, both.budget, both.charged, both.records) == (5, 3, 2, (late, early))
    assert merge(both, by_group) == both, "as after a crash before the old one is deleted"
