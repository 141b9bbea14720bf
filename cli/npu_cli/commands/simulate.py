"""`npusched simulate`: compare placement strategies on a trace."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npu_cli.common import Config, Format, Output, fail, print_json, settings_from
from npu_core.simulation.traces import Part

if TYPE_CHECKING:
    from collections.abc import Sequence

    from npu_core.simulation.traces import TraceJob

MOST_NODES = 10_000
DEFAULT_RUNS = 5


def simulate(
    trace: Annotated[
        Path,
        typer.Argument(
            metavar="JOBS.csv", help="Columns: submission_time, duration (seconds) and num_npu."
        ),
    ],
    faults: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="CSV with node, start and end, or InfiniteHBD's JSON."),
    ] = None,
    nodes: Annotated[
        int | None,
        typer.Option(min=1, max=MOST_NODES, help="Eight-NPU nodes. Default: enough for 90% load."),
    ] = None,
    part: Annotated[Part, typer.Option(case_sensitive=False, help="Half to replay.")] = Part.ALL,
    fleet: Annotated[
        int,
        typer.Option(
            min=0, max=10**6, help="Servers behind the fault trace, with those that never failed."
        ),
    ] = 0,
    runs: Annotated[int, typer.Option(min=1, max=1000, help="Draws of faults.")] = DEFAULT_RUNS,
    checkpoint: Annotated[int, typer.Option(min=1, help="Seconds between checkpoints.")] = 3600,
    restart: Annotated[int, typer.Option(min=0, help="Seconds that a restart takes.")] = 300,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.svg", help="Also draw the results to a file.")
    ] = None,
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Replay a job trace through npusched, first-fit and Huawei's preferences."""
    from dataclasses import asdict

    from rich.console import Console
    from rich.progress import Progress

    from npu_cli import charts
    from npu_cli.tables import TraceError
    from npu_cli.traces import read_jobs, read_outages
    from npu_core.simulation.comparison import compare
    from npu_core.simulation.replay import Costs
    from npu_core.simulation.strategies import FIRST_FIT, REFERENCE, ours
    from npu_core.simulation.traces import draw_faults, part_of, window

    if plot and (plot.suffix.lower() != ".svg" or not plot.parent.is_dir()):
        fail(f"--plot {plot} must end in .svg and lie in a folder that exists.")
    policy = settings_from(config).policy()
    try:
        jobs = part_of(read_jobs(trace), part)
        outages = read_outages(faults) if faults else []
    except TraceError as error:
        fail(str(error))
    size = _cluster_size(jobs, nodes)
    seeds = range(runs if outages else 1)
    draws = [draw_faults(outages, fleet, size, window(jobs), seed) for seed in seeds]
    strategies = (ours(policy), REFERENCE, FIRST_FIT)
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Replaying", total=len(jobs) * len(draws) * len(strategies))
        costs = Costs(checkpoint, restart)
        results = compare(jobs, draws, size, strategies, costs, lambda: progress.advance(task))
    days, rounded = window(jobs) / 86400, sum(job.chips != job.npus for job in jobs)
    if output is Format.JSON:
        setup = {"jobs": len(jobs), "rounded_up": rounded, "days": round(days, 2), "nodes": size}
        summaries = {name: asdict(summary) for name, summary in results.items()}
        print_json({**setup, "runs": len(draws), "strategies": summaries})
    else:
        title = f"{len(jobs)} jobs over {days:.1f} days on {size} nodes of 8 NPUs"
        title += f", mean of {len(draws)} draws of faults" if len(draws) > 1 else ""
        charts.show(title, results, rounded)
    if plot:
        try:
            plot.write_text(charts.svg(results), encoding="utf-8")
        except OSError as error:
            fail(f"--plot {plot}: {error.strerror}.")


def _cluster_size(jobs: "Sequence[TraceJob]", given: int | None) -> int:
    from npu_core.simulation.traces import nodes_for

    if not jobs:
        fail("that half of the trace has no job. Use --part all.")
    size, largest = given or nodes_for(jobs), max(jobs, key=lambda job: job.npus)
    if size > MOST_NODES:
        fail(f"the trace needs {size} nodes, but the limit is {MOST_NODES}. Check its units.")
    if largest.pods > size:
        fail(f"a job of {largest.npus} NPUs would never start. Use --nodes {largest.pods} or more.")
    return size


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Try")(simulate)
