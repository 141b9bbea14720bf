from dataclasses import replace

import pytest

from npu_core.nodes import Reservation
from npu_core.options import Options
from npu_core.placement.planner import node_signature, rank_nodes
from npu_core.shapes import PodTerm, Requirement, Taint, Toleration
from tests.placement.builders import (
    DEFAULT,
    cluster,
    hosts,
    job,
    node,
    planned,
    refused,
    run,
    shape,
)

WEB = {"app": "web"}


def repel(key="kubernetes.io/hostname"):
    return (PodTerm((Requirement("app", "In", ("web",)),), ("ns",), key),)


def hold(**fields):
    return (Reservation("ns/other", "waiting", 99, {"a": 0xFF}, **fields),)


BARRED = {
    "not ready": (node("a", ready=False), "not-ready"),
    "withheld": (node("a", withheld="NodeD reports UnHealthy"), "withheld"),
    "sub-healthy": (node("a", sub_healthy=True), "sub-health"),
    "tainted": (node("a", taints=(Taint("gpu"),)), "taint"),
    "cordoned": (node("a", taints=(Taint("node.kubernetes.io/unschedulable"),)), "cordoned"),
    "no CPU": (node("a", cpu=0), "room"),
    "held": (node("a", reservations=hold()), "held"),
    "other hardware": (node("a", resource="huawei.com/Ascend310"), "no-npus"),
    "straddles rings": (node("a", [3, 4]), "chips"),
}


@pytest.mark.parametrize(("barred", "code"), BARRED.values(), ids=list(BARRED))
def test_barred_nodes(barred, code):
    assert refused(job(2), cluster(barred)).code == code
    assert hosts(job(2), cluster(barred, node("b"))) == ["b"]


ALLOWED = {
    "tolerated": (job(shape(1, tolerations=(Toleration("x"),))), node("a", taints=(Taint("x"),))),
    "soft taint": (job(1), node("a", taints=(Taint("x", effect="PreferNoSchedule"),))),
    "ignores sub-health": (
        job(1, options=Options(sub_healthy="ignore")),
        node("a", sub_healthy=True),
    ),
    "no NPU needed": (job(0), node("a", withheld="stale", sub_healthy=True)),
    "outranks the hold": (job(1, priority=5), node("a", reservations=hold(priority=0))),
    "its own hold": (job(1, name="ns/other"), node("a", reservations=hold())),
    "by name": (
        job(shape(1, affinity=((Requirement("metadata.name", "In", ("a",)),),))),
        node("a"),
    ),
}


@pytest.mark.parametrize(("request_", "host"), ALLOWED.values(), ids=list(ALLOWED))
def test_allowed_nodes(request_, host):
    assert hosts(request_, cluster(host)) == ["a"]


def test_a_refusal_gives_needed_available_and_the_rule():
    refusal = refused(job(8, 8), cluster(node("a"), node("b", [0])))
    assert refusal.reason == (
        "Needs room for 2 pods of 8 NPUs; there is room for 1. "
        "Blocked by: fewer than 8 free NPUs (1 node)."
    )
    assert refusal.nodes == {
        "a": "the rest of the gang does not fit",
        "b": "fewer than 8 free NPUs",
    }


def test_a_type_mismatch_names_both_values():
    request = job(shape(8, selector=(("accelerator-type", "module-910b-8"),)))
    reason = refused(request, cluster(node("a", kind="module"))).reason
    assert "'module-910b-8'" in reason
    assert "'module'" in reason


def test_distributed_910_pods_take_separate_nodes_but_310_pods_share():
    assert refused(job(2, 2), cluster(node("a"))).code == "one-per-node"
    pod = shape(2, "huawei.com/Ascend310")
    assert hosts(job(pod, pod), cluster(node("a", resource=pod.resource))) == ["a", "a"]


def test_distributed_jobs_need_the_network_list():
    nodes = cluster(node("a"), node("b", network_unhealthy=None))
    assert refused(job(8, 8), nodes).code == "network"


def test_each_member_keeps_its_own_selector():
    master = shape(8, selector=(("disk", "fast"),))
    nodes = cluster(node("a", labels={"disk": "fast"}), node("b"))
    assert hosts(job(8, master, 0), nodes) == ["b", "a", "a"]


def test_refused_nodes_are_matched_around():
    request = job(8, 8)
    second = replace(request.members[1], refused=frozenset("b"))
    request = replace(request, members=(request.members[0], second))
    assert hosts(request, cluster(node("a"), node("b"))) == ["b", "a"]


def test_anti_affinity_works_in_both_directions_and_across_zones():
    nodes = cluster(*(node(n, labels={"zone": z}) for n, z in zip("abc", "112", strict=True)))
    repelling = shape(1, anti_affinity=repel("zone"))
    assert hosts(job(repelling), run(nodes, "ns/x", {"a": [0]}, labels=WEB)) == ["c"]
    assert hosts(job(1, labels=WEB), run(nodes, "ns/x", {"a": [0]}, shape=repelling)) == ["c"]
    assert hosts(job(repelling, repelling, labels=WEB), nodes) == ["a", "c"]
    assert refused(job(*[repelling] * 3, labels=WEB), nodes).code == "anti-affinity"


def test_ranks_return_to_their_nodes_and_avoided_nodes_come_last():
    nodes = cluster(*map(node, "abcd"))
    layout = {0: "d", 1: "gone", 2: "b"}
    assert hosts(job(8, 8, 8, layout=layout, avoid=frozenset("a")), nodes) == ["d", "c", "b"]
    assert "a" in hosts(job(8, 8, 8, 8, avoid=frozenset("a")), nodes)


def test_ranking_agrees_with_the_plan_and_explains_the_rest():
    nodes = cluster(node("a"), node("b", [0, 1]), node("c", []), node("d"), node("e", [0]))
    ranking = rank_nodes(job(1), nodes, DEFAULT, ["d", "c", "b", "a", "new"])
    assert [placement.node for placement in ranking.placements] == ["b", "a", "d"]
    assert ranking.refused == {"c": "no free NPU", "new": "node is not known yet"}
    assert rank_nodes(job(1), nodes, DEFAULT, nodes).placements[0] == planned(job(1), nodes)[0]
    assert rank_nodes(job(1), nodes, DEFAULT, "c").refusal.code == "chips"
    assert rank_nodes(job(3), nodes, DEFAULT, "a").refusal.permanent


def test_likeness_ignores_names_and_noise():
    assert node_signature(node("a", load=0.5)) == node_signature(node("b", load=0.51))
    others = [
        node("b", [0]),
        node("b", kind="card"),
        node("a", reservations=hold()),
        node("b", load=0.9),
    ]
    assert node_signature(node("a")) not in map(node_signature, others)
