"""Racks, memory domains, soft affinity, levels, HyperNodes and services, by example."""

from collections import Counter
from dataclasses import replace

import pytest

from npu_core.nodes import HyperNode, Switch, booked
from npu_core.options import NetworkTopology, Options
from npu_core.placement.planner import stands_alone
from npu_core.placement.policy import PlacementPolicy, Topology
from npu_core.placement.topology.runs import runs_of
from npu_core.plans import Member
from npu_core.scheduling.preemption.search import choose_victims
from npu_core.scheduling.reservations.gathering import accumulate
from npu_core.shapes import PodTerm, Spread
from npu_core.snapshot import Running
from tests.placement.builders import (
    ANY,
    DEFAULT,
    bound,
    cluster,
    hosts,
    job,
    node,
    planned,
    refused,
    replacing,
    run,
    shape,
    started,
    super_pods,
)

RACKS = "chip8-node8-ra64-sp"
TREES = PlacementPolicy(topologies={"default": Topology(("pod", "spine"))})


def atlas(*super_pods):
    """One argument for each super-pod: rack id -> free nodes, or just the numbers in order."""
    return cluster(
        *(
            node(f"s{pod}r{rack}-{at}", resource=ANY, super_pod=pod, rack=rack)
            for pod, racks in enumerate(super_pods)
            for rack, size in (racks.items() if isinstance(racks, dict) else enumerate(racks))
            for at in range(size)
        )
    )


def on_racks(pods, name="ns/job", **options):
    return job(
        *[shape(8, ANY)] * pods, name=name, options=Options(schedule_policy=RACKS, **options)
    )


def spines(*sizes):
    return cluster(
        *(
            node(f"{spine}{pod}-{at}", labels={"spine": spine, "pod": f"{spine}{pod}"})
            for spine, pods in zip("ABC", sizes, strict=False)
            for pod, size in enumerate(pods)
            for at in range(size)
        )
    )


def multilevel(pods, *levels, chips=8):
    return job(*[chips] * pods, options=Options(schedule_policy="multilevel", levels=levels))


def a3(pods, name="ns/job", pod=16, **options):
    return job(
        *[pod] * pods, name=name, options=Options(schedule_policy="chip2-node16-sp", **options)
    )


def domains(request, nodes, policy=DEFAULT):
    return [name.partition("-")[0] for name in hosts(request, nodes, policy)]


ON_RACKS = {
    "the rack that suffices": (on_racks(4, ra_block=32), atlas([3, 5]), {"s0r1": 4}),
    "pairs in two racks": (on_racks(6, ra_block=16), atlas([3, 5]), {"s0r0": 2, "s0r1": 4}),
    "only three pairs exist": (on_racks(8, ra_block=16), atlas([3, 5]), None),
    "single nodes fit": (on_racks(8, ra_block=8), atlas([3, 5]), {"s0r0": 3, "s0r1": 5}),
    "the tightest rack anywhere": (on_racks(2), atlas([8], [3, 8]), {"s1r0": 2}),
    "the emptiest racks last": (on_racks(9), atlas([8, 2, 7]), {"s0r1": 2, "s0r2": 7}),
    "equal rack ids in two super-pods": (on_racks(2, ra_block=16), atlas([1], [1]), None),
    "one super-pod before two": (
        on_racks(10, sp_block=40),
        atlas([5], [5], [8, 8]),
        {"s2r0": 8, "s2r1": 2},
    ),
    "one memory domain": (
        on_racks(4, ub_memory=True),
        atlas({15: 3, 16: 2, 31: 2}),
        {"s0r16": 2, "s0r31": 2},
    ),
    "even for a small job": (on_racks(2, ub_memory=True), atlas({15: 1, 16: 1}), None),
    "a service's block needs one rack": (on_racks(4, service="web"), atlas([3, 3]), None),
    "a service starts among idle racks": (
        on_racks(2, service="web"),
        atlas([7, 7, 7], [8, 2]),
        {"s1r0": 2},
    ),
}


@pytest.mark.parametrize(("request_", "nodes", "want"), ON_RACKS.values(), ids=list(ON_RACKS))
def test_racks(request_, nodes, want):
    if want:
        assert Counter(domains(request_, nodes)) == want
    else:
        assert not refused(request_, nodes).permanent


def test_only_a_job_that_leaves_its_super_pod_needs_the_network():
    def unlinked(nodes):
        return {name: replace(each, network_unhealthy=1) for name, each in nodes.items()}

    assert len(planned(on_racks(4, sp_block=16), unlinked(atlas([2, 2])))) == 4
    assert refused(on_racks(4, sp_block=16), unlinked(atlas([2], [2])))


INVALID = {
    "Use 1, 2, 4, 8 or 16.": on_racks(6, ra_block=32),
    "ra-block 24 is not valid": on_racks(6, ra_block=24),
    "is not a multiple of 8. Use 8 or 16.": on_racks(2, sp_block=4),
    "schedule_ubmemory allows 1024": on_racks(129, sp_block=8, ub_memory=True),
    "must fit a rack of 8 nodes": on_racks(9, service="web"),
    "Set sp-block to 16 or 112.": a3(49),
    "ra-block applies only with": a3(2, ra_block=32),
    "level1 is 3, which does not divide 4. Use 1, 2 or 4.": multilevel(4, 3, 4),
    "level2 is 4, which does not divide 6": multilevel(6, 2, 4),
    "has 3 levels, but the setting topologies describes 2": multilevel(2, 1, 1, 1),
    "needs the annotation huawei.com/affinity-config": multilevel(2),
    "the nodes here have 8": multilevel(2, 1, chips=16),
}


@pytest.mark.parametrize("text", INVALID)
def test_a_request_that_can_never_fit_is_told_the_valid_values(text):
    refusal = refused(INVALID[text], spines([2]) | atlas([1]), TREES)
    assert refusal.permanent
    assert text in refusal.reason


def test_levels_nest():
    assert domains(multilevel(4, 2, 4), spines([3, 1], [2, 2]), TREES) == ["B0", "B0", "B1", "B1"]
    reason = refused(multilevel(4, 2, 4), spines([3, 1], [3, 1]), TREES).reason
    assert "in runs of 2 that each share a level-1 domain" in reason


def test_one_level_prefers_one_domain_of_the_next():
    assert set(domains(multilevel(4, 2), spines([2], [2], [3, 3]), TREES)) == {"C0", "C1"}
    assert set(domains(multilevel(4, 2), spines([2], [2]), TREES)) == {"A0", "B0"}


def test_reserved_nodes_are_used_last():
    policy = PlacementPolicy(topologies={"default": Topology(("pod", "spine"), spare_nodes=1)})
    assert domains(multilevel(2, 2), spines([2, 3]), policy) == ["A1"] * 2
    assert domains(multilevel(2, 2), spines([2]), policy) == ["A0"] * 2


def test_a_multilevel_pod_takes_all_usable_chips():
    assert (
        "all of a node's usable NPUs"
        in refused(multilevel(1, 1, chips=4), spines([1]), TREES).reason
    )


BROKEN = {
    "lacks label 'spine'": {"pod": "x"},
    "'pod' has the unusable value ''": {"pod": "", "spine": "A"},
    "topology 'new' is not in the setting": {
        "pod": "x",
        "spine": "A",
        "huawei.com/topotree": "new",
    },
}


@pytest.mark.parametrize("text", BROKEN)
def test_a_broken_label_withholds_the_node_only_from_jobs_that_need_it(text):
    nodes = spines([1]) | cluster(node("odd", labels=BROKEN[text]))
    refusal = refused(multilevel(2, 1), nodes, TREES)
    assert text in refusal.reason
    assert text in refusal.nodes["odd"]
    assert "odd" in hosts(job(8, 8), nodes, TREES)


def test_a_node_without_a_rack_says_so():
    assert "no RackID" in refused(on_racks(1), atlas({-1: 1})).reason


def test_soft_affinity_makes_short_blocks_of_the_largest_fragments():
    assert refused(a3(8, sp_block=64), super_pods(1, 3, 4)).code == "super-pod"
    placements = planned(a3(8, sp_block=64, soft_super_pod=True), super_pods(1, 3, 4))
    assert [(p.node[1], p.block) for p in placements] == [("2", 0)] * 4 + [("1", 1)] * 3 + [
        ("0", 2)
    ]
    assert refused(a3(8, sp_block=64, soft_super_pod=True), super_pods(3, 4))


def test_fragments_need_the_network_that_one_block_can_do_without():
    request, nodes = a3(4, sp_block=64, soft_super_pod=True), super_pods(2, 3)
    for name in (min(nodes), max(nodes)):
        nodes[name] = replace(nodes[name], network_unhealthy=2)
    reason = refused(request, nodes).reason
    assert "4 nodes whose NPUs have a working network; 3 can be used" in reason


def test_fragments_keep_rack_groups_whole():
    request = on_racks(4, ra_block=16, soft_super_pod=True)
    assert Counter(domains(request, atlas([3], [1, 2]))) == {"s0r0": 2, "s1r1": 2}


@pytest.mark.parametrize("rank", range(8))
def test_a_replacement_in_a_split_job_leaves_no_gap_in_the_blocks(rank):
    request, nodes = replacing(a3(8, sp_block=64, soft_super_pod=True), super_pods(4, 3, 1), rank)
    for spare_in in range(4):
        more = nodes | cluster(node("spare", chips=16, super_pod=spare_in))
        everyone = (*request.placed, *planned(request, more))
        blocks = {(each.block, more[each.node].super_pod) for each in everyone}
        assert sorted(block for block, _ in blocks) == list(range(len(blocks)))


def test_switch_rules_combine_with_blocks():
    places = {"a": (0, "x"), "b": (1, "x"), "c": (0, "y"), "d": (1, "z"), "e": (1, "z")}
    nodes = cluster(
        *(
            node(name, chips=16, super_pod=pod, switch=Switch(ip, ord(name) % 2, 2))
            for name, (pod, ip) in places.items()
        )
    )
    request = a3(2, tor_affinity="large-model-schema")
    assert sorted(hosts(request, nodes)) == ["d", "e"]
    del nodes["e"]
    assert not refused(request, nodes).permanent


def test_switch_rows_and_spread_guide_the_choice_among_many_racks():
    nodes = atlas(*[[8] * 8] * 4)
    for at, (name, each) in enumerate(nodes.items()):
        labels = each.labels | {"zone": str(each.super_pod)}
        switch = Switch(f"t{at // 8}", at % 8, 8)
        nodes[name] = replace(each, labels=labels, switch=switch, ready=at % 8 < 2 + at // 8 % 7)
    rows = hosts(on_racks(32, sp_block=32, ra_block=16, tor_affinity="large-model-schema"), nodes)
    assert len({(rank // 8, name[-1]) for rank, name in enumerate(rows)}) == 32
    spread = Spread(PodTerm((), ("ns",), "zone"), max_skew=4)
    options = on_racks(32, sp_block=32, ra_block=16).options
    request = job(*[shape(8, ANY, spread=(spread,))] * 32, options=options)
    assert set(Counter(name[1] for name in hosts(request, nodes)).values()) == {8}


def test_a_small_leader_does_not_hide_where_its_workers_fit():
    nodes = atlas(*[[8] * 16] * 4)
    for at, (name, each) in enumerate(nodes.items()):
        nodes[name] = replace(each, room={"cpu": 4 if at % 8 == 0 and at % 64 else 64})
    pods = [shape(8, ANY), *[shape(8, ANY, cpu=16)] * 71]
    options = on_racks(72, sp_block=64, ra_block=64).options
    assert len(planned(job(*pods, options=options), nodes)) == 72
    assert not refused(job(*pods, *pods[-8:], options=options), nodes).gave_up


def tiers(*leaves, **fields):
    """Two leaves to a spine."""
    return cluster(
        *(
            node(
                f"l{leaf}-{at}",
                hyper_nodes=(
                    HyperNode(f"l{leaf}", 1, "leaf"),
                    HyperNode(f"s{leaf // 2}", 2, "spine"),
                ),
                **fields,
            )
            for leaf, size in enumerate(leaves)
            for at in range(size)
        )
    )


TIERS = {
    "the lowest tier that holds it": (NetworkTopology(True, 2), tiers(2, 2, 5), {"l2"}),
    "up to the highest allowed": (NetworkTopology(True, 2), tiers(3, 0, 2, 2), {"l2", "l3"}),
    "and no further": (NetworkTopology(True, 1), tiers(2, 2), None),
    "by name": (NetworkTopology(True, None, "spine"), tiers(3, 0, 2, 2), {"l2", "l3"}),
    "soft prefers": (NetworkTopology(False, 1), tiers(3, 0, 2, 2), {"l2", "l3"}),
    "soft gives way": (NetworkTopology(False, 1), tiers(3, 0, 1), {"l0", "l2"}),
}


@pytest.mark.parametrize(("wanted", "nodes", "want"), TIERS.values(), ids=list(TIERS))
def test_hyper_nodes(wanted, nodes, want):
    request = job(8, 8, 8, 8, options=Options(network_topology=wanted))
    if want:
        assert set(domains(request, nodes)) == want
    else:
        assert "within one HyperNode; the roomiest has 2" in refused(request, nodes).reason


@pytest.mark.parametrize("pod", [shape(4, "huawei.com/Ascend310"), shape(0, cpu=32)])
def test_pods_that_share_nodes_also_keep_to_a_hyper_node(pod):
    request = job(*[pod] * 4, options=Options(network_topology=NetworkTopology(True, 1)))
    assert set(domains(request, tiers(1, 2, resource="huawei.com/Ascend310"))) == {"l1"}


def test_a_service_gathers_within_its_namespace():
    nodes = started(a3(1, "ns/prefill", service="web"), super_pods(3))
    nodes = super_pods(0, 10, 4) | nodes
    assert set(domains(a3(2, service="web"), nodes)) == {"s0"}
    assert set(domains(a3(4, service="web"), nodes)) == {"s1"}
    assert set(domains(a3(2, "other/job", service="web"), nodes)) == {"s1"}
    assert not stands_alone(a3(1, service="web"))
    assert stands_alone(a3(1))


def test_a_service_fills_its_rack_and_then_its_super_pod():
    nodes = atlas([4, 3], [8, 8]) | started(on_racks(2, "ns/p", service="web"), atlas([4]))
    assert set(domains(on_racks(2, service="web"), nodes)) == {"s0r0"}
    assert set(domains(on_racks(3, service="web"), nodes)) == {"s0r1"}


def test_mindie_ranks_by_reserves_then_related_jobs_then_fit():
    nodes = run(
        super_pods(4, 9, 7, 3), "ns/x", {"s2-0": range(16), "s3-0": range(16)}, labels={"a": "b"}
    )
    related = shape(16, related=(("a", "b"),))
    assert set(domains(a3(2, mindie=True), nodes)) == {"s0"}
    assert set(domains(a3(2, mindie=True, sp_fit_idlest=True), nodes)) == {"s1"}
    assert set(domains(a3(2, pod=related, mindie=True), nodes)) == {"s2"}


BACKUPS = {
    "super-pod": (a3(2, sp_block=16), super_pods(2, 0), super_pods(3, 9), "s0"),
    "rack": (on_racks(4, ra_block=16), atlas([2, 2]), atlas([3, 2, 8]), "s0r0"),
    "any rack without ra-block": (on_racks(2), atlas([2]), atlas([2, 1], [8]), "s0r1"),
    "level 1": (multilevel(4, 2, 4), spines([2, 2]), spines([3, 5]), "A0"),
}


@pytest.mark.parametrize(
    ("request_", "before", "after", "want"), BACKUPS.values(), ids=list(BACKUPS)
)
def test_a_hot_switch_backup_stays_in_the_old_pods_domain(request_, before, after, want):
    running = planned(request_, before, TREES)
    backup = Member("backup", 1, running[1].member.shape)
    asked = replace(request_, members=(backup,), placed=running)
    assert domains(asked, bound(request_, running, after), TREES) == [want]
    assert refused(asked, bound(request_, running, before), TREES)


def test_a_job_returns_to_its_nodes_although_one_rack_is_now_free():
    layout = {0: "s0r0-0", 1: "s0r1-0"}
    assert hosts(replace(on_racks(2), layout=layout), atlas([1, 1, 2])) == list(layout.values())


def test_a_preference_does_not_lead_back_to_a_node_where_the_job_crashed():
    request = replace(on_racks(2), avoid=frozenset({"s0r0-0"}))
    assert "s0r0-0" not in hosts(request, atlas([2, 1]))


def test_new_ranks_leave_other_ranks_former_nodes_alone():
    assert hosts(job(8, layout={1: "a"}), cluster(node("a"), node("b"))) == ["b"]


def test_runs_for_recovery():
    def runs(request):
        return list(runs_of(request.options, request.members[0].shape, request.npu_pods))

    assert runs(on_racks(8, ra_block=16, sp_block=32)) == [("rack", 2), ("block", 4)]
    assert runs(a3(4)) == [("block", 4)]
    assert runs(multilevel(4, 2, 4)) == [("level1", 2), ("level2", 4)]
    assert runs(job(8, 8)) == []


CROWDED = {
    "super-pods": (a3(2), super_pods(2, 2, 2)),
    "racks": (on_racks(2, ra_block=16), atlas([2, 2, 2])),
    "levels": (multilevel(2, 2), spines([2, 2, 2])),
}


@pytest.mark.parametrize(("request_", "idle"), CROWDED.values(), ids=list(CROWDED))
def test_preemption_and_reservations_clear_one_domain(request_, idle):
    names, nodes = list(idle), idle
    for at, chips in {0: 4, 2: 1, 4: 2, 5: 1}.items():
        nodes = run(nodes, f"ns/{at}", {names[at]: range(chips)})
    running = {f"ns/{at}": Running(f"ns/{at}") for at in (0, 2, 4, 5)}
    found = choose_victims(replace(request_, priority=1), nodes, running, {}, TREES)
    assert found.victims == ("ns/2",)
    assert set(accumulate(request_, nodes, TREES, {})) == set(names[2:4])


def test_a_drain_admits_only_jobs_that_end_in_time():
    drain = booked("", "", {"a": 0xFF}, 3600, 1e12, now=0)
    nodes = cluster(node("a", reservations=(drain,)))
    assert hosts(job(8, ends=3600), nodes) == ["a"]
    assert "must be empty by 1970-01-01 01:00:00 UTC" in refused(job(8), nodes).reason
