from dataclasses import replace

import pytest

from npu_core.scheduling.queueing import Candidate, review
from npu_core.scheduling.victims import Running
from npu_core.shapes import Shape
from npu_core.workloads import Gang, Pod
from npu_operator.recovery.rollback import half_bound_since
from tests.placement.builders import DEFAULT, cluster, job, node, run

HALF_FULL = run(cluster(node("a"), node("b")), "ns/old", {"a": range(8)})


def verdicts(*candidates, running=()):
    rivals = {each.id: each for each in running}
    return list(review(candidates, HALF_FULL, (rivals, {}), DEFAULT))


def waiting(name, *chips, priority=0, **fields):
    return Candidate(job(*chips, name=f"ns/{name}", priority=priority), hash(chips), **fields)


def test_only_the_first_gang_that_could_ever_fit_accumulates():
    found = verdicts(waiting("huge", 8, 8, 8), waiting("first", 8, 8), waiting("second", 8, 8))
    assert [each.chips for each in found] == [None, {"a": 0xFF, "b": 0xFF}, None]


def test_a_first_gang_that_is_pausing_passes_its_turn_to_nobody():
    found = verdicts(waiting("first", 8, 8, may_hold=False), waiting("second", 8, 8))
    assert [each.chips for each in found] == [None, None]


@pytest.mark.parametrize(("stuck", "refused"), [(False, True), (True, False)])
def test_a_job_that_fits_takes_its_room_unless_kube_scheduler_disagrees(stuck, refused):
    first, second = verdicts(waiting("first", 8, stuck=stuck), waiting("second", 8))
    assert (first.refusal, bool(second.refusal)) == (None, refused)


def test_a_preemption_ends_the_review():
    urgent, old = waiting("urgent", 8, 8, priority=9), [Running("ns/old")]
    (found,) = verdicts(urgent, waiting("next", 8), running=old)
    assert (found.victims, set(found.layout.values())) == (("ns/old",), {"a", "b"})
    assert not verdicts(replace(urgent, may_preempt=False), running=old)[0].victims


def pod(name, node="", created=90, phase="Pending"):
    batch = {"npusched.io/gang-bind": "100/2"} if node else {}
    return Pod(name, name, "ns", Shape(), node, phase, created=created, annotations=batch)


GANGS = {
    "cut short": ([pod("a", "n"), pod("b")], 100),
    "whole": ([pod("a", "n"), pod("b", "m")], None),
    "waiting for a replacement": ([pod("a", "n"), pod("b", created=101)], None),
    "a pod crashed at once": ([pod("a", "n"), pod("b", "m", phase="Failed"), pod("c")], None),
    "not started": ([pod("a"), pod("b")], None),
}


@pytest.mark.parametrize(("pods", "since"), GANGS.values(), ids=list(GANGS))
def test_half_bound(pods, since):
    assert half_bound_since(Gang("ns/j", "ns", "j", "u", tuple(pods), size=2)) == since
