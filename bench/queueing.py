"""Waiting times on three public traces, simulated on the real cycle, against first-fit.

The scheduler sees a declared limit, never a true duration. Nothing here depends on the machine.
"""

import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from statistics import geometric_mean
from typing import Any

from bench.packing import TRACES
from bench.rows import Row
from npu_cli.traces import read_jobs
from npu_core.placement.hardware.profiles import BUILT_IN
from npu_core.placement.policy import PlacementPolicy
from npu_core.scheduling.forecast import forecast
from npu_core.scheduling.playback import Playback
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues.tree import EACH_KIND, Queue, QueueTree
from npu_core.simulation.comparison import EVERY_SIZE, MULTI_NODE, Summary, measure, summarise
from npu_core.simulation.hardware import Hardware
from npu_core.simulation.replay import Costs, replay
from npu_core.simulation.runs import Run
from npu_core.simulation.strategies import Strategy, first_fit, ours
from npu_core.simulation.traces import Part, TraceJob, part_of

NODES = {"itp_cluster02": 16, "itp_cluster03": 30, "itp_cluster07": 45}
HOUR, DAY = 3600, 86400
LIMITS = (900, HOUR, 4 * HOUR, 12 * HOUR, *(days * DAY for days in (1, 3, 7, 14, 30, 90)))
SEED = 0
AGE, SHORTEST = SchedulingPolicy(), SchedulingPolicy(order="shortest")
ESTIMATE_EVERY = 25  # of the jobs that have to wait, since each costs a forecast
TEAM_JOBS = 1500
# A wait this short is none, or a class that never waits would have no ratio.
LEAST_HOURS = 1 / 60


def hardware(trace: str) -> Hardware:
    return Hardware([(BUILT_IN[0], NODES[trace])])


def jobs_of(trace: str) -> list[TraceJob]:
    return part_of(read_jobs(TRACES / f"{trace}.csv"), Part.ALL)


def with_limits(jobs: Sequence[TraceJob], seed: int = SEED) -> list[TraceJob]:
    """One to four times the true duration, rounded up to a limit that a person would choose."""
    chance = random.Random(seed)
    guesses = (job.duration * chance.uniform(1, 4) for job in jobs)
    limits = (next((limit for limit in LIMITS if limit >= guess), LIMITS[-1]) for guess in guesses)
    return [replace(job, time_limit=limit) for job, limit in zip(jobs, limits, strict=True)]


def _summary(trace: str, jobs: Sequence[TraceJob], strategy: Strategy) -> Summary:
    return summarise([measure(jobs, [], hardware(trace), strategy, Costs())])


def baseline(trace: str) -> Summary:
    return _summary(trace, jobs_of(trace), first_fit(PlacementPolicy()))


def default_order(trace: str) -> Summary:
    return _summary(trace, jobs_of(trace), ours(AGE))


def shortest(trace: str) -> Summary:
    return _summary(trace, with_limits(jobs_of(trace)), ours(SHORTEST))


def preemptible(trace: str) -> Summary:
    jobs = [replace(job, preemptible=True) for job in with_limits(jobs_of(trace))]
    return _summary(trace, jobs, ours(SHORTEST))


def estimates(trace: str) -> dict[str, int]:
    """Only jobs that have to wait are counted: one that starts at once is never late."""
    waited: list[str] = []
    promised: dict[str, float | None] = {}

    def estimate(cluster: Playback, now: float, arrived: Sequence[Run]) -> None:
        for gang in (run.gang.id for run in arrived if not run.plan):
            waited.append(gang)
            if len(waited) % ESTIMATE_EVERY == 0:
                found = forecast(cluster.snapshot, cluster.memory, AGE, now, [gang])
                promised[gang] = found.starts.get(gang)

    jobs = with_limits(jobs_of(trace))
    runs = replay(jobs, [], hardware(trace), ours(AGE), Costs(), estimate).runs
    starts = {run.gang.id: run.first_start for run in runs}
    late = sum(time is not None and starts[gang] > time for gang, time in promised.items())
    unknown = sum(time is None for time in promised.values())
    return {"waited": len(waited), "sampled": len(promised), "late": late, "unknown": unknown}


def three_teams(trace: str) -> dict[str, float]:
    """From the start of the trace, team a submits every job at once and the others a third each.

    Evicted jobs take their whole grace period to stop.
    """
    jobs, share = jobs_of(trace)[:TEAM_JOBS], NODES[trace] * 8 // 3
    flood = [replace(job, submitted=0, queue="a") for job in jobs]
    others = [replace(job, queue="bc"[n % 3]) for n, job in enumerate(jobs) if n % 3 < 2]
    teams = QueueTree(Queue(name, deserved={EACH_KIND: share}) for name in "abc")
    costs = Costs(stop_seconds=AGE.grace_seconds)
    runs = replay([*flood, *others], [], hardware(trace), ours(AGE, teams), costs).runs
    runs = runs[len(flood) :]
    changes = [(run.job.submitted, 1, n) for n, run in enumerate(runs)]
    changes += [(run.finished, -1, n) for n, run in enumerate(runs) if run.finished is not None]
    asked: Counter[str] = Counter()
    waits = []
    for _, sign, n in sorted(changes):
        job = runs[n].job
        asked[job.queue] += sign * runs[n].cut.chips
        if sign > 0 and asked[job.queue] <= share:
            waits.append((runs[n].first_start - job.submitted) / AGE.grace_seconds)
    late = sum(wait > 1 + 1e-6 for wait in waits)
    return {"within_share": len(waits), "late": late, "longest_in_grace_periods": max(waits)}


def passed_over() -> float:
    """How many small jobs' durations a gang waits in a stream that always has work for a node."""
    stream = [TraceJob(100 * n, 850, 8) for n in range(1000)]
    jobs = [*stream[:10], TraceJob(950, 10, 64), *stream[10:]]
    gang = replay(jobs, [], Hardware([(BUILT_IN[0], 8)]), ours(AGE), Costs()).runs[10]
    return (gang.first_start - gang.job.submitted) / 850


def rows() -> Iterator[Row]:
    if missing := [name for name in NODES if not (TRACES / f"{name}.csv").exists()]:
        print(f"queueing was skipped: NPUSCHED_TRACES has no {missing[0]}.csv", file=sys.stderr)
        return
    with ProcessPoolExecutor() as pool:

        def on_each(work: Callable[[str], Any]) -> dict[str, Any]:
            return dict(zip(NODES, pool.map(work, NODES), strict=True))

        base = on_each(baseline)
        yield from _shortest_rows(on_each(shortest), base)
        yield from _preemptible_rows(on_each(preemptible), base)
        yield from _default_rows(on_each(default_order), base)
        found = on_each(estimates)
        late = {t: 100 * (n["late"] + n["unknown"]) / n["sampled"] for t, n in found.items()}
        yield _row("age: % of waiting jobs that start after their estimate", late, 5, max, found)
        found = on_each(three_teams)
        longest = {trace: each["longest_in_grace_periods"] for trace, each in found.items()}
        yield _row(
            "three teams: longest wait within a share, in grace periods", longest, 1, max, found
        )
        late = {trace: 100 * each["late"] / each["within_share"] for trace, each in found.items()}
        yield _row("three teams: % of those jobs that wait longer than one", late, None, max)


def _row(
    name: str,
    by_trace: Mapping[str, float],
    limit: float | None,
    overall: Callable[[Sequence[float]], float] = geometric_mean,
    detail: Mapping[str, Any] | None = None,
) -> Row:
    each = " | ".join(f"{figure:.2f}" for figure in by_trace.values())
    figure = round(overall(list(by_trace.values())), 4)
    return Row(name, None, figure, limit, each, {"by_trace": dict(by_trace), **(detail or {})})


def _ratios(
    mine: Mapping[str, Summary], base: Mapping[str, Summary], hours: Callable[[Summary], float]
) -> dict[str, float]:
    return {t: max(hours(mine[t]), LEAST_HOURS) / max(hours(base[t]), LEAST_HOURS) for t in mine}


def _mean_wait(size: str) -> Callable[[Summary], float]:
    return lambda summary: summary.waits[size].mean_hours


def _whole(mine: Mapping[str, Summary], base: Mapping[str, Summary]) -> dict[str, Any]:
    return {t: {"npusched": asdict(mine[t]), "first-fit": asdict(base[t])} for t in mine}


def _shortest_rows(mine: Mapping[str, Summary], base: Mapping[str, Summary]) -> Iterator[Row]:
    sizes = {
        size: _ratios(mine, base, _mean_wait(size)) for size in next(iter(base.values())).waits
    }
    yield _row("shortest: mean wait of all jobs", sizes[EVERY_SIZE], 0.6, detail=_whole(mine, base))
    worst = {trace: max(ratios[trace] for ratios in sizes.values()) for trace in mine}
    yield _row("shortest: mean wait of the worst size class", worst, 1.05, max, sizes)
    yield _row("shortest: mean wait of multi-node jobs", sizes[MULTI_NODE], 0.5)
    longest = _ratios(mine, base, lambda summary: summary.waits[EVERY_SIZE].max_hours)
    yield _row("shortest: longest wait", longest, 2)


def _preemptible_rows(mine: Mapping[str, Summary], base: Mapping[str, Summary]) -> Iterator[Row]:
    idle = _ratios(mine, base, lambda summary: summary.mean_hours_not_running)
    yield _row("preemptible: mean time not running", idle, 0.35, detail=_whole(mine, base))
    lost = {trace: 100 * s.chip_hours_lost / s.chip_hours_used for trace, s in mine.items()}
    yield _row("preemptible: % of chip-hours lost", lost, 2, max)


def _default_rows(mine: Mapping[str, Summary], base: Mapping[str, Summary]) -> Iterator[Row]:
    fewer = {t: 100 * (1 - mine[t].chip_hours_used / base[t].chip_hours_used) for t in mine}
    yield _row("age, no limits: % fewer chip-hours", fewer, 1, max, _whole(mine, base))
    for size in (EVERY_SIZE, MULTI_NODE):
        ratios = _ratios(mine, base, _mean_wait(size))
        yield _row(f"age, no limits: mean wait of {size} jobs", ratios, None)
    yield Row("age, no limits: a gang's wait in an endless stream, in jobs", 8, passed_over(), 1)
