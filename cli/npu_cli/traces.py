"""Read the job trace and the fault trace that `npusched simulate` replays."""

import json
import math
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from npu_cli.tables import Row, TraceError, read_table, read_text
from npu_core.simulation.traces import Outage, TraceJob

DAY = 86400
JOB_COLUMNS = {
    "submission_time": ("submit_time", "submitted", "submit", "arrival", "arrival_time"),
    "duration": ("duration_seconds", "runtime", "elapsed"),
    "num_npu": ("num_npus", "npus", "num_gpu", "num_gpus", "gpus", "gpu_num", "chips"),
    "priority": (),
    "job_id": ("job", "id"),
    "time_limit": (),
    "queue": (),
    "preemptible": ("preemptable",),
    "resource": (),
    "spares": (),
    "hardware": (),
    "user": (),
    "started": (),
}
OPTIONAL = tuple(JOB_COLUMNS)[3:]
USUAL_SECONDS = 3600.0  # for a job without a duration, if no other has one
FAULT_COLUMNS = {
    "node": ("node_id", "server", "host"),
    "start": ("start_time",),
    "end": ("end_time",),
    "scope": (),
}


def read_jobs(path: Path) -> list[TraceJob]:
    """Jobs that ask for no NPU are left out.

    One that never started and has no duration gets the median of the others, within its limit.
    """
    rows = read_table(path, read_text(path), JOB_COLUMNS, OPTIONAL, ["submission_time"])
    jobs = [job for job in map(_job, rows) if job.npus]
    if not jobs:
        raise TraceError(f"{path} has no job that asks for an NPU: add a row for each job.")
    usual = median([job.duration for job in jobs if job.duration < math.inf] or [USUAL_SECONDS])
    return [
        job
        if job.duration < math.inf
        else replace(job, duration=min(usual, job.time_limit or usual))
        for job in jobs
    ]


def _refuse_sum(row: Row, column: str) -> None:
    if row.cells.get(column, "").lower().rstrip(":") in ("total", "totals", "sum"):
        raise row.error(column, "looks like a sum of the other rows: remove the row")


def _job(row: Row) -> TraceJob:
    _refuse_sum(row, "job_id")
    priority = row.whole("priority") if row.cells.get("priority") else 0
    npus = row.whole("num_npu", least=0)
    # Other schedulers' exports have a column of this name too, with a time in it.
    started = row.cells.get("started", "").lower() not in ("false", "no")
    return TraceJob(
        row.moment("submission_time"),
        row.length("duration") if started or row.cells.get("duration") else math.inf,
        npus,
        priority,
        row.limit("time_limit"),
        row.cells.get("queue", ""),
        row.switch("preemptible"),
        row.cells.get("resource", ""),
        row.whole("spares", least=0) if row.cells.get("spares") else 0,
        row.cells.get("job_id", ""),
        hardware=row.cells.get("hardware", ""),
        user=row.cells.get("user", ""),
        started=started,
    )


def read_outages(path: Path) -> list[Outage]:
    text = read_text(path)
    if text.lstrip()[:1] in ("[", "{"):
        return _from_events(path, text)
    rows = read_table(path, text, FAULT_COLUMNS, ["scope"], ["start", "end"])
    return [_outage(row) for row in rows]


def _outage(row: Row) -> Outage:
    _refuse_sum(row, "node")
    start, end = row.moment("start"), row.moment("end")
    scope = row.cells.get("scope", "").lower() or "node"
    if not row.cells.get("node"):
        raise row.error("node", "")
    if end < start:
        raise row.error("end", "is before the start: correct one of them")
    if scope not in ("chip", "node"):
        raise row.error("scope", "is not known: use chip or node")
    return Outage(row.cells["node"], start, end, scope == "chip")


def _from_events(path: Path, text: str) -> list[Outage]:
    """InfiniteHBD's format: starts and ends, in days. An outage that never ends lasts the trace."""
    try:
        listed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TraceError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(listed, list):
        raise TraceError(f"{path} must hold a list of events, in square brackets.")
    events = sorted(_event(f"{path}, event {n}", event) for n, event in enumerate(listed, 1))
    under_way: dict[str, list[tuple[float, bool]]] = {}
    outages = []
    for time, ends, server, one_chip in events:
        begun = under_way.setdefault(server, [])
        if not ends:
            begun.append((time, one_chip))
        elif begun:
            start, one_chip = begun.pop(0)
            outages.append(Outage(server, start, time, one_chip))
    for server, begun in under_way.items():
        outages += [Outage(server, start, events[-1][0], one_chip) for start, one_chip in begun]
    return outages


def _event(place: str, event: Any) -> tuple[float, bool, str, bool]:
    try:
        time = float(event["event_time"]) * DAY
        ends = bool(("fault_start", "fault_end").index(event["event_type"]))
        one_chip = (event.get("fault_type") or {}).get("Class") in ("GPU", "NPU")
        if math.isfinite(time):
            return time, ends, str(event["node_id"]), one_chip
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        pass
    raise TraceError(
        f"{place} needs node_id, event_time (in days) and event_type (fault_start or fault_end)."
    )
