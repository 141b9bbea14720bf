"""Which moves win back whole rings and nodes."""

from collections import defaultdict
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core.nodes import CORDON, Reservation, vacate
from npu_core.orders import REBALANCED
from npu_core.placement.planner import plan
from npu_core.placement.policy import RebalancePolicy
from npu_core.plans import Plan
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.disruption import CannotStop
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.rebalance import fragmentation
from npu_core.scheduling.requests import restart_request
from npu_core.shapes import Taint
from npu_core.snapshot import MoveRequest, Snapshot
from npu_core.workloads import Gang, Pod
from tests.placement.builders import DEFAULT, bound, cluster, hosts, job, node, started

HOT = {"npusched.io/pressure-thermal": "true"}
JOBS = [job(2, name="ns/x"), job(2, name="ns/y")]


def scattered(**changes):
    nodes = cluster(node("a"), node("b"))
    for request, host in zip(JOBS, "ab", strict=True):
        nodes = started(replace(request, layout={0: host}), nodes)
    return {name: replace(each, **changes.get(name, {})) for name, each in nodes.items()}


def propose(nodes, cannot_stop=None, returning=None, **policy):
    """Every gang on the nodes is movable. `cannot_stop` says why some may not be stopped."""
    pods = defaultdict(list)
    for each in nodes.values():
        for t in each.tenants:
            pods[t.job].append(Pod(t.key, t.key, "ns", t.shape, each.name, chips=t.chips))
    requests = []
    for name, own in pods.items():
        ranks = {pod.uid: rank for rank, pod in enumerate(own)}
        gang = Gang(name, "ns", name, name, tuple(own), npu_pods=len(own), ranks=ranks)
        requests.append(MoveRequest(gang, REBALANCED, gang.pods, (cannot_stop or {}).get(name)))
    snapshot = Snapshot(nodes, moves=requests, returning=returning or {})
    return cycle(snapshot, Memory(), SchedulingPolicy(rebalance=RebalancePolicy(**policy)), 0).moves


def moved(move, nodes):
    gang = move.request.gang
    nodes = {k: vacate(n, [t for t in n.tenants if t.job == gang.id]) for k, n in nodes.items()}
    return bound(restart_request(gang, ()), move.destination.placements, nodes)


def route(move):
    return move.sources, move.targets, sum(move.gains.values())


def test_one_move_frees_a_ring_and_a_node():
    nodes = scattered()
    (move,) = propose(nodes, max_concurrent_moves=2)
    assert route(move) == (["a"], ["b"], 2.5)
    after = moved(move, nodes)
    assert (hosts(job(8), after), propose(after)) == (["a"], [])
    assert fragmentation(nodes, DEFAULT) == 1
    assert fragmentation(after, DEFAULT) == pytest.approx(1 / 3)


def test_a_node_is_freed_for_the_job_that_it_is_kept_for():
    kept = Reservation("ns/whole", "waiting", 1e12, {"a": 0xFF})
    assert list(map(route, propose(scattered(a={"reservations": (kept,)})))) == [
        (["a"], ["b"], 2.5)
    ]


@pytest.mark.parametrize("why", [CannotStop.WOULD_FAIL, CannotStop.RESTARTING])
def test_a_move_that_may_not_be_made_gives_way_to_the_next_best(why):
    assert list(map(route, propose(scattered(), {"ns/x": why}))) == [(["b"], ["a"], 2.5)]


STILL = {
    "too little gain": (scattered(), {"min_gain": 3}),
    "cordoned": (scattered(b={"taints": (Taint(CORDON),)}), {}),
    "not ready": (scattered(a={"ready": False}), {}),
    "under repair": (
        scattered(),
        {"returning": {"ns/z": Reservation("ns/z", "recovery", 9, avoid=("a",))}},
    ),
    "both pressured": (scattered(a={"labels": HOT}, b={"labels": HOT}), {}),
}


@pytest.mark.parametrize(("nodes", "options"), STILL.values(), ids=list(STILL))
def test_nothing_moves(nodes, options):
    assert propose(nodes, **options) == []


def test_leaving_a_pressured_node_counts():
    (move,) = propose(scattered(b={"labels": HOT}))
    assert (move.request.gang.id, move.gains["relief"]) == ("ns/y", 1)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True), st.sampled_from([0, 0.25]), st.integers(1, 3))
def test_rebalancing_settles(random, restart, concurrent):
    names = "abcdef"
    nodes = cluster(*(node(n, labels=HOT if random.random() < 0.2 else {}) for n in names))
    for index in range(random.randint(2, 12)):
        request = job(*[random.choice([1, 2, 4])] * random.choice([1, 1, 2]), name=f"ns/{index}")
        anywhere = replace(request, layout=dict(enumerate(random.sample(names, 2))))
        if isinstance(result := plan(anywhere, nodes, DEFAULT), Plan):
            nodes = bound(request, result.placements, nodes)
    seen = []
    while moves := propose(nodes, min_gain=0, restart=restart, max_concurrent_moves=concurrent):
        for move in moves:
            nodes = moved(move, nodes)
        state = {(t.key, name, t.chips) for name, each in nodes.items() for t in each.tenants}
        assert state not in seen
        seen.append(state)
        assert len(seen) < 30
