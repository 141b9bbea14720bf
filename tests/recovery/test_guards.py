"""The brake and the quarantines."""

import pytest

from npu_core.recovery import brake
from npu_core.recovery.quarantine import QuarantineRecord, blame, forgiven, may_bar_another, observe
from npu_core.recovery.rules import Rules

RULES = Rules()
BRAKES = {
    "half the cluster at once": ([1000] * 8, 16, 1010, True),
    "less than half": ([1000] * 7, 16, 1010, False),
    "all of a tiny cluster": ([1000] * 4, 4, 1010, False),
    "one after another": (range(800, 1000, 25), 16, 1010, False),
    "long enough ago": ([1000] * 8, 16, 1300, False),
}


@pytest.mark.parametrize(("onsets", "nodes", "now", "want"), BRAKES.values(), ids=list(BRAKES))
def test_brake(onsets, nodes, now, want):
    assert (now < brake.engaged_until(onsets, nodes, RULES)) == want
    assert not brake.engaged_until(onsets, nodes, Rules(brake_share=0))


def flap(times):
    """How long chip 3 is barred after each recovery."""
    record, barred = QuarantineRecord(), []
    for now in times:
        for unhealthy in (8, 8, 0, 0):
            record = observe(forgiven(record, now, RULES), unhealthy, now, RULES)
        barred.append(max(record.barred.chips_until.get(3, 0) - now, 0))
    return barred


def test_a_flapping_chip_is_barred_for_longer_each_time():
    assert flap(range(1200, 7201, 1200)) == [0, 0, 600, 1200, 2400, 4800]


def test_rare_faults_and_old_quarantines_are_forgiven():
    assert flap([2000, 4000, 6000, 8000]) == [0, 0, 0, 0]
    assert flap([10, 20, 30, 9000]) == [0, 0, 600, 0]


@pytest.mark.parametrize(
    ("jobs", "may_bar", "until"), [("abc", True, 700), ("aaab", True, 0), ("abc", False, 0)]
)
def test_a_node_is_barred_only_when_different_jobs_crash_on_it(jobs, may_bar, until):
    record = QuarantineRecord()
    for job in jobs:
        record = blame(record, job, 100, RULES, may_bar=may_bar)
    assert record.until == until


@pytest.mark.parametrize(("nodes", "want"), [(1, False), (19, False), (20, True)])
def test_crashing_jobs_close_only_a_share_of_the_cluster(nodes, want):
    assert may_bar_another({"n0": QuarantineRecord(until=700)}, nodes, 100, RULES) == want
