"""Sums up the runs of one strategy."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from npu_core.simulation.hardware import Hardware
from npu_core.simulation.replay import Costs, replay
from npu_core.simulation.runs import Run
from npu_core.simulation.strategies import Strategy
from npu_core.simulation.traces import Fault, TraceJob

HOUR = 3600
PART_NODE, ONE_NODE, MULTI_NODE, EVERY_SIZE = "part of a node", "one node", "multi-node", "all"


@dataclass(frozen=True, slots=True)
class Wait:
    jobs: int
    mean_hours: float
    p95_hours: float
    max_hours: float


@dataclass(frozen=True, slots=True)
class Summary:
    """Means over the runs."""

    chip_hours_used: float
    chip_hours_lost: float
    interruptions: float
    unfinished: float
    waits: Mapping[str, Wait]  # until the first start, for the sizes that occur
    evictions: float  # of the interruptions
    mean_hours_not_running: float  # from submission to the end, less the job's own duration
    queues: Mapping[str, Wait]  # if the trace names any


class Result(NamedTuple):
    """What is kept of one run. Times are in hours."""

    used: float
    lost: float
    interruptions: int
    evictions: int
    unfinished: int
    waits: list[tuple[str, str, float]]  # with each job's size and queue
    not_running: list[float]


def size_of(run: Run) -> str:
    whole = run.cut.chips == run.cut.node_chips
    return MULTI_NODE if run.cut.pods > 1 else ONE_NODE if whole else PART_NODE


def measure(
    jobs: Sequence[TraceJob],
    faults: Sequence[Fault],
    hardware: Hardware,
    strategy: Strategy,
    costs: Costs,
) -> Result:
    outcome = replay(jobs, faults, hardware, strategy, costs)
    waits, not_running = [], []
    for run in outcome.runs:
        job = run.job
        if run.first_start is not None:
            waits.append((size_of(run), job.queue, (run.first_start - job.submitted) / HOUR))
        if run.finished is not None:
            not_running.append(max(0.0, run.finished - job.submitted - job.duration) / HOUR)
    return Result(
        outcome.used / HOUR,
        outcome.lost / HOUR,
        outcome.interruptions,
        outcome.evictions,
        len(jobs) - len(not_running),
        waits,
        not_running,
    )


def summarise(results: Sequence[Result]) -> Summary:
    sizes: dict[str, list[float]] = {PART_NODE: [], ONE_NODE: [], MULTI_NODE: [], EVERY_SIZE: []}
    queues: dict[str, list[float]] = defaultdict(list)
    for size, queue, hours in (wait for result in results for wait in result.waits):
        for group in (sizes[size], sizes[EVERY_SIZE], queues[queue]):
            group.append(hours)
    return Summary(
        round(fmean(result.used for result in results), 1),
        round(fmean(result.lost for result in results), 1),
        round(fmean(result.interruptions for result in results), 1),
        round(fmean(result.unfinished for result in results), 1),
        {size: _wait(waits, len(results)) for size, waits in sizes.items() if waits},
        round(fmean(result.evictions for result in results), 1),
        round(fmean([hours for result in results for hours in result.not_running] or [0]), 3),
        {queue: _wait(waits, len(results)) for queue, waits in sorted(queues.items()) if queue},
    )


def _wait(hours: list[float], runs: int) -> Wait:
    p95 = sorted(hours)[int(len(hours) * 0.95)]
    return Wait(
        round(len(hours) / runs), round(fmean(hours), 3), round(p95, 3), round(max(hours), 3)
    )
