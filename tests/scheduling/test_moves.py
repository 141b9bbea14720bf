"""What a drain or a move restarts, and where that goes."""

from dataclasses import replace

import pytest

from npu_core.options import Options
from npu_core.orders import DRAINED, GROWN, MOVED
from npu_core.recovery.state import GangState, Incident
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.disruption import Budget, Budgets, CannotStop, exceeded_budgets
from npu_core.scheduling.eligibility import Standing
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.shapes import Requirement
from npu_core.snapshot import MoveRequest, Snapshot
from npu_core.workloads import Gang, Pod, Ref, Seat
from tests.placement.builders import run, shape, super_pods

WHOLE = shape(16)
BLOCKS = Options(sp_block=32, pod_rescheduling=True)
FOUR = ["s0-0", "s0-1", "s1-0", "s1-1"]


def running(nodes, hosts, options=BLOCKS, name="ns/job", **fields):
    """A gang with one rank on each host, and the cluster with it."""
    pods = tuple(
        Pod(
            f"{name}@{host}",
            host,
            "ns",
            WHOLE,
            host,
            "Running",
            chips=0xFFFF,
            block=rank // 2,
            ready=True,
        )
        for rank, host in enumerate(hosts)
    )
    fields = {"owner": Ref("batch/v1", "Job", name, name), "options": options, **fields}
    ranks, size = {pod.uid: rank for rank, pod in enumerate(pods)}, len(pods)
    seats = tuple(Seat(str(rank), rank, "", WHOLE) for rank in range(size))
    gang = Gang(
        name, "ns", name, name, pods, size=size, npu_pods=size, seats=seats, ranks=ranks, **fields
    )
    return gang, run(nodes, name, dict.fromkeys(hosts, range(16)))


def decide(nodes, requests, allowed=9, **policy):
    budgets = Budgets([Budget("ns/budget", (), allowed)])
    snapshot = Snapshot(nodes, budgets=budgets, moves=requests)
    return cycle(snapshot, Memory(), SchedulingPolicy(**policy), 1000).moves


def drain(nodes, closed, *gangs, allowed=9):
    def request(gang):
        pods = tuple(pod for pod in gang.pods if pod.node in closed)
        return MoveRequest(gang, DRAINED, pods, closed=frozenset(closed))

    return decide(nodes, list(map(request, gangs)), allowed)


def move(nodes, gang, pod, state=None):
    cannot_stop = Standing(state).cannot_stop(gang, gang.pods)
    [found] = decide(nodes, [MoveRequest(gang, MOVED, (pod,), cannot_stop, asked_on=pod.uid)])
    return found


# Name: the sizes of the super-pods, the options, the drained node, what restarts, and where.
DRAINS = {
    "one pod, within its super-pod": ((2, 3), BLOCKS, "s1-1", ["s1-1"], {"s1-2"}),
    "else its block": ((2, 2, 2), BLOCKS, "s1-1", FOUR[2:], {"s2-0", "s2-1"}),
    "rank 0 takes everyone": ((3, 2), BLOCKS, "s0-0", FOUR, {*FOUR[1:], "s0-2"}),
    "so does a job that cannot restart in part": (
        (2, 3),
        Options(sp_block=32),
        "s1-1",
        FOUR,
        {*FOUR[:3], "s1-2"},
    ),
    "with no room it stops whole": ((2, 2), BLOCKS, "s1-1", FOUR, set()),
}


@pytest.mark.parametrize(
    ("sizes", "options", "node", "pods", "to"), DRAINS.values(), ids=list(DRAINS)
)
def test_a_drain_restarts_the_least_that_has_a_place(sizes, options, node, pods, to):
    gang, nodes = running(super_pods(*sizes), FOUR, options)
    [departure] = drain(nodes, [node], gang)
    assert ([pod.node for pod in departure.pods], departure.refused) == (pods, None)
    assert set(departure.reservation.chips) == (to or set(FOUR))


def test_two_gangs_are_never_sent_to_the_same_chips_and_priority_chooses_first():
    low, nodes = running(super_pods(3), ["s0-0"], Options(), "ns/low")
    high, nodes = running(nodes, ["s0-1"], Options(), "ns/high", priority=1)
    first, second = drain(nodes, ["s0-0", "s0-1"], low, high)
    assert (first.request.gang, set(first.reservation.chips), second.destination) == (
        high,
        {"s0-2"},
        None,
    )


def test_a_budget_is_shared_by_all_that_leave():
    one, nodes = running(super_pods(4), ["s0-0"], Options(), "ns/a")
    other, nodes = running(nodes, ["s0-1"], Options(), "ns/b")
    found = drain(nodes, ["s0-0", "s0-1"], one, other, allowed=1)
    assert [each.budgets for each in found] == [(), ("ns/budget",)]


def test_instances_that_share_a_gang_leave_one_by_one_under_a_tight_budget():
    gang, nodes = running(super_pods(4), FOUR[:2], Options(pod_only=True))
    [departure] = drain(nodes, FOUR[:2], gang, allowed=1)
    assert (len(departure.pods), departure.refused) == (1, None)


BUSY = GangState("ns/job", incident=Incident(1, "pod-failed", 1))
REFUSALS = {
    CannotStop.BARE: ({"owner": None}, None, 2),
    CannotStop.WOULD_FAIL: ({"eviction_would_fail_job": True}, None, 2),
    CannotStop.RESTARTING: ({}, BUSY, 2),
    CannotStop.NO_ROOM: ({}, None, 1),
    None: ({}, None, 2),
}


@pytest.mark.parametrize("want", REFUSALS)
def test_what_stops_a_move(want):
    fields, state, size = REFUSALS[want]
    gang, nodes = running(super_pods(size), ["s0-0"], Options(), **fields)
    assert move(nodes, gang, gang.pods[0], state).refused is want


@pytest.mark.parametrize(("sizes", "want"), [((2, 1), None), ((2, 3), 4), ((2, 2, 2), 6)])
def test_an_elastic_job_grows_by_whole_blocks(sizes, want):
    gang, nodes = running(super_pods(*sizes), FOUR[:2])
    found = decide(
        nodes, [MoveRequest(replace(gang, replicas=2), GROWN, gang.pods, sizes=range(3, 7))]
    )
    assert [each.order.size for each in found] == [want] * bool(want)


def test_ranks_never_just_swap_nodes():
    gang, nodes = running(super_pods(2), FOUR[:2], Options())
    assert move(nodes, gang, gang.pods[1]).refused is CannotStop.NO_ROOM


def pod(labels="a", **fields):
    fields = {"phase": "Running", "ready": True} | fields
    return Pod("p", "p", "ns", WHOLE, "n", labels=dict.fromkeys(labels, "x"), **fields)


# Name: the pod, what its budget allows, whether that frees unready pods, and whether it may go.
EVICTIONS = {
    "within the budget": (pod(), 1, False, True),
    "over it": (pod(), 0, True, False),
    "not covered": (pod(""), 0, False, True),
    "not started": (pod(phase="Pending", ready=False), 0, False, True),
    "already leaving": (pod(terminating=True), 0, False, True),
    "unready, beside enough healthy pods": (pod(ready=False), 0, True, True),
    "unready, in a service that is short": (pod(ready=False), 0, False, False),
    "under two budgets": (pod("ab"), 1, True, False),
}


@pytest.mark.parametrize(("victim", "allowed", "frees", "want"), EVICTIONS.values(), ids=EVICTIONS)
def test_budgets_mean_what_they_do_to_the_eviction_api(victim, allowed, frees, want):
    budgets = Budgets(Budget(f"ns/{k}", (Requirement(k, "Exists"),), allowed, frees) for k in "ab")
    assert (not exceeded_budgets(budgets.cost([victim]), budgets.allowed)) == want
