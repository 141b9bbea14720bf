"""Preemption, accumulation and advice."""

from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core.nodes import Reservation, vacate
from npu_core.options import Options
from npu_core.placement.explain.advice import smallest_change
from npu_core.placement.planner import plan
from npu_core.plans import Plan
from npu_core.scheduling.preemption import search as preemption
from npu_core.scheduling.preemption.search import choose_victims
from npu_core.scheduling.reservations.gathering import accumulate
from npu_core.shapes import Taint
from npu_core.snapshot import Running
from tests.placement.builders import DEFAULT, bound, cluster, job, node, run, super_pods

ALL = range(8)


def busy(nodes=None, **jobs):
    nodes = nodes or cluster(*map(node, sorted({host for at in jobs.values() for host in at})))
    for name, where in jobs.items():
        nodes = run(nodes, name, where)
    return nodes


def victims(request, nodes, allowed=(), **details):
    names = {tenant.job for each in nodes.values() for tenant in each.tenants}
    running = {n: Running(n, **details.get(n, {})) for n in names if details.get(n, {}) is not None}
    found = choose_victims(replace(request, priority=10), nodes, running, dict(allowed), DEFAULT)
    return found and "".join(found.victims)


PAIR = busy(x={"a": ALL}, y={"b": [0]})
PREEMPTIONS = {
    "fewest NPUs": (job(8), PAIR, {}, "y"),
    "lowest priority before fewest NPUs": (job(8), PAIR, {"y": {"priority": 5}}, "x"),
    "never an equal": (job(8, 8), PAIR, {"y": {"priority": 10}}, None),
    "never an unknown job": (job(8), PAIR, {"y": None}, "x"),
    "only if it then fits": (job(8, 8, 8), PAIR, {}, None),
    "not if it fits already": (job(4), PAIR, {}, None),
    "a spent budget": (job(8), PAIR, {"y": {"budgets": {"pdb": 1}}}, "x"),
    "the youngest": (job(8), busy(x={"a": ALL}, y={"b": ALL}), {"y": {"created": 9}}, "y"),
    "one ring": (job(4), busy(x={"a": [0, 1]}, y={"a": [2]}, z={"a": [4]}), {}, "z"),
    "one wide job for a wide gang": (
        job(8, 8),
        busy(w={"a": range(5), "b": range(5)}, x={"c": ALL}, y={"d": ALL}),
        {},
        "w",
    ),
    "within one super-pod": (
        job(16, 16, options=Options(sp_block=32)),
        busy(super_pods(2, 2), x={"s0-0": [0]}, y={"s0-1": ALL}, z={"s1-0": [0, 1]}),
        {},
        "z",
    ),
}


@pytest.mark.parametrize("exact", [0, preemption.EXACT_GANGS], ids=["greedy", "exact"])
@pytest.mark.parametrize("name", PREEMPTIONS)
def test_victims(name, exact, monkeypatch):
    monkeypatch.setattr(preemption, "EXACT_GANGS", exact)
    request, nodes, details, want = PREEMPTIONS[name]
    assert victims(request, nodes, **details) == want


def test_a_budget_is_shared_between_victims():
    covered = dict.fromkeys("xy", {"budgets": {"pdb": 1}})  # noqa: RUF024
    assert victims(job(8, 8), PAIR, {"pdb": 1}, **covered) is None
    assert victims(job(8, 8), PAIR, {"pdb": 2}, **covered) == "xy"


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True), st.integers(3, 16))
def test_victims_are_minimal_and_among_few_the_cheapest(random, count):
    nodes, sizes = cluster(*map(node, "abcd")), {}
    for name in "ABCDEFGHIJKLMNOP"[:count]:
        other = job(*[random.choice([1, 1, 2, 4])] * random.choice([1, 1, 2]), name=name)
        other = replace(other, avoid=frozenset(random.sample("abcd", 2)))
        if isinstance(result := plan(other, nodes, DEFAULT), Plan):
            nodes = bound(other, result.placements, nodes)
            sizes[name] = sum(member.shape.count for member in other.members)
    request = job(*[random.choice([4, 8])] * random.randint(1, 4))

    def fits(gone):
        left = {k: vacate(n, [t for t in n.tenants if t.job in gone]) for k, n in nodes.items()}
        return isinstance(plan(request, left, DEFAULT), Plan)

    chosen = set(victims(request, nodes) or "")
    assert fits(chosen)
    assert not any(fits(chosen - {name}) for name in chosen)
    if len(sizes) <= 7:
        sets = (each for n in range(len(sizes)) for each in combinations(sizes, n))
        cost = sum(map(sizes.get, chosen))
        assert not any(fits(each) for each in sets if sum(map(sizes.get, each)) < cost)


def test_a_hold_takes_free_nodes_then_the_emptiest():
    nodes = busy(cluster(*map(node, "abcd")), x={"a": ALL}, y={"b": [0, 1]}, z={"c": [0]})
    assert accumulate(job(8, 8), nodes, DEFAULT, {}) == {"c": 0xFF, "d": 0xFF}
    assert accumulate(job(*[8] * 5), nodes, DEFAULT, {}) is None


def test_a_hold_stays_put_among_equals():
    nodes = busy(x={"a": ALL}, y={"b": ALL}, z={"c": ALL})
    assert accumulate(job(8), nodes, DEFAULT, {"c": 0xFF}) == {"c": 0xFF}


def test_a_hold_takes_only_the_ring_that_is_nearest_to_free():
    assert accumulate(job(4), busy(x={"a": [0, 1]}, y={"a": [4]}), DEFAULT, {}) == {"a": 0xF0}


CORDON = (Taint("node.kubernetes.io/unschedulable"),)
HOLD = (Reservation("ns/x", "recovery", 9, {"a": 1}),)
ADVICE = {
    "Nothing: the job fits now.": (job(8), cluster(node("a"))),
    "Heal Ascend910-7 on a.": (job(8), cluster(node("a", range(7), unhealthy=0x80))),
    "Uncordon b.": (
        job(8, 8),
        cluster(node("a"), node("b", taints=CORDON), node("c", taints=CORDON)),
    ),
    "Wait for the recovery hold of 'ns/x' to end.": (job(8), cluster(node("a", reservations=HOLD))),
    "Wait for 'y' to finish.": (job(8), PAIR),
    "Uncordon a, then wait for 'x' to finish.": (
        job(8),
        busy(cluster(node("a", taints=CORDON)), x={"a": [0]}),
    ),
    "Add 2 nodes like a.": (job(8, 8, 8), cluster(node("a"))),
    "Add at least 19999 nodes like a.": (job(*[8] * 20_000), cluster(node("a"))),
    "or add over 512 nodes like a.": (job(*[1] * 514), cluster(node("a"))),
    "Add 1 node like a.": (
        replace(job(8), job="web:1"),
        busy(cluster(node("a")), web={"a": [0]}),
    ),
    "allows 1, 2, 4 or 8.": (job(3), cluster(node("a"))),
}


@pytest.mark.parametrize("want", ADVICE)
def test_advice(want):
    assert smallest_change(*ADVICE[want], DEFAULT).endswith(want)
