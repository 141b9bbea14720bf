"""The brake and the quarantines."""

import pytest

from npu_core.recovery import brake
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.quarantine import (
    Chip,
    QuarantineRecord,
    blame,
    forgiven,
    in_force,
    lifted,
    link_cool_offs,
    may_bar_another,
    observe,
)
from tests.recovery.world import START, World

RULES = RecoveryPolicy()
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
    assert not brake.engaged_until(onsets, nodes, RecoveryPolicy(brake_share=0))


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


BURSTS = {
    "a lone fault": ([1000], 32, 0),
    "two at once": ([1000, 1000], 32, 0),
    "the third": ([1000, 1000.1, 1000.2], 32, 1002.2),
    "three, far apart": ([990, 995, 1000], 32, 0),
    "where the brake could never engage": ([1000] * 3, 4, 0),
}


@pytest.mark.parametrize(("onsets", "nodes", "want"), BURSTS.values(), ids=list(BURSTS))
def test_burst(onsets, nodes, want):
    assert brake.burst_until(onsets, nodes, RULES) == want


@pytest.mark.parametrize("seconds", [0.1, 1.5, 10, 30])
def test_a_mass_failure_stops_only_the_first_two_jobs(seconds):
    onsets = [1000 + seconds * number / 32 for number in range(32)]
    free = [
        now
        >= max(rule(onsets[:count], 32, RULES) for rule in (brake.burst_until, brake.engaged_until))
        for count, now in enumerate(onsets, 1)
    ]
    assert free == [True] * 2 + [False] * 30


@pytest.mark.parametrize(("chip", "left"), [(3, [None, 5]), (None, [])])
def test_one_quarantine_can_be_lifted_alone(chip, left):
    barred = Chip((1, 2, 3), level=1, until=700)
    record = lifted(QuarantineRecord({3: barred, 5: barred}, level=1, until=700), chip)
    assert [each.chip for each in in_force(record, 100)] == left


def test_links_cool_off_for_20_seconds_after_clusterd_isolates_a_pod():
    world = World()
    world.change(1, labels={"fault-type": "Separate"})
    state = world.decide().state
    assert link_cool_offs(state, START + 19) == {"n1": START + 20}
    assert not link_cool_offs(state, START + 20)
