from dataclasses import replace

import pytest

from npu_core.placement.hardware.profiles import BUILT_IN
from npu_core.placement.policy import PlacementPolicy
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues.tree import Queue, QueueTree
from npu_core.simulation.hardware import SHORT_NAMES, Hardware, cut
from npu_core.simulation.replay import Costs, replay
from npu_core.simulation.strategies import first_fit, ours, reference
from npu_core.simulation.traces import Fault, Outage, TraceJob, draw_faults

OURS, REFERENCE, FIRST_FIT = (
    ours(SchedulingPolicy()),
    reference(PlacementPolicy()),
    first_fit(PlacementPolicy()),
)
EVERY = pytest.mark.parametrize("strategy", [OURS, REFERENCE, FIRST_FIT], ids=lambda s: s.name)
COSTS = Costs(checkpoint_seconds=1000, restart_seconds=50, stop_seconds=10)
KINDS = {
    short: kind for short, name in SHORT_NAMES.items() for kind in BUILT_IN if kind.name == name
}
HOUR, DAY = 3600, 86400


def nodes(count, kind="910", **fields):
    return Hardware([(KINDS[kind], count)], **fields)


def waits(jobs, count, strategy=OURS):
    runs = replay(jobs, [], nodes(count), strategy, COSTS).runs
    return [run.first_start - run.job.submitted for run in runs]


@EVERY
def test_jobs_start_by_priority_then_age(strategy):
    strategy = replace(strategy, policy=replace(strategy.policy, preemption=False))
    jobs = [TraceJob(0, 100, 8), TraceJob(1, 100, 8), TraceJob(2, 100, 8), TraceJob(3, 100, 8, 9)]
    assert waits(jobs, 1, strategy) == [0, 199, 298, 97]


@pytest.mark.parametrize("strategy", [REFERENCE, FIRST_FIT], ids=lambda s: s.name)
def test_a_smaller_job_passes_under_the_baselines(strategy):
    jobs = [TraceJob(start, 100, npus) for start, npus in enumerate((4, 2, 4, 8, 2))]
    assert waits(jobs, 2, strategy) == [0, 0, 0, 99, 0]


def test_only_our_reservations_keep_a_gang_from_starving():
    stream = [TraceJob(100 * n, 200, 8) for n in range(10)]
    jobs = [*stream[:2], TraceJob(150, 10, 16), *stream[2:]]
    assert (waits(jobs, 2)[2], waits(jobs, 2, REFERENCE)[2]) == (150, 950)


def test_a_preempted_job_loses_the_work_since_its_checkpoint():
    jobs = [TraceJob(0, 3000, 8), TraceJob(1400, 100, 8, priority=9)]
    outcome = replay(jobs, [], nodes(1), OURS, COSTS)
    assert [run.finished for run in outcome.runs] == [1510 + 50 + 2000, 1510]
    assert (outcome.evictions, outcome.lost) == (1, 8 * (400 + 10 + 50))


@EVERY
def test_a_fault_costs_undone_work_the_outage_and_the_restart(strategy):
    jobs = [TraceJob(0, 3000, 8), TraceJob(9000, 0, 1)]
    outcome = replay(jobs, [Fault(0, 1, 1400, 1600)], nodes(1), strategy, COSTS)
    assert (outcome.used, outcome.lost) == (8 * 3000, 8 * (400 + 200 + 50))
    assert (outcome.interruptions, outcome.evictions) == (1, 0)


@EVERY
def test_a_chip_fault_spares_the_other_ring(strategy):
    outcome = replay([TraceJob(0, 3000, 4)], [Fault(0, 0x80, 10, 20)], nodes(1), strategy, COSTS)
    assert (outcome.interruptions, outcome.lost) == (0, 0)


@pytest.mark.parametrize(("repaired", "wait"), [(400, 3250), (5000, 500)])
def test_recovery_holds_a_gangs_healthy_node_for_ten_minutes(repaired, wait):
    jobs = [TraceJob(0, 3000, 16), TraceJob(200, 10, 8)]
    runs = replay(jobs, [Fault(0, 0xFF, 100, repaired)], nodes(2), OURS, COSTS).runs
    assert runs[1].first_start - 200 == wait


SIZES = {
    "910": {1: (1, 1), 3: (1, 4), 5: (1, 8), 9: (2, 8), 12: (3, 4), 16: (2, 8)},
    "910b": {3: (1, 3), 5: (1, 5), 9: (3, 3), 12: (2, 6)},
    "a3": {3: (1, 4), 6: (1, 6), 24: (2, 16)},
}


@pytest.mark.parametrize("kind", SIZES)
def test_only_sizes_that_the_hardware_forbids_are_rounded_up(kind):
    cuts = {npus: cut(npus, KINDS[kind], 48) for npus in SIZES[kind]}
    assert {npus: (each.pods, each.shape.count) for npus, each in cuts.items()} == SIZES[kind]


@EVERY
@pytest.mark.parametrize("kind", SHORT_NAMES)
def test_every_kind_of_hardware_runs_jobs(kind, strategy):
    jobs = [TraceJob(0, 10, 1), TraceJob(0, 10, 2)]
    assert [r.finished for r in replay(jobs, [], nodes(2, kind), strategy, COSTS).runs] == [10, 10]


@EVERY
def test_a_job_waits_for_room_within_one_super_pod(strategy):
    jobs = [TraceJob(0, 100, 32), TraceJob(0, 200, 32), TraceJob(1, 10, 32)]
    runs = replay(jobs, [], nodes(6, "a3", super_pod_size=3), strategy, COSTS).runs
    assert runs[2].first_start == 100


def test_faults_keep_their_rate_per_server():
    outages = [Outage(str(server), 0, 5) for server in range(10)]
    assert len(draw_faults(outages, 0, nodes(4), 100, seed=1)) == 4
    assert len(draw_faults(outages, 40, nodes(40), 100, seed=1)) == 10


BLOCKED = [TraceJob(0, 1000, 8, time_limit=1000), TraceJob(10, 100, 16)]
BACKFILL = {
    "ends in time": (TraceJob(20, 500, 8, time_limit=900), 0, 990),
    "might not": (TraceJob(20, 500, 8, time_limit=1000), 1080, 990),
    "has no limit": (TraceJob(20, 500, 8), 1080, 990),
    "is preemptible, and yields": (TraceJob(20, 5000, 8, preemptible=True), 0, 1000),
    "overruns, and yields only once it is in the way": (TraceJob(20, 5000, 8, 0, 100), 0, 1000),
}


@pytest.mark.parametrize(("small", "its_wait", "big_wait"), BACKFILL.values(), ids=BACKFILL)
def test_backfill(small, its_wait, big_wait):
    assert waits([*BLOCKED, small], 2) == [0, big_wait, its_wait]


def test_an_overrun_that_delays_nobody_is_left_alone():
    outcome = replay([TraceJob(0, 900, 8, 0, 100), TraceJob(200, 9, 8)], [], nodes(2), OURS, COSTS)
    assert outcome.evictions == 0


def test_two_jobs_that_overrun_and_never_checkpoint_both_end():
    jobs = [TraceJob(0, 900, 8, time_limit=60), TraceJob(1, 900, 8, time_limit=60)]
    outcome = replay(jobs, [], nodes(1), OURS, COSTS)
    assert all(run.finished for run in outcome.runs)
    assert 0 < outcome.evictions < 20  # each run is several times as long as the last


@pytest.mark.parametrize(("delayed_runs_for", "evictions"), [(200, 1), (2000, 2)])
def test_a_job_that_overran_preempts_only_what_has_long_outrun_it(delayed_runs_for, evictions):
    overruns, low = TraceJob(0, 900, 8, 1, time_limit=60), TraceJob(50, 5000, 8, 0)
    jobs = [overruns, low, TraceJob(100, delayed_runs_for, 8, 1)]
    outcome = replay(jobs, [], nodes(2), OURS, COSTS)
    assert outcome.evictions == evictions
    assert outcome.runs[0].started > 300


def test_shortest_favours_short_jobs_but_starves_none():
    stream = [TraceJob(800 * n, 850, 8, time_limit=900) for n in range(300)]
    jobs = [stream[0], TraceJob(1, 100, 8, time_limit=4 * HOUR), *stream[1:]]
    found = waits(jobs, 1, ours(SchedulingPolicy(order="shortest")))
    assert found[2] == 50
    assert HOUR < found[1] < DAY + 900


def test_a_preemptible_job_takes_turns_and_keeps_its_work():
    turn = SchedulingPolicy().turn_seconds
    jobs = [TraceJob(0, 10 * turn + 1, 8, preemptible=True), TraceJob(100, 500, 8)]
    long, new = replay(jobs, [], nodes(1), OURS, COSTS).runs
    assert (new.first_start, long.finished) == (turn + 10, 10 * turn + 1 + 10 + 500 + 50)


def test_teams_start_within_their_share_while_one_floods():
    teams = QueueTree(Queue(name, deserved={"": 16}) for name in "abc")
    flood = [TraceJob(0, DAY, 8, queue="a")] * 12
    others = [TraceJob(100, HOUR, 16, queue="b"), *[TraceJob(200, HOUR, 8, queue="c")] * 3]
    strategy = ours(SchedulingPolicy(), teams)
    assert waits([*flood, *others], 6, strategy)[12:15] == [10, 10, 10]
    assert replay([*flood, *others], [], nodes(6), strategy, COSTS).evictions == 4
