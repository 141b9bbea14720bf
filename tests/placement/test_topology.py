import random
from dataclasses import replace

import pytest

from npu_core.options import Options
from npu_core.placement.policy import PlacementPolicy
from tests.placement.builders import (
    cluster,
    hosts,
    job,
    node,
    planned,
    racks,
    refused,
    replacing,
    run,
    started,
    super_pods,
)

FULL = range(4)
NSLB2 = PlacementPolicy(nslb_version="2.0")


def blocks(pods, nodes_each, **fields):
    return job(*[16] * pods, options=Options(sp_block=16 * nodes_each), **fields)


def large(pods, **fields):
    return job(*[8] * pods, options=Options(tor_affinity="large-model-schema"), **fields)


def normal(pods, **fields):
    return job(*[8] * pods, options=Options(tor_affinity="normal-schema"), **fields)


def branches(names):
    return "".join(name[1] for name in names)


def without(nodes, *names):
    return nodes | {name: replace(nodes[name], ready=False) for name in names}


# The reference also splits the job over (4, 5, 6), (5, 8) and (3, 5, 8).
USED = {(4, 5, 6): {6}, (5, 6): {6}, (5, 8): {8}, (3, 5, 8): {8}, (3, 5): {3, 5}, (4, 5): {4, 5}}


@pytest.mark.parametrize(("free", "used"), USED.items(), ids=str)
def test_two_blocks_of_two_leave_spares_and_stay_together(free, used):
    assert {free[int(pod)] for pod in branches(hosts(blocks(4, 2), super_pods(*free)))} == used


def test_blocks_wait_for_room_within_super_pods():
    assert "2 blocks of 2 nodes" in refused(blocks(4, 2), super_pods(2)).reason
    assert "room for 1" in refused(blocks(4, 2), super_pods(3, 1)).reason
    assert refused(blocks(4, 4), super_pods(4), PlacementPolicy(super_pod_size=3)).permanent


def test_a_super_pod_policy_without_sp_block_is_one_block():
    request = job(16, 16, options=Options(schedule_policy="chip2-node16-sp"))
    assert refused(request, super_pods(1, 1)).code == "super-pod"
    assert [(p.node[:2], p.block) for p in planned(request, super_pods(1, 2))] == [("s1", 0)] * 2


def test_shuffled_ranks_form_consecutive_blocks():
    request = blocks(12, 4)
    request = replace(request, members=tuple(random.Random(1).sample(request.members, 12)))
    placements = sorted(planned(request, super_pods(4, 4, 4)), key=lambda p: p.member.rank)
    assert branches(p.node for p in placements) == "000011112222"
    assert [p.block for p in placements] == [0] * 4 + [1] * 4 + [2] * 4


def test_two_blocks_in_one_super_pod_keep_their_own_numbers():
    assert [(p.member.rank, p.block) for p in planned(blocks(2, 1), super_pods(2))] == [
        (0, 0),
        (1, 1),
    ]


def test_a_replacement_rejoins_its_super_pod_without_a_layout_or_waits():
    request, nodes = replacing(blocks(4, 2), super_pods(3, 3), rank=3)
    request = replace(request, layout={})
    (placement,) = planned(request, nodes)
    assert (placement.node[:2], placement.block) == (request.placed[2].node[:2], 1)
    assert "where its other ranks run" in refused(request, without(nodes, placement.node)).reason


def test_intact_blocks_stay_and_a_damaged_one_refills_or_moves_whole():
    request = blocks(4, 2, layout={0: "s0-1", 1: "s0-0", 2: "s1-0", 3: "s1-1"})
    nodes = without(super_pods(2, 3, 9), "s1-0")
    assert hosts(request, nodes) == ["s0-1", "s0-0", "s1-2", "s1-1"]
    assert hosts(request, without(nodes, "s1-2")) == ["s0-1", "s0-0", "s2-0", "s2-1"]


def test_only_several_blocks_need_the_network():
    nodes = {name: replace(each, network_unhealthy=1) for name, each in super_pods(2).items()}
    assert len(planned(blocks(2, 2), nodes)) == 2
    assert "network-unhealthy" in refused(blocks(2, 1), nodes).reason


def crossed(nodes, *names, name="ns/other", **annotations):
    return run(nodes, name, dict.fromkeys(names, range(8)), annotations=annotations)


NSLB1_CASES = {
    "the tightest switch": (large(2), racks(FULL, [0, 1]), "11"),
    "a filler never spans": (large(3), racks([0, 1], [2, 3]), None),
    "whole switches, and the tightest for the rest": (
        large(6),
        racks(FULL, FULL, [1, 2]),
        "000022",
    ),
    "a logical switch": (large(4), racks([0, 1], [2, 3]), "0011"),
    "positions collide": (large(4), racks([0, 1], [0, 1]), None),
    "a normal job falls back": (normal(4), racks([0, 1], [0, 1]), "0011"),
    "one layer": (normal(4), racks([0, 1], [2, 3], single_layer=True), None),
    "beside a cross-switch job, if it fits whole": (
        large(3),
        crossed(racks(FULL, [0], FULL), "t0-0", "t1-0"),
        "000",
    ),
    "never as a second cross-switch job": (
        normal(6),
        crossed(racks(FULL, [0], FULL), "t0-0", "t1-0"),
        None,
    ),
}


@pytest.mark.parametrize(("request_", "nodes", "want"), NSLB1_CASES.values(), ids=list(NSLB1_CASES))
def test_nslb1(request_, nodes, want):
    if want:
        assert branches(hosts(request_, nodes)) == want
    else:
        assert refused(request_, nodes).code == "switch"


def test_affinity_needs_the_switch_map():
    assert "basic-tor-node-cm" in refused(large(1), cluster(node("a"))).reason


def test_a_lone_replacement_keeps_its_position():
    request, nodes = replacing(large(8), racks(FULL, FULL, FULL), rank=6)
    assert hosts(request, nodes) == ["t2-2"]
    assert refused(request, without(nodes, "t2-2")).code == "switch"


@pytest.mark.parametrize("policy", [PlacementPolicy(), NSLB2], ids=["1.0", "2.0"])
def test_a_restart_keeps_healthy_ranks(policy):
    layout = {rank: f"t{1 + rank // 4}-{rank % 4}" for rank in range(8)}
    after = hosts(large(8, layout=layout), without(racks(FULL, FULL, FULL), "t1-1"), policy)
    assert [rank for rank in layout if after[rank] != layout[rank]] == [1]


def states(request, nodes, policy=NSLB2):
    return {
        p.node[:2]: (p.annotations["isSharedTor"], p.annotations["isHealthy"])
        for p in planned(request, nodes, policy)
    }


def test_nslb2_marks_exclusive_and_shared_switches():
    nodes = racks(FULL, FULL, FULL, FULL)
    assert states(large(2), nodes) == {"t0": ("0", "0")}
    assert states(large(5), nodes) == {"t0": ("2", "0"), "t1": ("1", "0")}
    assert planned(large(5), nodes, NSLB2)[4].annotations["sharedTorIp"] == "t1"
    nodes = started(large(5, name="ns/first"), nodes, NSLB2)
    assert states(large(6), nodes) == {"t2": ("2", "0"), "t1": ("1", "0")}


def test_nslb2_limits_shared_switches_and_lets_normal_jobs_overflow():
    marks = {"isSharedTor": "1", "npusched.io/tor-affinity": "normal-schema"}
    nodes = crossed(racks(FULL, FULL, FULL), "t0-0", "t1-0", "t2-0", **marks)
    assert len(states(large(6), nodes)) == 2
    assert refused(large(7), nodes, NSLB2).code == "switch"
    assert refused(large(6), nodes, replace(NSLB2, shared_tor_num=1)).code == "switch"
    assert set(states(normal(7), nodes).values()) == {("1", "1")}


def test_nslb2_believes_the_real_spread_over_annotations():
    nodes = racks(FULL, FULL)
    assert len(states(large(6), crossed(nodes, "t0-0", isSharedTor="2"))) == 2
    assert refused(large(6), crossed(nodes, "t0-0", "t1-0", isSharedTor="2"), NSLB2)
