"""What is read from kube-scheduler's sentence about a pod that it could not place."""

import pytest

from npu_cluster.decode.refusals import read_scheduler_refusal
from npu_core.workloads import SchedulerRefusal

FULL = "Insufficient huawei.com/Ascend910"
CAUSES = {
    f"8 {FULL}.": SchedulerRefusal.NONE,
    f"1 node(s) had untolerated taint {{a: b}}, 7 {FULL}.": SchedulerRefusal.NONE,
    "8 node(s) didn't have free ports for the requested pod ports.": SchedulerRefusal.NONE,
    "8 Needs room for 2 pods of 8 NPUs; there is room for 1.": SchedulerRefusal.NONE,
    'persistentvolumeclaim "dta" not found.': SchedulerRefusal.EVERY_NODE,
    'persistentvolumeclaim "taint" not found.': SchedulerRefusal.EVERY_NODE,
    "pod has unbound immediate PersistentVolumeClaims.": SchedulerRefusal.EVERY_NODE,
    'could not find ResourceClaim "ns/gpu".': SchedulerRefusal.EVERY_NODE,
    "8 node(s) didn't match PersistentVolume's node affinity.": SchedulerRefusal.EVERY_NODE,
    f"2 node(s) had volume node affinity conflict, 6 {FULL}.": SchedulerRefusal.SOME_NODES,
    f"1 node(s) exceed max volume count, 7 {FULL}.": SchedulerRefusal.SOME_NODES,
}


@pytest.mark.parametrize(("causes", "expected"), CAUSES.items())
def test_causes(causes, expected):
    condition = {"reason": "Unschedulable", "message": f"0/8 nodes are available: {causes}"}
    assert read_scheduler_refusal(condition) is expected


def test_an_error_is_no_verdict():
    condition = {"reason": "SchedulerError", "message": "0/8 nodes are available: timed out"}
    assert read_scheduler_refusal(condition) is read_scheduler_refusal({}) is SchedulerRefusal.NONE
