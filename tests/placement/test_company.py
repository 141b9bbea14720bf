"""Pod affinity, topology spread and host ports, and refusals that need no search."""

from collections import Counter
from dataclasses import replace
from itertools import permutations, product
from random import Random

import pytest

from npu_core.nodes import Reservation
from npu_core.placement.explain.advice import smallest_change
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Plan
from npu_core.scheduling.preemption.search import choose_victims
from npu_core.shapes import HostPort, PodTerm, Requirement, Spread
from npu_core.snapshot import Running
from tests.placement.builders import DEFAULT, cluster, hosts, job, node, refused, run, shape

WEB = {"app": "web"}
ONE_STEP = PlacementPolicy(search_steps=1)


def term(key="zone", app="web"):
    return PodTerm((Requirement("app", "In", (app,)),), ("ns",), key)


def zones(*sizes):
    return cluster(
        *(
            node(f"{zone}{at}", labels={"zone": zone})
            for zone, size in zip("abcd", sizes, strict=False)
            for at in range(size)
        )
    )


def in_zones(request, nodes, policy=DEFAULT):
    return "".join(name[0] for name in hosts(request, nodes, policy))


def unequal(pods, **fields):
    return job(*(shape(8, cpu=1 + at, **fields) for at in range(pods)), labels=WEB)


NEAR, SPREAD = {"pod_affinity": (term(),)}, {"spread": (Spread(term()),)}
COUNTED = {
    "anti-affinity": (unequal(5, anti_affinity=(term(),)), zones(20, 20, 20, 20)),
    "spread": (unequal(6, **SPREAD), zones(1, 20, 20)),
    "host-port": (
        job(*(shape(0, cpu=n, host_ports=(HostPort(80),)) for n in (1, 2, 3)), labels=WEB),
        zones(2),
    ),
    "pod-affinity": (unequal(5, **NEAR), zones(4, 4, 4, 4)),
}


@pytest.mark.parametrize("code", COUNTED)
def test_gangs_that_cannot_fit_are_refused_without_a_search(code):
    refusal = refused(*COUNTED[code], ONE_STEP)
    assert (refusal.code, refusal.gave_up) == (code, False)


def test_zones_are_matched_to_pods_that_repel_each_other():
    nodes = zones(9, 30)
    picky = shape(4, selector=(("zone", "a"),), anti_affinity=(term(),))
    request = job(shape(8, anti_affinity=(term(),)), picky, labels=WEB)
    assert in_zones(request, nodes, ONE_STEP) == "ba"


def test_a_gang_gathers_in_the_tightest_zone_that_holds_it():
    assert in_zones(job(*[shape(8, **NEAR)] * 3, labels=WEB), zones(2, 9, 3, 2)) == "ccc"


def test_affinity_follows_running_pods():
    nodes = run(zones(3, 3), "ns/x", {"b0": [0]}, labels=WEB)
    assert in_zones(job(*[shape(8, **NEAR)] * 2, labels=WEB), nodes) == "bb"
    assert refused(job(*[shape(8, **NEAR)] * 3, labels=WEB), nodes).code == "pod-affinity"
    assert refused(job(shape(8, **NEAR)), zones(1)).code == "pod-affinity"


def test_workers_follow_their_leader():
    request = job(shape(8, **NEAR), shape(8, **NEAR), 0)
    leader = replace(request.members[2], labels=WEB)
    assert in_zones(replace(request, members=(*request.members[:2], leader)), zones(1, 2)) == "bbb"


def test_preemption_spares_the_pod_that_attracts():
    nodes = run(run(zones(2), "ns/db", {"a0": [0]}, labels=WEB), "ns/x", {"a1": range(8)})
    running = {name: Running(name) for name in ("ns/db", "ns/x")}
    found = choose_victims(job(shape(8, **NEAR), priority=1), nodes, running, {}, DEFAULT)
    assert found.victims == ("ns/x",)


def test_spread_holds_after_each_rank():
    assert in_zones(job(*[shape(8, **SPREAD)] * 7, labels=WEB), zones(5, 5, 5)) == "abcabca"


def test_spread_counts_running_pods_and_missing_domains():
    nodes = run(zones(3, 3), "ns/x", {"a0": [0], "a1": [0]}, labels=WEB)
    assert in_zones(job(*[shape(8, **SPREAD)] * 2, labels=WEB), nodes) == "bb"
    three = shape(8, spread=(Spread(term(), min_domains=3),))
    assert refused(job(*[three] * 3, labels=WEB), zones(3, 3)).code == "spread"


PORTS = {
    "the same": (HostPort(80), False),
    "one address of all": (HostPort(80, address="10.0.0.1"), False),
    "another protocol": (HostPort(80, "UDP"), True),
    "another number": (HostPort(81), True),
}


@pytest.mark.parametrize(("port", "fits"), PORTS.values(), ids=list(PORTS))
def test_host_ports(port, fits):
    nodes = run(zones(1), "other/x", {"a0": [0]}, shape=shape(1, host_ports=(HostPort(80),)))
    assert isinstance(plan(job(shape(1, host_ports=(port,))), nodes, DEFAULT), Plan) == fits


def kube_scheduler_admits(zone, running, pod, every_zone):
    """`running` counts the matching pods in each zone. All pods here match."""
    if pod.pod_affinity and running.total() and not running[zone]:
        return False
    skew = running[zone] + 1 - min(running[each] for each in every_zone)
    return all(skew <= each.max_skew for each in pod.spread)


def in_some_order(pairs, running, every_zone):
    return any(
        all(
            kube_scheduler_admits(
                zone, running + Counter(z for _, z in order[:at]), pod, every_zone
            )
            for at, (pod, zone) in enumerate(order)
        )
        for order in permutations(pairs)
    )


def test_against_a_model_of_kube_scheduler():
    outcomes = Counter()
    for seed in range(150):
        random = Random(seed)
        nodes = zones(*(random.randint(1, 2) for _ in range(3)))
        busy = [name for name in nodes if random.random() < 0.2]
        nodes = run(nodes, "ns/x", dict.fromkeys(busy, range(8)), labels=WEB)
        rule = random.choice([NEAR, SPREAD, {"spread": (Spread(term(), 2),)}])
        pods = [shape(8, cpu=random.choice([1, 2]), **rule) for _ in range(random.randint(2, 4))]
        running, free = Counter(name[0] for name in busy), [n for n in nodes if n not in busy]
        exists = any(
            in_some_order(list(zip(pods, chosen, strict=True)), running, "abc")
            for chosen in product("abc", repeat=len(pods))
            if Counter(chosen) <= Counter(name[0] for name in free)
        )
        result = plan(job(*pods, labels=WEB), nodes, DEFAULT)
        assert isinstance(result, Plan) == exists, (seed, result)
        outcomes[exists] += 1
        if exists:
            pairs = [(each.member.shape, each.node[0]) for each in result.placements]
            assert in_some_order(pairs, running, "abc"), seed
    assert min(outcomes[True], outcomes[False]) > 30


def test_advice_names_no_job_of_another_namespace():
    nodes = run(run(zones(2), "secret/x", {"a0": [0]}), "ns/own", {"a1": [0]})
    advice = smallest_change(job(8, 8), nodes, DEFAULT)
    assert advice == "Wait for 'ns/own' and 1 job of another namespace to finish."
    held = cluster(node("a", reservations=(Reservation("secret/x", "waiting", 9, {"a": 0xFF}),)))
    assert "secret" not in smallest_change(job(8), held, DEFAULT) + refused(job(8), held).reason
