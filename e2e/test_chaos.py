"""A short chaos run, and the benchmark's machinery at a tiny size."""

from contextlib import closing

import pytest

from bench import placing
from bench.chaos.run import Chaos, Plan
from bench.rig import Rig
from bench.timeline import Timeline


@pytest.fixture
def timeline(bare_cluster):
    assert bare_cluster.plane  # skips on a cluster that is not our own
    with closing(Timeline(bare_cluster.api.endpoint)) as following:
        yield following


@pytest.mark.long
def test_jobs_faults_and_crashes_break_no_invariant_and_strand_no_job(bare_cluster, timeline):
    chaos = Chaos(bare_cluster.sandbox, timeline, bare_cluster.monitor, print)
    outcome = chaos.run(3, 15, Plan(probes=0, tenant_scale=0.05))
    print(*outcome.targets, sep="\n")
    assert not outcome.problems, "\n".join(outcome.problems)
    assert outcome.pods_bound
    needless, over_budget, *chip_hours = outcome.targets
    assert needless.met and over_budget.met, outcome.targets
    # In so short a run, every second of an outage is several percent. `make chaos` asks for one.
    assert all(row.figure < 10 for row in chip_hours), chip_hours


def test_the_benchmark_runs_and_counts_our_writes(bare_cluster, timeline):
    rig = Rig(bare_cluster.sandbox, timeline)
    rig.grow(32)
    ratio, writes = placing.against_plain(rig, ["gang"], runs=1)
    assert ratio.figure > 0
    # The few writes to our ConfigMaps do not grow with the job, but outweigh one this small.
    assert {k: n for k, n in writes.detail.items() if " pods" in k} == {"create pods/binding": 16}
