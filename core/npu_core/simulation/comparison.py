"""Run every strategy on the same jobs and faults, and sum up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from npu_core.simulation.replay import Costs, Outcome, replay
from npu_core.simulation.strategies import Strategy
from npu_core.simulation.traces import NODE_CHIPS, Fault, TraceJob

HOUR = 3600
PART_NODE, ONE_NODE, MULTI_NODE, EVERY_SIZE = "part of a node", "one node", "multi-node", "all"


@dataclass(frozen=True, slots=True)
class Wait:
    jobs: int
    mean_hours: float
    p95_hours: float


@dataclass(frozen=True, slots=True)
class Summary:
    """Means over the runs."""

    chip_hours_used: float
    chip_hours_lost: float
    interruptions: float
    unfinished: float
    waits: Mapping[str, Wait]  # by size, for the sizes that occur


def size_of(job: TraceJob) -> str:
    return MULTI_NODE if job.pods > 1 else ONE_NODE if job.chips == NODE_CHIPS else PART_NODE


def compare(
    jobs: Sequence[TraceJob],
    draws: Sequence[Sequence[Fault]],
    nodes: int,
    strategies: Sequence[Strategy],
    costs: Costs,
    on_finish: Callable[[], None] = lambda: None,
) -> dict[str, Summary]:
    """One run for each draw of faults."""
    return {
        each.name: summarise([replay(jobs, draw, nodes, each, costs, on_finish) for draw in draws])
        for each in strategies
    }


def summarise(outcomes: Sequence[Outcome]) -> Summary:
    hours: dict[str, list[float]] = {PART_NODE: [], ONE_NODE: [], MULTI_NODE: [], EVERY_SIZE: []}
    for outcome in outcomes:
        for job, seconds in outcome.waits:
            hours[size_of(job)].append(seconds / HOUR)
            hours[EVERY_SIZE].append(seconds / HOUR)
    return Summary(
        round(fmean(outcome.used for outcome in outcomes) / HOUR, 1),
        round(fmean(outcome.lost for outcome in outcomes) / HOUR, 1),
        round(fmean(outcome.interruptions for outcome in outcomes), 1),
        round(fmean(outcome.unfinished for outcome in outcomes), 1),
        {size: _wait(waits, len(outcomes)) for size, waits in hours.items() if waits},
    )


def _wait(hours: list[float], runs: int) -> Wait:
    p95 = sorted(hours)[int(len(hours) * 0.95)]
    return Wait(round(len(hours) / runs), round(fmean(hours), 3), round(p95, 3))
