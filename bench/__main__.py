"""Measures npusched against its targets: `python -m bench --help`."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from bench import (
    cycling,
    footprint,
    ledger,
    offline,
    oversized,
    placing,
    queueing,
    recovering,
    rivalry,
    training,
)
from bench.rig import Rig
from bench.rows import Row
from bench.session import limit_time, session
from npu_sandbox.errors import SandboxError
from npu_sandbox.processes import exit_on_signals


class Measure(StrEnum):
    GANG = "gang"
    PODS = "pods"
    DEPLOYMENT = "deployment"
    DIRECT = "direct"
    OVERTAKING = "overtaking"
    UNFIT = "unfit"
    OVERSIZED = "oversized"
    RECOVERY = "recovery"
    MEMORY = "memory"
    LEDGER = "ledger"
    DASHBOARD = "dashboard"
    VOLCANO = "volcano"
    PLANNING = "planning"
    PACKING = "packing"
    QUEUEING = "queueing"
    TRAINING = "training"
    CYCLE = "cycle"


# Without --nodes, each measure runs at the sizes that its targets name.
STEPS = {
    32: ("oversized",),
    1024: (*placing.LIMITS, "direct", "overtaking", "unfit", "recovery", "ledger", "volcano"),
    5000: (*placing.LIMITS, "memory", "dashboard", "volcano"),
}


# On a larger cluster one run takes as long as all the others, so there is only one.
REPEATED_UP_TO = 1024


def _on_cluster(rig: Rig, measures: Sequence[str], runs: int) -> Iterator[Row]:
    runs = runs if rig.nodes <= REPEATED_UP_TO else 1
    forms = [form for form in placing.LIMITS if form in measures]
    # Generators, so none runs until it is asked for.
    parts = {
        "oversized": oversized.measure(rig, runs),
        "direct": placing.direct_binding(rig, runs),
        "overtaking": placing.overtaking(rig, runs),
        "unfit": placing.beside_unfit(rig, runs),
        "recovery": recovering.measure(rig, runs),
        "memory": footprint.measure(rig),
        "ledger": ledger.burden(rig),
        "dashboard": ledger.appearing(rig, runs),
        "volcano": rivalry.measure(rig, runs),
    }
    due = {", ".join(forms): placing.against_plain(rig, forms, runs)} if forms else {}
    for name, rows in (due | {name: parts[name] for name in parts if name in measures}).items():
        try:
            yield from rows
        except SandboxError as error:  # an hour of other measures is still worth having
            print(error, file=sys.stderr)
            yield Row(f"{name}: failed", rig.nodes, 1, 0, str(error).splitlines()[0][:60])
            rig.reset()


def _rows(
    measures: Sequence[str], sizes: Sequence[int], runs: int, logs: Path | None
) -> Iterator[Row]:
    offline_rows = {
        "planning": offline.planning_rows,
        "packing": offline.packing_rows,
        "queueing": queueing.rows,
        "training": training.rows,
        "cycle": lambda: cycling.rows(runs),
    }
    for name, rows in offline_rows.items():
        if name in measures:
            yield from rows()
    live = [each for each in measures if each not in offline_rows]
    steps = dict.fromkeys(sorted(sizes), live) or {
        size: [each for each in live if each in usual] for size, usual in STEPS.items()
    }
    if not live:
        return
    with session(logs) as (sandbox, timeline):
        rig = Rig(sandbox, timeline)
        for size, due in steps.items():
            if due:
                rig.grow(size)
                yield from _on_cluster(rig, due, runs)


def _table(rows: Sequence[Row]) -> Table:
    table = Table("Measure", "Nodes", "Ours / baseline", "Result", "At most", "", box=None)
    for row in rows:
        limit = "" if row.limit is None else f"{row.limit:g}"
        verdict = {True: "[green]met", False: "[red]MISSED", None: ""}[row.met]
        figure = f"{row.figure:.2f}"
        table.add_row(row.measure, str(row.nodes or ""), row.compared, figure, limit, verdict)
    return table


def main(
    measure: Annotated[
        list[Measure] | None, typer.Option("--measure", "-m", help="Repeatable; default: all.")
    ] = None,
    nodes: Annotated[
        list[int] | None,
        typer.Option(min=32, help="Repeatable; default: the sizes that the targets name."),
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Runs of each side, up to 1,024 nodes.")] = 3,
    output: Annotated[Path, typer.Option(help="Every run, as JSON.")] = Path("build/bench.json"),
    logs: Annotated[Path | None, typer.Option(help="Keep the processes' logs here.")] = None,
    time_limit: Annotated[int, typer.Option(min=1, help="Seconds.")] = 4 * 3600,
) -> None:
    """Measure npusched against plain kube-scheduler. Exits with 1 if a target is missed."""
    exit_on_signals()
    limit_time(time_limit)
    output.parent.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    try:
        for row in _rows(measure or list(Measure), nodes or (), runs, logs):
            rows.append(row)
            print(f"{time.strftime('%X')} {row.measure}: {row.figure:.2f}", file=sys.stderr)
            output.write_text(json.dumps([asdict(r) | {"met": r.met} for r in rows], indent=2))
    except SandboxError as error:
        sys.exit(str(error))
    finally:
        Console(width=120).print(_table(rows))
    sys.exit(any(row.met is False for row in rows))


if __name__ == "__main__":
    typer.run(main)
