"""Sums up the runs of one strategy."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import NamedTuple

from npu_core.goodput import TimeSpent, checkpoint_seconds
from npu_core.simulation.hardware import Hardware, chips_on
from npu_core.simulation.replay import Costs, replay
from npu_core.simulation.runs import Run
from npu_core.simulation.strategies import Strategy
from npu_core.simulation.traces import Fault, TraceJob, window

HOUR = 3600
PART_NODE, ONE_NODE, MULTI_NODE, EVERY_SIZE = "part of a node", "one node", "multi-node", "all"


@dataclass(frozen=True, slots=True)
class Wait:
    jobs: int
    mean_hours: float
    p95_hours: float
    max_hours: float


@dataclass(frozen=True, slots=True)
class QueueSummary(Wait):
    """Goodput is from 0 to 1, with each job weighted by its chips."""

    goodput: float = 1.0
    worst_goodput: float = 1.0  # of any run


@dataclass(frozen=True, slots=True)
class KindSummary(Wait):
    chip_hours_used: float = 0.0
    load: float = 0.0  # that, as a share of what its nodes had


@dataclass(frozen=True, slots=True)
class JobSummary:
    name: str
    npus: int
    goodput: float
    worst_goodput: float
    hours: Mapping[str, float]  # by the fields of `TimeSpent`
    checkpoint_seconds: int | None  # suggested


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
    queues: Mapping[str, QueueSummary]  # if the trace names any
    goodput: float = 1.0
    interrupted_jobs: Sequence[JobSummary] = ()  # those that lost the most chip-hours first
    hardware: Mapping[str, KindSummary] = field(default_factory=dict)


class Spent(NamedTuple):
    name: str
    queue: str
    chips: int
    time: TimeSpent


class OnKind(NamedTuple):
    """What happened on one kind of hardware, in hours."""

    capacity: float
    used: float
    waits: list[float]


class Result(NamedTuple):
    """What is kept of one run. Times are in hours."""

    used: float
    lost: float
    interruptions: int
    evictions: int
    unfinished: int
    waits: list[tuple[str, str, float]]  # with each job's size and queue
    not_running: list[float]
    spent: list[Spent]  # in the order of the trace, and in seconds
    kinds: dict[str, OnKind]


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
    used, waits_on = defaultdict[str, float](float), defaultdict[str, list[float]](list)
    for run in outcome.runs:
        job = run.job
        used[run.cut.kind] += run.used / HOUR
        if run.first_start is not None:
            waits.append((size_of(run), job.queue, (run.first_start - job.submitted) / HOUR))
            waits_on[run.cut.kind].append(waits[-1][2])
        if run.finished is not None:
            not_running.append(max(0.0, run.finished - job.submitted - job.duration) / HOUR)
    hours = window(jobs) / HOUR
    return Result(
        outcome.used / HOUR,
        outcome.lost / HOUR,
        outcome.interruptions,
        outcome.evictions,
        len(jobs) - len(not_running),
        waits,
        not_running,
        [
            Spent(run.job.name or f"job {number}", run.job.queue, run.cut.chips, run.spent)
            for number, run in enumerate(outcome.runs, 1)
        ],
        {
            name: OnKind(hardware.count(name) * chips_on(kind) * hours, used[name], waits_on[name])
            for name, kind in hardware.kinds.items()
        },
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
        {queue: _queue(queue, waits, results) for queue, waits in sorted(queues.items()) if queue},
        round(fmean(_goodput(result.spent) for result in results), 5),
        _interrupted(results),
        {name: _kind([result.kinds[name] for result in results]) for name in results[0].kinds},
    )


def _kind(runs: Sequence[OnKind]) -> KindSummary:
    waits, used = [wait for run in runs for wait in run.waits], fmean(run.used for run in runs)
    wait = asdict(_wait(waits, len(runs)) if waits else Wait(0, 0, 0, 0))
    load = round(used / runs[0].capacity, 4)
    return KindSummary(**wait, chip_hours_used=round(used, 1), load=load)


def _goodput(jobs: Sequence[Spent]) -> float:
    total = sum(each.chips * each.time.total for each in jobs)
    return sum(each.chips * each.time.running for each in jobs) / total if total else 1.0


def _queue(name: str, waits: list[float], results: Sequence[Result]) -> QueueSummary:
    each = [_goodput([job for job in result.spent if job.queue == name]) for result in results]
    wait = asdict(_wait(waits, len(results)))
    return QueueSummary(**wait, goodput=round(fmean(each), 5), worst_goodput=round(min(each), 5))


def _interrupted(results: Sequence[Result]) -> list[JobSummary]:
    failures = sum(result.interruptions - result.evictions for result in results)
    exposure = sum(job.chips * job.time.total for result in results for job in result.spent)
    found = []
    for draws in zip(*(result.spent for result in results), strict=True):
        job, each = draws[0], [draw.time.goodput for draw in draws]
        if min(each) < 1:
            time = sum((draw.time for draw in draws), TimeSpent())
            hours = {key: round(n / len(draws) / HOUR, 3) for key, n in asdict(time).items()}
            interval = checkpoint_seconds(job.chips, failures, exposure)
            goodputs = round(fmean(each), 5), round(min(each), 5)
            suggested = round(interval) if interval else None
            summary = JobSummary(job.name, job.chips, *goodputs, hours, suggested)
            found.append((job.chips * (time.total - time.running), summary))
    return [summary for _, summary in sorted(found, key=lambda each: -each[0])]


def _wait(hours: list[float], runs: int) -> Wait:
    p95 = sorted(hours)[int(len(hours) * 0.95)]
    return Wait(
        round(len(hours) / runs), round(fmean(hours), 3), round(p95, 3), round(max(hours), 3)
    )
