"""The report as text and as CSV, and the ledger as a trace for `simulate`."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from npu_cli.accounting.periods import length, rfc3339
from npu_cli.views.names import job_names
from npu_cluster.kube.api import Json
from npu_core.ledger.entries import Ledger, Run
from npu_core.text import printable

PARTS = {
    "chipHours": "Used",
    "borrowedChipHours": "of it borrowed",
    "idleChipHours": "Kept idle",
    "lostChipHours": "Lost to faults",
    "freeChipHours": "Free",
}
TIMES = {
    "stoppingSeconds": "Stopping",
    "waitingSeconds": "Waiting",
    "startingSeconds": "Starting",
    "checkpointSeconds": "Checkpoint every",
}
LISTED = 50
TRACE_COLUMNS = (
    *("job_id", "submission_time", "duration", "num_npu", "time_limit"),
    *("queue", "preemptible", "priority", "resource"),
)


def amount(value: float) -> str:
    """Three digits that mean something, from a few minutes in a sandbox to a year."""
    digits = 0 if value >= 100 or not value else 1 if value >= 10 else 2 if value >= 0.1 else 3
    return f"{value:,.{digits}f}"


def wait(seconds: float | None) -> str:
    return "-" if seconds is None else length(seconds)


def share(goodput: float) -> str:
    """Rounded down, so that a job that lost any time to speak of never shows 100%."""
    return f"{math.floor(round(goodput * 10_000, 6)) / 100:.2f}%"


def labels(view: Json, row: Json) -> list[str]:
    """What the row is about, for each column of the grouping."""
    cells = [row["name" if column == "job" else column] for column in view["by"]]
    if not any(cells):
        cells[0] = "(summarised)" if row["chipHours"] else "(no job)"
    return cells


def as_text(view: Json) -> Iterator[RenderableType]:
    total = view["total"]
    period = f"{view['since']} to {view['until']} ({length(view['seconds'])})"
    yield Text(f"{amount(total['capacityChipHours'])} chip-hours from {period}", "bold")
    table = Table(box=None, pad_edge=False)
    for column in view["by"]:
        table.add_column(column.capitalize(), overflow="fold")
    for title in ("Used", "Borrowed", "Idle", "Lost", "Free", "Jobs", "Mean wait", "Stops"):
        table.add_column(title, justify="right", no_wrap=True)
    for row in view["rows"][:LISTED]:
        table.add_row(*map(printable, labels(view, row)), *_cells(row))
    table.add_row("Total", *[""] * (len(view["by"]) - 1), *_cells(total), style="bold")
    yield table
    if len(view["rows"]) > LISTED:
        yield Text(f"The total includes {len(view['rows']) - LISTED} more rows; -o csv has all.")
    yield Text("Used, kept idle, lost to faults and free make the whole. Borrowed is part of used.")
    if total["starts"]:
        waits = (wait(total[f"{which}WaitSeconds"]) for which in ("mean", "p95", "longest"))
        yield Text("Waits: mean {}, 95th percentile {}, longest {}.".format(*waits))
    if view["goodput"]:
        yield Text("\nGoodput, of the jobs that lost most", "bold")
        yield _goodput_table(view["goodput"][:LISTED])
    sections = {
        "Interruptions": [
            f"{c['cause']}: {c['interruptions']}, "
            f"costing {amount(c['interruptedChipHours'])} chip-hours"
            for c in view["causes"]
        ],
        "Nodes that fail most": [_failing(each) for each in view["failingNodes"]],
        "Chips that fail most": [_failing(each) for each in view["failingChips"]],
        "Notes": view["notes"],
    }
    for title, lines in sections.items():
        if lines:
            yield Text(f"\n{title}", "bold")
            yield from (Text(f"  {printable(line)}") for line in lines)


def _goodput_table(jobs: Sequence[Json]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Job", overflow="fold")
    for title in ("Goodput", *TIMES.values()):
        table.add_column(title, justify="right", no_wrap=True)
    for job in jobs:
        times = (wait(job[key] or None) for key in TIMES)
        table.add_row(printable(job["name"]), share(job["goodput"]), *times)
    return table


def _cells(row: Json) -> list[str]:
    counts = str(row["starts"]), wait(row["meanWaitSeconds"]), str(row["interruptions"])
    return [*("-" if row[part] is None else amount(row[part]) for part in PARTS), *counts]


def _failing(each: Json) -> str:
    where = f"{each['node']} chip {each['chip']}" if "chip" in each else each["node"]
    return f"{where}: {each['faults']} fault(s), {length(each['faultySeconds'])} in all"


def as_csv(view: Json) -> str:
    figures = [key for key in view["total"] if key != "capacityChipHours"]
    columns = list(dict.fromkeys([*view["by"], *(("namespace", "queue") * ("job" in view["by"]))]))
    keys = ["name" if column == "job" else column for column in (*columns, *figures)]
    timed = ["goodput", "runningSeconds", *TIMES] if "job" in view["by"] else []
    jobs = {each["job"]: each for each in view["goodput"]}
    rows = (
        [*(row[key] for key in keys), *map(jobs.get(row["job"], {}).get, timed)]
        for row in view["rows"]
    )
    return _csv([*columns, *figures, *timed], rows)


def as_trace(ledger: Ledger, since: float, until: float) -> str:
    """One row for each job that first started in the period, as long as all its runs together."""
    jobs: list[tuple[Run, float]] = []
    place: dict[str, int] = {}
    runs = (entry for entry in ledger.entries if isinstance(entry, Run))
    for run in sorted(runs, key=lambda run: run.start):
        seconds = (run.end or ledger.until) - run.start
        if run.number and run.gang in place:
            first, before = jobs[place[run.gang]]
            jobs[place[run.gang]] = first, before + seconds
        elif not run.number and max(since, ledger.detailed_since) <= run.start < until:
            place[run.gang] = len(jobs)
            jobs.append((run, seconds))
    names = job_names((run.gang, run.name) for run, _ in jobs)
    rows = (
        (
            *(names[run.gang], rfc3339(run.submitted), round(seconds, 1), math.ceil(run.chips)),
            *(round(run.time_limit) or "", run.queue, str(run.preemptible).lower()),
            *(run.priority, run.resource),
        )
        for run, seconds in sorted(jobs, key=lambda job: job[0].submitted)
    )
    return _csv(TRACE_COLUMNS, rows)


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula, and a quote makes it plain text."""
    if isinstance(cell, float):
        return f"{cell:f}".rstrip("0").rstrip(".")  # never 1e-06
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
