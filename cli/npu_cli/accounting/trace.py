"""The ledger as a trace for `simulate`."""

import math
from collections import defaultdict
from collections.abc import Iterator

from npu_cli.accounting.formats import write_csv
from npu_cli.accounting.periods import rfc3339
from npu_cli.views.names import job_names
from npu_core.ledger.entries import Ledger, Run, Submission, namespace_of

COLUMNS = (
    *("job_id", "submission_time", "duration", "num_npu", "time_limit"),
    *("queue", "preemptible", "priority", "resource", "hardware", "user", "spares", "started"),
)


def as_trace(ledger: Ledger, since: float, until: float) -> str:
    """One row for each job that first started in the period, or waited in it and never started."""
    since = max(since, ledger.detailed_since)
    jobs: list[tuple[Run | Submission, float | None]] = [
        *_started(ledger, since, until),
        *((each, None) for each in _never_started(ledger, since, until)),
    ]
    names = job_names((job.gang, job.name) for job, _ in jobs)
    rows = (
        (
            *(names[job.gang], rfc3339(job.submitted), seconds, math.ceil(job.chips)),
            *(round(job.time_limit) or "", job.queue, str(job.preemptible).lower()),
            *(job.priority, job.resource, job.hardware, job.user or namespace_of(job.gang)),
            *(job.spares, str(seconds is not None).lower()),
        )
        for job, seconds in sorted(jobs, key=lambda each: each[0].submitted)
    )
    return write_csv(COLUMNS, rows)


def _started(ledger: Ledger, since: float, until: float) -> list[tuple[Run, float]]:
    """Each job's first run, with the length of all its runs together."""
    jobs: list[tuple[Run, float]] = []
    place: dict[str, int] = {}
    runs = (entry for entry in ledger.entries if isinstance(entry, Run))
    for run in sorted(runs, key=lambda run: run.start):
        seconds = (run.end or ledger.until) - run.start
        if run.number and run.gang in place:
            first, before = jobs[place[run.gang]]
            jobs[place[run.gang]] = first, before + seconds
        elif not run.number and since <= run.start < until:
            place[run.gang] = len(jobs)
            jobs.append((run, seconds))
    return [(run, round(seconds, 1)) for run, seconds in jobs]


def _never_started(ledger: Ledger, since: float, until: float) -> Iterator[Submission]:
    """A job that was suspended has waited twice, and a name may be used again by a later job."""
    runs: dict[str, list[Run]] = defaultdict(list)
    waits: dict[tuple[str, float], Submission] = {}
    for entry in ledger.entries:
        if isinstance(entry, Run):
            runs[entry.gang].append(entry)
        elif isinstance(entry, Submission) and entry.submitted < until:
            waits |= {} if 0 < entry.end < since else {(entry.gang, entry.submitted): entry}
    for wait in waits.values():
        end = wait.end or math.inf
        if not any(run.submitted < end and wait.submitted <= run.start for run in runs[wait.gang]):
            yield wait
