"""What is read from kube-scheduler's sentence about a pod that it could not place."""

import pytest

from npu_cluster.decode.refusals import read_scheduler_refusal
from npu_core.workloads import SchedulerRefusal

FULL = "Insufficient huawei.com/Ascend910"
NONE, SOME, EVERY = SchedulerRefusal
CAUSES = {
    f"8 {FULL}.": NONE,
    f"1 node(s) had untolerated taint {{a: b}}, 7 {FULL}.": NONE,
    f"8 {FULL}. preemption: 0/8 nodes are available: 8 No preemption victims found.": NONE,
    "8 node(s) didn't have free ports for the requested pod ports.": NONE,
    "8 npusched: Needs room for 2 pods of 8 NPUs; there is room for 1.": NONE,
    f"1 npusched: its chips are cut into 1, 2 or 4, 7 {FULL}.": NONE,
    "pod has unbound immediate PersistentVolumeClaims.": NONE,
    f"2 node(s) had volume node affinity conflict, 6 {FULL}.": NONE,
    f"1 {FULL}, 7 node(s) didn't satisfy plugin(s) [NodeAffinity].": NONE,
    f"1 {FULL}, 7 node(s) didn't satisfy plugin(s) [NodeAffinity Theirs].": SOME,
    'persistentvolumeclaim "dta" not found.': EVERY,
    'persistentvolumeclaim "taint" not found.': EVERY,
    'could not find ResourceClaim "ns/gpu".': EVERY,
    f"1 node(s) exceed max volume count, 7 {FULL}.": SOME,
    f"7 {FULL}, 1 resourceclaim not available on the node.": SOME,
    "7 npusched: no free NPU, 1 nfs.csi.k8s.io CSI driver is not installed on the node.": SOME,
    "8 node(s) didn't match Pod's required features.": EVERY,
    "8 a plugin of a later release objects.": EVERY,
}
OTHERS = {
    ("SchedulerError", "0/8 nodes are available: timed out"): NONE,
    ("SchedulerError", 'running PreBind plugin "VolumeBinding": binding volumes: timed out'): SOME,
    ("Unschedulable", "pod group is unschedulable"): SOME,
    (None, None): NONE,
}


@pytest.mark.parametrize(("causes", "expected"), CAUSES.items())
def test_causes(causes, expected):
    condition = {"reason": "Unschedulable", "message": f"0/8 nodes are available: {causes}"}
    assert read_scheduler_refusal(condition) is expected


@pytest.mark.parametrize(("said", "expected"), OTHERS.items())
def test_other_messages(said, expected):
    assert read_scheduler_refusal({"reason": said[0], "message": said[1]}) is expected
