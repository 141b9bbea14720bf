from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core.nodes import Reservation, Taint, vacate
from npu_core.placement.planner import plan
from npu_core.plans import Plan
from npu_core.scheduling.rebalance import RebalancePolicy, fragmentation, propose
from tests.placement.builders import DEFAULT, bound, cluster, hosts, job, node, started

HOT = {"npusched.io/pressure-thermal": "true"}
JOBS = [job(2, name="ns/x"), job(2, name="ns/y")]
RULES = RebalancePolicy()


def scattered(**changes):
    nodes = cluster(node("a"), node("b"))
    for request, host in zip(JOBS, "ab", strict=True):
        nodes = started(replace(request, layout={0: host}), nodes)
    return {name: replace(each, **changes.get(name, {})) for name, each in nodes.items()}


def moved(move, request, nodes):
    nodes = {k: vacate(n, [t for t in n.tenants if t.job == move.job]) for k, n in nodes.items()}
    return bound(request, move.plan.placements, nodes)


def test_one_move_frees_a_ring_and_a_node():
    nodes = scattered()
    (move,) = propose(JOBS, nodes, DEFAULT, replace(RULES, max_concurrent_moves=2), frozenset())
    assert (move.sources, move.targets, move.gain) == (("a",), ("b",), 2.5)
    after = moved(move, JOBS[0], nodes)
    assert hosts(job(8), after) == ["a"]
    assert propose(JOBS, after, DEFAULT, RULES, frozenset()) == ()
    assert (fragmentation(nodes, DEFAULT), fragmentation(after, DEFAULT)) == (
        1,
        pytest.approx(1 / 3),
    )


def test_a_node_is_freed_for_the_job_that_it_is_kept_for():
    kept = Reservation("ns/whole", "waiting", 1e12, {"a": 0xFF}, created=-1)
    (move,) = propose(JOBS, scattered(a={"holds": (kept,)}), DEFAULT, RULES, frozenset())
    assert (move.sources, move.targets, move.gain) == (("a",), ("b",), 2.5)


STILL = {
    "too little gain": (scattered(), replace(RULES, min_gain=3), ""),
    "cordoned": (scattered(b={"taints": (Taint("node.kubernetes.io/unschedulable"),)}), RULES, ""),
    "not ready": (scattered(a={"ready": False}), RULES, ""),
    "under repair": (scattered(), RULES, "a"),
    "both pressured": (scattered(a={"labels": HOT}, b={"labels": HOT}), RULES, ""),
}


@pytest.mark.parametrize(("nodes", "rules", "busy"), STILL.values(), ids=list(STILL))
def test_nothing_moves(nodes, rules, busy):
    assert propose(JOBS, nodes, DEFAULT, rules, frozenset(busy)) == ()


def test_leaving_a_pressured_node_counts():
    (move,) = propose(JOBS, scattered(b={"labels": HOT}), DEFAULT, RULES, frozenset())
    assert (move.job, move.parts["relief"]) == ("ns/y", 1)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True), st.sampled_from([0, 0.25]), st.integers(1, 3))
def test_rebalancing_settles(random, restart, concurrent):
    names = "abcdef"
    nodes = cluster(*(node(n, labels=HOT if random.random() < 0.2 else {}) for n in names))
    jobs = {}
    for index in range(random.randint(2, 12)):
        request = job(*[random.choice([1, 2, 4])] * random.choice([1, 1, 2]), name=f"ns/{index}")
        anywhere = replace(request, layout=dict(enumerate(random.sample(names, 2))))
        if isinstance(result := plan(anywhere, nodes, DEFAULT), Plan):
            nodes, jobs[request.job] = bound(request, result.placements, nodes), request
    rules = RebalancePolicy(min_gain=0, restart=restart, max_concurrent_moves=concurrent)
    seen = []
    while moves := propose(list(jobs.values()), nodes, DEFAULT, rules, frozenset()):
        for move in moves:
            nodes = moved(move, jobs[move.job], nodes)
        state = {(t.key, name, t.chips) for name, each in nodes.items() for t in each.tenants}
        assert state not in seen
        seen.append(state)
        assert len(seen) < 30
