"""`npusched simulate`: compare scheduling strategies on a trace."""

from pathlib import Path
from typing import Annotated

import typer

from npu_cli.common import Config, Format, Output, fail, print_json, settings_from
from npu_core.simulation.traces import Part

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
        list[str] | None,
        typer.Option(
            metavar="KIND=N",
            help="Such as a3=64, a3=64:POOL, or a number of eight-NPU 910s. "
            "Default: enough of the trace's kinds for 90% load.",
        ),
    ] = None,
    any_hardware: Annotated[
        bool, typer.Option("--any-hardware", help="Let each job take any kind, not only its own.")
    ] = False,
    super_pod_size: Annotated[
        int | None, typer.Option(min=1, help="Nodes in a super-pod. Default: superPod.size.")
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
    stop: Annotated[
        int, typer.Option(min=0, help="Seconds that an evicted job takes to end.")
    ] = 30,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.svg", help="Also draw the results to a file.")
    ] = None,
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Replay a job trace through npusched, first-fit and Huawei's preferences."""
    from dataclasses import asdict, replace

    from npu_cli import simulating, trace_fitting
    from npu_cli.tables import TraceError
    from npu_cli.traces import read_jobs, read_outages
    from npu_cli.views import charts
    from npu_cluster.settings.scheduling import scheduling_policy
    from npu_core.simulation.hardware import chips_on
    from npu_core.simulation.replay import Costs
    from npu_core.simulation.strategies import first_fit, ours, reference
    from npu_core.simulation.traces import draw_faults, part_of, window

    if plot and (plot.suffix.lower() != ".svg" or not plot.parent.is_dir()):
        fail(f"--plot {plot} must end in .svg and lie in a folder that exists.")
    settings = settings_from(config)
    policy = scheduling_policy(settings)
    placement = policy.placement
    placement = replace(placement, super_pod_size=super_pod_size or placement.super_pod_size)
    mine = ours(replace(policy, placement=placement), settings.queue_tree())
    try:
        jobs = part_of(read_jobs(trace), part)
        outages = read_outages(faults) if faults else []
    except TraceError as error:
        fail(str(error))
    if not jobs:
        fail("that half of the trace has no job. Use --part all.")
    jobs = simulating.with_known_kinds(jobs, placement)
    hardware = simulating.hardware_for(nodes or [], jobs, placement)
    jobs = trace_fitting.on_any_hardware(jobs, hardware) if any_hardware else jobs
    jobs, rounded, notes = trace_fitting.fit(jobs, hardware, mine)
    seeds = range(runs if outages else 1)
    draws = [draw_faults(outages, fleet, hardware, window(jobs), seed) for seed in seeds]
    strategies = (mine, reference(placement), first_fit(placement))
    costs = Costs(checkpoint, restart, min(stop, policy.grace_seconds))
    results = simulating.compare(jobs, draws, hardware, strategies, costs)
    days = window(jobs) / 86400
    if output is Format.JSON:
        setup = {"jobs": len(jobs), "rounded_up": rounded, "days": round(days, 2)}
        summaries = {name: asdict(summary) for name, summary in results.items()}
        size = len(hardware.nodes)
        print_json(
            {**setup, "nodes": size, "runs": len(draws), "notes": notes, "strategies": summaries}
        )
    else:
        kinds = (f"{n} nodes of {chips_on(kind)} NPUs ({kind.name})" for kind, n in hardware.groups)
        title = f"{len(jobs)} jobs over {days:.1f} days on {' and '.join(kinds)}"
        title += f", mean of {len(draws)} draws of faults" if len(draws) > 1 else ""
        charts.show(title, results, rounded, notes)
    if plot:
        try:
            plot.write_text(charts.svg(results), encoding="utf-8")
        except OSError as error:
            fail(f"--plot {plot}: {error.strerror}.")


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Try")(simulate)
