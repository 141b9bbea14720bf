"""What a drain or a move restarts, and where that goes."""

from collections import Counter
from dataclasses import replace

import pytest

from npu_core.nodes import Reservation
from npu_core.options import Options
from npu_core.recovery.elastic import largest_fit
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.state import GangState
from npu_core.scheduling.moves import Mover, Obstacle
from npu_core.workloads import Gang, Pod, Ref, Seat
from tests.placement.builders import DEFAULT, run, shape, super_pods

WHOLE = shape(16)
BLOCKS = Options(sp_block=32, pod_rescheduling=True)
FOUR = ["s0-0", "s0-1", "s1-0", "s1-1"]


def running(nodes, hosts, options=BLOCKS, name="ns/job", **fields):
    """A gang with one rank on each host, and the cluster with it."""
    pods = tuple(
        Pod(f"{name}@{host}", host, "ns", WHOLE, host, "Running", chips=0xFFFF, block=rank // 2)
        for rank, host in enumerate(hosts)
    )
    fields = {"owner": Ref("batch/v1", "Job", name, name), "options": options, **fields}
    ranks, size = {pod.uid: rank for rank, pod in enumerate(pods)}, len(pods)
    seats = tuple(Seat(str(rank), rank, "", WHOLE) for rank in range(size))
    gang = Gang(
        name, "ns", name, name, pods, size=size, npu_pods=size, seats=seats, ranks=ranks, **fields
    )
    return gang, run(nodes, name, dict.fromkeys(hosts, range(16)))


def mover(nodes, closed=(), allowed=9):
    def covering(pods):
        return Counter("ns/budget" for _ in pods)

    return Mover(
        nodes, DEFAULT, RecoveryPolicy(), {"ns/budget": allowed}, covering, frozenset(closed)
    )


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
    [departure] = mover(nodes, [node]).drain([(gang, None)])
    assert ([pod.node for pod in departure.pods], departure.obstacle) == (pods, None)
    assert set(departure.hold().chips) == (to or set(FOUR))


def test_two_gangs_are_never_sent_to_the_same_chips_and_priority_chooses_first():
    low, nodes = running(super_pods(3), ["s0-0"], Options(), "ns/low")
    high, nodes = running(nodes, ["s0-1"], Options(), "ns/high", priority=1)
    first, second = mover(nodes, ["s0-0", "s0-1"]).drain([(low, None), (high, None)])
    assert (first.gang, set(first.hold().chips), second.destination) == (high, {"s0-2"}, None)


def test_a_budget_is_shared_by_all_that_leave():
    one, nodes = running(super_pods(4), ["s0-0"], Options(), "ns/a")
    other, nodes = running(nodes, ["s0-1"], Options(), "ns/b")
    found = mover(nodes, ["s0-0", "s0-1"], allowed=1).drain([(one, None), (other, None)])
    assert [each.budgets for each in found] == [(), ("ns/budget",)]


def test_instances_that_share_a_gang_leave_one_by_one_under_a_tight_budget():
    gang, nodes = running(super_pods(4), FOUR[:2], Options(pod_only=True))
    [departure] = mover(nodes, FOUR[:2], allowed=1).drain([(gang, None)])
    assert (len(departure.pods), departure.obstacle) == (1, None)


BUSY = GangState("ns/job", hold=Reservation("ns/job", "recovery", 1))
OBSTACLES = {
    Obstacle.BARE: ({"owner": None}, None, 2),
    Obstacle.WOULD_FAIL: ({"last_life": True}, None, 2),
    Obstacle.BUSY: ({}, BUSY, 2),
    Obstacle.NO_ROOM: ({}, None, 1),
    None: ({}, None, 2),
}


@pytest.mark.parametrize("want", OBSTACLES)
def test_what_stops_a_move(want):
    fields, state, size = OBSTACLES[want]
    gang, nodes = running(super_pods(size), ["s0-0"], Options(), **fields)
    assert mover(nodes).move(gang, state, gang.pods[0]).obstacle is want


@pytest.mark.parametrize(("sizes", "want"), [((2, 1), None), ((2, 3), 4), ((2, 2, 2), 6)])
def test_an_elastic_job_grows_by_whole_blocks(sizes, want):
    gang, nodes = running(super_pods(*sizes), FOUR[:2])
    plan = largest_fit(replace(gang, replicas=2), nodes, DEFAULT, range(3, 7))
    assert (plan and len(plan.placements)) == want


def test_ranks_never_just_swap_nodes():
    gang, nodes = running(super_pods(2), FOUR[:2], Options())
    assert mover(nodes).move(gang, None, gang.pods[1]).obstacle is Obstacle.NO_ROOM
