"""Where the ledger says that a job's time went."""

import pytest

from npu_core.goodput import TimeSpent
from npu_core.ledger.entries import Interruption, Ledger, Run
from npu_core.ledger.goodput import job_times


def run(start, end=0, number=0, gang="ml/a", chips=8):
    return Run(gang, gang[3:], "q", "npu", 0, number=number, start=start, end=end, chips=chips)


def stop(start, deleted=0, placed=0, end=0, cause="CardUnhealthy", gang="ml/a"):
    stages = {"deleted": deleted, "placed": placed, "running": end}
    return Interruption(
        gang, gang[3:], "q", "", cause, cause != "Preempted", start, end, 8, **stages
    )


def times(entries, since=0, until=1000, detailed_since=0):
    return job_times(Ledger(entries, 0, detailed_since, until), since, until)


RESTARTED = [run(100, 310), stop(300, 310, 340, 400), run(340, number=1)]

# Name: the entries, the period, and the seconds running, stopping, waiting and starting.
CASES = {
    "undisturbed, and ended": ([run(100, 500)], {}, (400, 0, 0, 0)),
    "restarted": (RESTARTED, {}, (800, 10, 30, 60)),
    "a period that begins in the wait": (RESTARTED, {"since": 320}, (600, 0, 20, 60)),
    "a period that ends in the wait": (RESTARTED, {"until": 320}, (200, 10, 10, 0)),
    "summarised in part": (RESTARTED, {"detailed_since": 500}, (500, 0, 0, 0)),
    "one pod restarted": ([run(100), stop(300, 310, 340, 400)], {}, (800, 10, 30, 60)),
    "still waiting": ([run(100, 310), stop(300, 310)], {}, (200, 10, 690, 0)),
    "still stopping": ([run(100), stop(990)], {}, (890, 10, 0, 0)),
    "stopped with no incident": ([run(100, 300), run(500, number=1)], {}, (700, 0, 200, 0)),
    "a name used again": ([run(100, 300), run(500)], {}, (700, 0, 0, 0)),
    "a refused move": ([run(100), stop(300, end=300)], {}, (900, 0, 0, 0)),
}


@pytest.mark.parametrize(("entries", "period", "spent"), CASES.values(), ids=CASES)
def test_where_the_time_went(entries, period, spent):
    assert times(entries, **period)["ml/a"].time == TimeSpent(*spent)


def test_a_job_outside_the_period_is_left_out():
    assert not times([run(100, 200)], since=300)


@pytest.mark.parametrize(
    ("cause", "intervals"),
    [
        ("CardUnhealthy", (693, 400)),  # one fault in 32,000 chip-seconds
        ("pod-failed", (346, None)),
        ("Hung", (346, None)),
        ("Preempted", (None, None)),
    ],
)
def test_only_faults_of_hardware_count_against_other_jobs(cause, intervals):
    jobs = times([run(0), run(0, gang="ml/b", chips=24), stop(500, end=500, cause=cause)])
    assert [job.checkpoint for job in jobs.values()] == pytest.approx(intervals, abs=1)
