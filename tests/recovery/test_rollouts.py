"""Which old group gives way to a rolling update that has no room."""

from dataclasses import replace

import pytest

from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.rollouts import Update, group_to_replace
from npu_core.recovery.situation import NodeView, Situation
from npu_core.recovery.step import step
from npu_core.shapes import Shape
from npu_core.workloads import Gang, Pod, SchedulerRefusal, Workload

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
        [OLD, STUCK | {"obstruction": SchedulerRefusal.EVERY_NODE}],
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
    assert (int(found[0].part) if found else None) == want


@pytest.mark.parametrize("updating", [True, False])
def test_an_update_keeps_a_leaving_groups_chips_from_younger_jobs_only(updating):
    leaving = group(1, "old", node="n", chips=0xFF, terminating=True)
    gang = replace(leaving, workload=Workload("ml/s", "s", 2, created=50, updating=updating))
    hold = step(None, Situation(gang, {"n": NodeView()}), 100, RecoveryPolicy()).state.reservation
    assert bool(hold) == updating
    if hold:
        assert hold.chips == {"n": 0xFF}
        assert hold.bars("ml/job", 0, 60) and not hold.bars("ml/s:2", 0, 49.99)
