"""Training that bends: widening, shrinking and growing, lost pods, and remembered nodes."""

from dataclasses import replace

import pytest

from npu_core.plans import Request
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.scheduling.elastic import growth_request, shrink_request
from npu_core.snapshot import Waiting
from tests.recovery.world import A3, ATLAS_950, HEALTHY, START, World, broken, preferences

POLICY = "huawei.com/schedule_policy"
RACKS = {POLICY: "chip8-node8-ra64-sp", "ra_block": 16, "sp_block": 32, "shape": ATLAS_950}
LEVELS = {POLICY: "multilevel", "huawei.com/affinity-config": "level1=2,level2=4"}
ALL = set(range(8))


def waiting(world):
    return {pod.task_index for pod in world.pods.values() if pod.waiting}


# Name: labels, the faulty rank, and seconds after the fault -> the ranks that wait from then on.
WIDENINGS = {
    "pod, rack, block, job": (RACKS, 7, {0: {7}, 3: {6, 7}, 6: {4, 5, 6, 7}, 12: ALL}),
    "a block with rank 0 is the job": (RACKS, 3, {0: {3}, 3: {2, 3}, 6: ALL}),
    "one level, then the job": (LEVELS, 7, {0: {7}, 6: {6, 7}, 12: ALL}),
    "the default block is the job": (
        {POLICY: "chip2-node16-sp", "shape": A3},
        7,
        {0: {7}, 12: ALL},
    ),
    "process level stops at the rack": (
        RACKS | {"process_recover_enable": "on"},
        7,
        {0: {7}, 3: {6, 7}},
    ),
    "elastic training": (RACKS | {"recover_strategy": "dump,elastic-training"}, 7, {0: {7}}),
}


@pytest.mark.parametrize(("labels", "rank", "want"), WIDENINGS.values(), ids=list(WIDENINGS))
def test_widening(labels, rank, want):
    world, changes = World(8, pod_rescheduling="on", **labels), {}
    world.change(rank, phase="Failed")
    for second in (*range(20), 700, 1400):
        world.now = START + second
        world.run(room=False)
        if waiting(world) not in changes.values():
            changes[second] = waiting(world)
    assert (changes, world.state.total, world.state.charged) == (want, 1, 1)


def test_the_clock_of_a_rack_job_starts_again_when_clusterd_pauses():
    world = World(8, pod_rescheduling="on", process_recover_enable="on", **RACKS)
    world.change(7, phase="Failed")
    for seconds in (0, 3, 60):
        world.run(seconds=seconds, room=False)
    world.labels["process-recover-enable"], counts = "pause", []
    for seconds in (0, 5, 1, 5, 1):
        world.run(seconds=seconds, room=False)
        counts.append(len(waiting(world)))
    assert counts == [2, 2, 4, 4, 8]


@pytest.mark.parametrize("suspends", [False, True])
def test_a_gang_shrinks_and_grows_as_it_is_ordered_and_keeps_its_full_size(suspends):
    world, sizes = World(suspends=suspends, spare=0, elastic_scheduling="on"), []
    for node, size in (("n0", 3), ("n1", 2)):
        world.health[node] = broken()
        world.run()
        world.ordered_size = size
        world.run()
        sizes.append((len(world.gang.bound), world.full_size))
    for node, size in (("n0", 3), ("n1", 4)):
        world.health[node], world.ordered_size = HEALTHY, size
        world.evicted = dict.fromkeys(world.pods, "Grown")
        world.run(10)
        sizes.append((len(world.gang.bound), world.full_size))
    assert sizes == [(3, 4), (2, 4), (3, 4), (4, 0)]
    assert (world.state.total, world.decide().due) == (2, None)


def test_an_elastic_gang_asks_to_shrink_and_to_grow_at_its_pace():
    world, policy = World(spare=0, elastic_scheduling="on", minReplicas=2), RecoveryPolicy()
    world.health["n1"] = broken()
    world.run()
    waiting = Waiting(world.gang, Request("", ()), 0, START)
    asked = [shrink_request(waiting, world.state, START + after, policy) for after in (9, 10)]
    assert [each and each.sizes for each in asked] == [None, range(2, 4)]
    world.ordered_size = 3
    world.run(seconds=10)
    asked = [growth_request(world.gang, world.state, 4, START + t, policy) for t in (309, 310)]
    assert [each and each.sizes for each in asked] == [None, range(4, 5)]


def test_a_job_does_not_return_to_any_node_that_it_crashed_on():
    world, nodes = World(1, fault_retry_times=5), []
    for _ in range(3):
        nodes.append(world.pod(0).node)
        world.change(0, phase="Failed")
        world.run()
        world.run(seconds=700)
    assert nodes == ["n0", "n1", "n2"]


def test_back_off_also_holds_when_the_controller_has_replaced_the_pods_itself():
    world = World(2, replicas=3, fault_retry_times=5)
    for _ in range(2):
        world.change(1, crashed=1, terminating=True)
        world.change(0, terminating=True)
        world.run()
    assert (world.state.not_before, waiting(world)) == (START + 5, {0, 1})


@pytest.mark.parametrize("how", ["preempted", "suspended"])
@pytest.mark.parametrize("wanted", [True, False])
def test_ranks_remember_their_nodes_until_they_are_back(how, wanted):
    world = World(2, rules=RecoveryPolicy(prefer_previous_node=wanted))
    world.operate()
    world.evicted = dict.fromkeys(world.pods, "Preempted") if how == "preempted" else {}
    world.suspended = how == "suspended"
    world.run(room=False)
    assert (preferences(world.state).layout, world.state.reservation) == (
        {0: "n0", 1: "n1"} if wanted else {},
        None,
    )
    world.suspended = False
    world.run()
    assert not preferences(world.state).layout


def test_only_a_partial_restart_returns_in_place():
    partial, whole = World(pod_rescheduling="on"), World()
    for world in (partial, whole):
        world.change(1, phase="Failed")
        world.run(room=False)
    assert [partial.state.in_place(1, node) for node in ("n1", "n4")] == [True, False]
    assert not whole.state.in_place(1, "n1")


# Name: labels, whether the lost pod's node is cordoned, seconds -> the ranks that wait.
OFF = {"fault_scheduling": "off"}
BLOCKS = {"pod_rescheduling": "on", "sp_block": 32, "shape": A3}
LOSSES = {
    "drained": ({}, True, {0: {3}, 12: {0, 1, 2, 3}}),
    "drained, without labels": (OFF, True, {0: {3}, 12: {0, 1, 2, 3}}),
    "drained, in blocks": (BLOCKS, True, {0: {3}, 6: {2, 3}, 18: {0, 1, 2, 3}}),
    "deleted, without labels": (OFF, False, {0: {3}, 300: {0, 1, 2, 3}}),
    "ClusterD is in charge": ({"process_recover_enable": "on"}, True, {0: {3}}),
}


@pytest.mark.parametrize(("labels", "cordoned", "want"), LOSSES.values(), ids=list(LOSSES))
def test_a_gang_that_cannot_be_completed_is_released(labels, cordoned, want):
    world, changes = World(**labels), {}
    world.operate()
    world.cordoned.update(["n3"] * cordoned)
    world.delete(world.pod(3).uid)
    for second in (*range(20), 299, 300):
        world.now = START + second
        world.run(room=False)
        if waiting(world) not in changes.values():
            changes[second] = waiting(world)
    assert (changes, world.state.total) == (want, 0)


def test_the_crashes_that_a_drain_causes_cost_nothing():
    world = World()
    world.operate()
    world.cordoned.add("n3")
    world.delete(world.pod(3).uid)
    world.change(0, phase="Failed")
    world.run()
    assert (world.state.total, world.state.charged, len(world.gang.bound)) == (1, 0, 4)


def test_a_gang_that_is_scaled_up_keeps_running_while_the_new_pods_wait():
    world = World(spare=0)
    world.size = 6
    for seconds in (0, 12, 600):
        world.run(seconds=seconds)
    assert (waiting(world), world.state.is_blank) == ({4, 5}, True)


def test_a_half_bound_gang_is_rolled_back():
    world = World(**OFF)
    world.pods[world.pod(3).uid] = replace(
        world.pod(3), node="", chips=0, phase="Pending", created=START - 1
    )
    world.run(room=False)
    world.run(seconds=119, room=False)
    assert waiting(world) == {3}
    world.run(seconds=1, room=False)
    assert (len(waiting(world)), world.state.records[0].cause) == (4, "RolledBack")
