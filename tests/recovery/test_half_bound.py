import pytest

from npu_core.recovery.incomplete import is_half_bound, releases
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.state import INCOMPLETE, ROLLED_BACK, GangState
from npu_core.shapes import Shape
from npu_core.workloads import Gang, Pod


def pod(name, node="", created=90, phase="Pending"):
    batch = {"npusched.io/gang-bind": "100/2"} if node else {}
    return Pod(name, name, "ns", Shape(), node, phase, created=created, annotations=batch)


GANGS = {
    "cut short": ([pod("a", "n"), pod("b")], True),
    "whole": ([pod("a", "n"), pod("b", "m")], False),
    "waiting for a replacement": ([pod("a", "n"), pod("b", created=101)], False),
    "a pod crashed at once": ([pod("a", "n"), pod("b", "m", phase="Failed"), pod("c")], False),
    "not started": ([pod("a"), pod("b")], False),
}


@pytest.mark.parametrize(("pods", "want"), GANGS.values(), ids=list(GANGS))
def test_half_bound(pods, want):
    assert is_half_bound(Gang("ns/j", "ns", "j", "u", tuple(pods), size=2)) is want


@pytest.mark.parametrize(("displaced", "cause"), [(False, ROLLED_BACK), (True, INCOMPLETE)])
def test_a_pod_drained_in_the_second_of_its_binding_was_not_left_behind(displaced, cause):
    gang = Gang("ns/j", "ns", "j", "u", (pod("a", "n"), pod("b", created=100)), size=2)
    state = GangState("ns/j", displaced=displaced, short_since=101)
    assert [pods for _, pods in releases(state, gang, RecoveryPolicy())] == [{"a": cause}]
