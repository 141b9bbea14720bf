import pytest

from npu_core.placement.policy import Policy
from npu_core.simulation.replay import Costs, replay
from npu_core.simulation.strategies import FIRST_FIT, REFERENCE, ours
from npu_core.simulation.traces import Fault, Outage, TraceJob, draw_faults

OURS = ours(Policy())
EVERY = pytest.mark.parametrize("strategy", [OURS, REFERENCE, FIRST_FIT], ids=lambda s: s.name)
COSTS = Costs(checkpoint_seconds=1000, restart_seconds=50)


def waits(jobs, nodes, strategy):
    found = dict(replay(jobs, [], nodes, strategy, COSTS).waits)
    return [found[job] for job in jobs]


@EVERY
def test_jobs_start_by_priority_then_age(strategy):
    jobs = [TraceJob(0, 100, 8), TraceJob(1, 100, 8), TraceJob(2, 100, 8), TraceJob(3, 100, 8, 9)]
    assert waits(jobs, 1, strategy) == [0, 199, 298, 97]


@EVERY
def test_a_smaller_job_passes(strategy):
    jobs = [TraceJob(start, 100, npus) for start, npus in enumerate((4, 2, 4, 8, 2))]
    assert waits(jobs, 2, strategy) == [0, 0, 0, 99, 0]


def test_only_our_holds_keep_a_gang_from_starving():
    stream = [TraceJob(100 * n, 200, 8) for n in range(10)]
    jobs = [*stream[:2], TraceJob(150, 10, 16), *stream[2:]]
    assert waits(jobs, 2, OURS)[2] == 150
    assert waits(jobs, 2, REFERENCE)[2] == 950


def test_a_hold_ends_and_a_small_job_runs():
    jobs = [TraceJob(0, 9000, 16), TraceJob(10, 100, 24), TraceJob(20, 100, 8)]
    assert waits(jobs, 3, OURS)[2] == 590


@EVERY
def test_a_fault_costs_undone_work_the_outage_and_the_restart(strategy):
    jobs = [TraceJob(0, 3000, 8), TraceJob(9000, 0, 1)]
    outcome = replay(jobs, [Fault(0, 1, 1400, 1600)], 1, strategy, COSTS)
    assert (outcome.used, outcome.lost) == (8 * 3000, 8 * (400 + 200 + 50))
    assert (outcome.interruptions, outcome.unfinished) == (1, 0)


@EVERY
def test_a_chip_fault_spares_the_other_ring(strategy):
    outcome = replay([TraceJob(0, 3000, 4)], [Fault(0, 0x80, 10, 20)], 1, strategy, COSTS)
    assert (outcome.interruptions, outcome.lost) == (0, 0)


def test_sizes_round_up_to_what_the_hardware_allows():
    assert [TraceJob(0, 1, npus).chips for npus in (1, 3, 5, 9, 16)] == [1, 4, 8, 16, 16]


def test_faults_keep_their_rate_per_server():
    outages = [Outage(str(server), 0, 5) for server in range(10)]
    assert len(draw_faults(outages, 0, 4, 100, seed=1)) == 4
    assert len(draw_faults(outages, 40, 40, 100, seed=1)) == 10
