"""The goodput of one large run on a full cluster, simulated with a public trace of faults."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from statistics import fmean

from bench.packing import TRACES
from bench.queueing import DAY, NODES, jobs_of
from bench.rows import Row
from npu_cli.traces import read_outages
from npu_core.placement.hardware.profiles import BUILT_IN
from npu_core.placement.policy import DEFAULT_WEIGHERS, PlacementPolicy
from npu_core.scheduling.playback import Playback
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.simulation.hardware import Hardware
from npu_core.simulation.replay import Costs, Observer, replay
from npu_core.simulation.runs import Run
from npu_core.simulation.strategies import ours
from npu_core.simulation.traces import Outage, TraceJob, draw_faults

FAULTS = TRACES / "infinitehbd_fault_trace.json"
FLEET, DRAWS, SECONDS = 400, 10, 30 * DAY
RECORD_DRAWS = 100  # a draw has few interruptions, so their ratio needs more
CLUSTER = Hardware([(BUILT_IN[0], 72)])
COSTS = Costs(checkpoint_seconds=1800, restart_seconds=300)
RUN = TraceJob(0, SECONDS, 64 * 8)
SERVICES = "services"  # one for each node that the run leaves, for longer than it lasts


@cache
def _outages() -> list[Outage]:
    return read_outages(FAULTS)


def _beside(company: str) -> list[TraceJob]:
    if company == SERVICES:
        return [TraceJob(1, 3 * SECONDS, 8, endless=True)] * 8
    jobs = jobs_of(company) if company else []
    return [replace(job, submitted=job.submitted + 1) for job in jobs if job.submitted < SECONDS]


def _replay(jobs: Sequence[TraceJob], seed: int, observer: Observer | None = None) -> Run:
    """It ends with the large run, since what the others do afterwards does not matter."""
    faults = draw_faults(_outages(), FLEET, CLUSTER, SECONDS, seed)
    strategy = ours(SchedulingPolicy())
    return replay(jobs, faults, CLUSTER, strategy, COSTS, observer, until_first_ends=True).runs[0]


def goodput(company: str, spares: int, seed: int) -> float:
    return _replay([replace(RUN, spares=spares), *_beside(company)], seed).spent.goodput


def interruptions(by_record: bool, nodes: int, past: bool, seed: int) -> int:
    """Of the run alone. With `past`, the records hold the trace's faults from before its start."""
    cluster = Hardware([(BUILT_IN[0], nodes)])
    weighers = tuple(each for each in DEFAULT_WEIGHERS if by_record or each.name != "record")
    strategy = ours(SchedulingPolicy(PlacementPolicy(weighers=weighers)))
    faults = draw_faults(_outages(), FLEET, cluster, SECONDS, seed, past)
    return replay([RUN], faults, cluster, strategy, COSTS, until_first_ends=True).interruptions


def record_row(pool: Executor, nodes: int, past: bool) -> Row:
    found, blind = (
        list(pool.map(partial(interruptions, by_record, nodes, past), range(RECORD_DRAWS)))
        for by_record in (True, False)
    )
    name = f"interruptions by record / without, records {'filled' if past else 'empty'} at first"
    compared, detail = f"{fmean(found):.2f} / {fmean(blind):.2f}", {"draws": found, "blind": blind}
    return Row(name, nodes, sum(found) / sum(blind), None, compared, detail)


class _Lending:
    """Adds up the spares' chip-seconds, and those in use, while a preemptible job waits."""

    def __init__(self) -> None:
        self.offered = self.used = self._since = 0.0
        self._now = 0, 0

    def __call__(self, cluster: Playback, now: float, _: Sequence[Run]) -> None:
        self.offered += self._now[0] * (now - self._since)
        self.used += self._now[1] * (now - self._since)
        wanted = any(alike.sample.gang.preemptible for alike in cluster.waiting.classes.values())
        nodes = [cluster.nodes[n] for each in cluster.memory.spares.values() for n in each.chips]
        chips = sum(node.chips.bit_count() for node in nodes) * wanted
        self._now = chips, chips - sum(node.free.bit_count() for node in nodes) * wanted
        self._since = now


def lent(company: str) -> float:
    lending = _Lending()
    guests = (replace(job, preemptible=True) for job in _beside(company))
    _replay([replace(RUN, spares=2), *guests], 0, lending)
    return lending.used / lending.offered


def rows() -> Iterator[Row]:
    if not FAULTS.exists():
        print(f"training was skipped: NPUSCHED_TRACES has no {FAULTS.name}", file=sys.stderr)
        return
    with ProcessPoolExecutor() as pool:

        def draws(company: str, spares: int) -> list[float]:
            found = pool.map(partial(goodput, company, spares), range(DRAWS))
            return [round(100 * each, 3) for each in found]

        alone = draws("", 0)
        yield Row("goodput alone, %", 72, fmean(alone), None, detail={"draws": alone})
        yield from (record_row(pool, 72, past) for past in (True, False))
        for company in (*NODES, SERVICES):
            for spares, limit in ((0, None), (2, 0.2)):
                found = draws(company, spares)
                worst = max(best - each for best, each in zip(alone, found, strict=True))
                name = f"beside {company}, {spares} spares: points below alone, in the worst draw"
                yield Row(name, 72, worst, limit, f"mean {fmean(found):.2f}%", {"draws": found})
        for company, share in zip(NODES, pool.map(lent, NODES), strict=True):
            yield Row(f"beside {company}: % of lent spares unused", 72, 100 * (1 - share), 10)
