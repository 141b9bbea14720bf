"""The report as text and as CSV."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from npu_cli.accounting.periods import length
from npu_cluster.kube.api import Json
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
READINGS = ("Measured", "Unused", "Utilisation")
LISTED = 50


def amount(value: float) -> str:
    """Three digits that mean something, from a few minutes in a sandbox to a year."""
    digits = 0 if value >= 100 or not value else 1 if value >= 10 else 2 if value >= 0.1 else 3
    return f"{value:,.{digits}f}"


def wait(seconds: float | None) -> str:
    return "-" if seconds is None else length(seconds)


def share(goodput: float) -> str:
    """Rounded down, so that a job that lost any time to speak of never shows 100%."""
    return f"{math.floor(round(goodput * 10_000, 6)) / 100:.2f}%"


def percent(utilisation: float | None) -> str:
    """Only chips that read nothing at all show 0%."""
    if utilisation is None:
        return "unknown"
    return "<1%" if 0 < utilisation < 0.01 else f"{utilisation:.0%}"


def labels(view: Json, row: Json) -> list[str]:
    """What the row is about, for each column of the grouping."""
    cells = [row["name" if column == "job" else column] for column in view["by"]]
    owners = [at for at, column in enumerate(view["by"]) if column not in ("hardware", "node")]
    if "" in cells and row["bookedChipHours"] and row["queue"]:
        whose = "" if "queue" in view["by"] else f" for {row['queue']}"
        cells[cells.index("")] = f"(booked{whose})"
    elif not any(cells) or (owners and not any(cells[at] for at in owners)):
        cells[owners[0] if owners else 0] = "(summarised)" if row["chipHours"] else "(no job)"
    return cells


def as_text(view: Json) -> Iterator[RenderableType]:
    total = view["total"]
    period = f"{view['since']} to {view['until']} ({length(view['seconds'])})"
    yield Text(f"{amount(total['capacityChipHours'])} chip-hours from {period}", "bold")
    yield from _accounts(view)
    if len(view["rows"]) > LISTED:
        yield Text(f"The total includes {len(view['rows']) - LISTED} more rows; -o csv has all.")
    yield Text("Used, kept idle, lost to faults and free make the whole. Borrowed is part of used.")
    if booked := total["bookedChipHours"]:
        yield Text(f"Kept idle includes {amount(booked)} chip-hours that queues had booked.")
    if total["starts"]:
        waits = (wait(total[f"{which}WaitSeconds"]) for which in ("mean", "p95", "longest"))
        yield Text("Waits: mean {}, 95th percentile {}, longest {}.".format(*waits))
    if len(view["hardware"]) > 1 and "hardware" not in view["by"]:
        yield Text("\nEach kind of hardware", "bold")
        yield _account_table({"by": ["hardware"]}, view["hardware"], {})
    if total["measuredChipHours"]:
        yield Text("\nUtilisation, of the chip-hours that have a reading", "bold")
        yield _utilisation_table(view)
    if view["idleHoldings"]:
        yield Text("\nLargest idle holdings, in chip-hours", "bold")
        yield _idle_table(view["idleHoldings"])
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


def _table(names: Iterable[str], figures: Iterable[str]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in names:
        table.add_column(title, overflow="fold")
    for title in figures:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def _accounts(view: Json) -> Iterator[RenderableType]:
    """Kinds have long names, so beside other columns each gets a table of its own."""
    rows, others = view["rows"][:LISTED], [each for each in view["by"] if each != "hardware"]
    kinds = {kind["hardware"]: kind for kind in view["hardware"]}
    if others in ([], view["by"]) or not rows:
        yield _account_table(view, rows, {"Total": view["total"]})
        return
    names = sorted({row["hardware"] for row in rows})
    for name in names:
        totals = {"Total": kinds[name]} if name in kinds else {}
        totals |= {"All kinds": view["total"]} if name == names[-1] and names[1:] else {}
        yield Text(f"\n{printable(name) or 'Unknown hardware'}", "bold")
        yield _account_table({"by": others}, (r for r in rows if r["hardware"] == name), totals)


def _account_table(view: Json, rows: Iterable[Json], totals: Mapping[str, Json]) -> Table:
    titles = ("Used", "Borrowed", "Idle", "Lost", "Free", "Jobs", "Mean wait", "Stops")
    table = _table(map(str.capitalize, view["by"]), titles)
    for row in rows:
        table.add_row(*map(printable, labels(view, row)), *_cells(row))
    for title, total in totals.items():
        table.add_row(title, *[""] * (len(view["by"]) - 1), *_cells(total), style="bold")
    return table


def _utilisation_table(view: Json) -> Table:
    table = _table(map(str.capitalize, view["by"]), READINGS)
    for row in view["rows"][:LISTED]:
        if row["allocatedChipHours"] and "node" not in view["by"]:
            table.add_row(*map(printable, labels(view, row)), *_readings(row))
    table.add_row("Total", *[""] * (len(view["by"]) - 1), *_readings(view["total"]), style="bold")
    return table


def _idle_table(jobs: Sequence[Json]) -> Table:
    table = _table(("Job", "Queue", "User"), READINGS)
    for job in jobs:
        table.add_row(*(printable(job[key]) for key in ("name", "queue", "user")), *_readings(job))
    return table


def _readings(row: Json) -> list[str]:
    unused = "-" if row["unusedChipHours"] is None else amount(row["unusedChipHours"])
    return [amount(row["measuredChipHours"]), unused, percent(row["utilisation"])]


def _goodput_table(jobs: Sequence[Json]) -> Table:
    table = _table(["Job"], ("Goodput", *TIMES.values()))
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
    return write_csv([*columns, *figures, *timed], rows)


def write_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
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
