"""Which old group gives way to a rolling update that has no room."""

import pytest

from npu_core.nodes import Reservation
from npu_core.scheduling.reservations.keeping import with_lost_pods
from npu_core.scheduling.rollouts import Update, group_to_replace
from npu_core.shapes import Shape
from npu_core.workloads import Gang, Pod, SchedulerRefusal

OLD = {"revision": "old", "node": "n"}
NEW = {"revision": "new", "node": "n"}
STUCK = {"revision": "new", "unschedulable": "no room"}

# Name -> the leaders from index 0, the partition, and the group that goes.
CASES = {
    "the highest old one": ([OLD, OLD, OLD, STUCK], 2, 2),
    "the next, once the set allows it": ([OLD, OLD, STUCK, NEW], 1, 1),
    "none beyond maxUnavailable": ([OLD, OLD, STUCK, NEW], 2, None),
    "none with maxUnavailable 0": ([OLD, OLD, OLD, STUCK], 3, None),
    "none while the surge has room": ([OLD, OLD, OLD, NEW], 2, None),
    "none for a group that has just come": ([OLD, STUCK | {"created": 99}], 0, None),
    "none for a missing volume": (
        [OLD, STUCK | {"scheduler_refusal": SchedulerRefusal.EVERY_NODE}],
        0,
        None,
    ),
    "one at a time": ([OLD, OLD | {"terminating": True}, STUCK], 0, None),
}


def group(index, revision, **fields):
    leader = Pod(
        "leader", "p", "ml", Shape(), labels={"controller-revision-hash": revision}, **fields
    )
    return Gang(
        f"ml/s:{index}", "ml", "s", "", (leader,), seat_of={"leader": "leader/0"}, part=str(index)
    )


@pytest.mark.parametrize(("leaders", "partition", "want"), CASES.values(), ids=list(CASES))
def test_group_to_replace(leaders, partition, want):
    groups = {index: group(index, **each) for index, each in enumerate(leaders)}
    found = group_to_replace(Update(groups, partition, "new"), now=100)
    assert (int(found.part) if found else None) == want


def test_a_leaving_groups_chips_are_kept_for_any_group_of_its_workload():
    gang = group(1, "old", node="n", chips=0xFF, terminating=True)
    kept = with_lost_pods(Reservation(gang.id, "replacement", 9), gang, gang.pods, {})
    assert kept.chips == {"n": 0xFF}
    assert kept.bars("ml/job", 10**9) and not kept.bars("ml/s:2", 0)
