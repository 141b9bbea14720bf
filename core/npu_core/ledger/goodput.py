"""Each job's goodput in a period, from its runs and interruptions."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from npu_core.goodput import TimeSpent, checkpoint_seconds
from npu_core.ledger.entries import Interruption, Ledger, Run
from npu_core.recovery.state import HUNG, POD_FAILED

_OWN_FAULTS = (POD_FAILED, HUNG)  # they say nothing of how often other jobs fail


class JobTime(NamedTuple):
    name: str
    chips: float
    time: TimeSpent
    checkpoint: float | None = None  # the suggested interval, in seconds

    @property
    def lost(self) -> float:
        """In chip-seconds."""
        return self.chips * (self.time.total - self.time.running)


def job_times(ledger: Ledger, since: float, until: float) -> dict[str, JobTime]:
    """By gang, for each one that had started and had not ended at some time in the period.

    A job's failure rate is its share, by chips, of all jobs' hardware faults, plus its own crashes
    and hangs.
    """
    since = max(since, ledger.detailed_since)
    runs: dict[str, list[Run]] = defaultdict(list)
    stops: dict[str, list[Interruption]] = defaultdict(list)
    timed = (e for e in ledger.entries if isinstance(e, Run | Interruption) and e.start < until)
    for entry in sorted(timed, key=lambda entry: entry.start):
        if isinstance(entry, Run):
            runs[entry.gang].append(entry)
        else:
            stops[entry.gang].append(entry)
    jobs = {}
    for gang in dict.fromkeys([*runs, *stops]):
        last = runs[gang][-1] if runs[gang] else stops[gang][-1]
        if (time := _time_of(runs[gang], stops[gang], since, until)).total:
            jobs[gang] = JobTime(last.name, last.chips, time)
    faults = {gang: [s.cause for s in stops[gang] if s.fault and s.start >= since] for gang in jobs}
    shared = sum(cause not in _OWN_FAULTS for causes in faults.values() for cause in causes)
    exposed = sum(job.chips * job.time.running for job in jobs.values())
    for gang, job in jobs.items():
        if used := job.chips * job.time.running:
            own = sum(cause in _OWN_FAULTS for cause in faults[gang])
            interval = checkpoint_seconds(job.chips, own + shared * used / exposed, used)
            jobs[gang] = job._replace(checkpoint=interval)
    return jobs


def _time_of(
    runs: Sequence[Run], stops: Sequence[Interruption], since: float, until: float
) -> TimeSpent:
    """Outside its interruptions a job runs during a run, and waits between two."""

    def cut(time: float) -> float:
        return min(max(time, since), until)

    stopping = waiting = starting = 0.0
    outages: list[tuple[float, float]] = []
    for stop, following in zip(stops, [*(each.start for each in stops[1:]), until], strict=False):
        end = min(stop.end or until, following)
        placed = min(stop.placed or end, end)
        start, deleted = cut(stop.start), cut(min(stop.deleted or placed, placed))
        stopping += deleted - start
        waiting += cut(placed) - deleted
        starting += cut(end) - cut(placed)
        outages.append((start, cut(end)))
    lost_by = _running_sum(outages)

    def spared(start: float, end: float) -> float:
        start, end = cut(start), cut(end)
        return max(end - start - (lost_by(end) - lost_by(start)), 0.0)

    running = sum(spared(run.start, run.end or until) for run in runs)
    # A run with the number 0 is that of a new job, which has the name of an old one.
    waiting += sum(spared(a.end or b.start, b.start) for a, b in pairwise(runs) if b.number)
    return TimeSpent(running, stopping, waiting, starting)


def _running_sum(periods: Sequence[tuple[float, float]]) -> Callable[[float], float]:
    """How much of these periods, which are in order and apart, lies before a time."""
    starts = [start for start, _ in periods]
    sums = list(accumulate(end - start for start, end in periods))

    def before(time: float) -> float:
        index = bisect_right(starts, time) - 1
        return sums[index] - max(periods[index][1] - time, 0.0) if index >= 0 else 0.0

    return before
