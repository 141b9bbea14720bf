"""A simulation's results as a table, as bars in the terminal, and as SVG."""

from collections.abc import Mapping, Sequence
from html import escape

from rich.table import Table
from rich.text import Text

from npu_cli.common import console
from npu_core.simulation.comparison import EVERY_SIZE, Summary, Wait
from npu_core.text import printable

Results = Mapping[str, Summary]
BAR_CELLS = 40
MOST_QUEUES = 20
MOST_JOBS = 5
COLOURS = (("cyan", "#0072b2"), ("yellow", "#e69f00"), ("white", "#999999"))
PANEL_WIDTH, PANEL_HEIGHT, LABEL_WIDTH, BAR_WIDTH, ROW = 400, 120, 85, 220, 24


def _mean_waits(results: Results) -> dict[str, dict[str, float]]:
    sizes = dict.fromkeys(size for summary in results.values() for size in summary.waits)
    return {
        size: {name: s.waits[size].mean_hours for name, s in results.items() if size in s.waits}
        for size in sizes
    }


def _losses(results: Results) -> str:
    evicted = any(summary.evictions for summary in results.values())
    return "Chip-hours lost to faults" + (" and evictions" if evicted else "")


def show(title: str, results: Results, rounded: int, notes: Sequence[str]) -> None:
    out = console()
    out.print(title)
    out.print(_table(results))
    if rounded:
        out.print(f"Jobs rounded up to a size that the hardware allows: {rounded}")
    for note in notes:
        out.print(printable(note))
    name, ours = next(iter(results.items()))
    if ours.interrupted_jobs:
        out.print(f"\nThe jobs that lost most under {name}, with the hours that they lost")
        out.print(_job_table(ours))
    waits = _mean_waits(results)
    longest = max((hours for row in waits.values() for hours in row.values()), default=0)
    block = "#" if out.options.ascii_only else "\N{FULL BLOCK}"
    for size, row in waits.items() if longest else ():
        if size != EVERY_SIZE:
            out.print(f"\nMean wait, {size}")
            for (name, hours), (colour, _) in zip(row.items(), COLOURS, strict=False):
                bar = block * round(BAR_CELLS * hours / longest)
                out.print(f"  {name:<10} {bar} {hours:.2f} h", style=colour)


def _table(results: Results) -> Table:
    table, summaries = Table(""), list(results.values())
    for name in results:
        table.add_column(name, justify="right")
    table.add_row("Chip-hours used", *(f"{s.chip_hours_used:,.0f}" for s in summaries))
    kinds = list(summaries[0].hardware) if len(summaries[0].hardware) > 1 else []
    for kind in kinds:
        uses = (s.hardware[kind] for s in summaries)
        cells = (f"{use.chip_hours_used:,.0f} ({use.load:.0%})" for use in uses)
        table.add_row(Text(f"  on {printable(kind)}"), *cells)
    table.add_row(_losses(results), *(f"{s.chip_hours_lost:,.1f}" for s in summaries))
    table.add_row("Jobs interrupted", *(f"{s.interruptions:g}" for s in summaries))
    if any(summary.evictions for summary in summaries):
        table.add_row("  of them evicted", *(f"{s.evictions:g}" for s in summaries))
        hours = (f"{s.mean_hours_not_running:.2f}" for s in summaries)
        table.add_row("Mean hours not running", *hours)
    table.add_row("Goodput", *(f"{s.goodput:.2%}" for s in summaries))
    if any(summary.unfinished for summary in summaries):
        table.add_row("Jobs that never finished", *(f"{s.unfinished:g}" for s in summaries))
    table.add_section()
    table.add_row("Hours of waiting", *["mean / p95"] * len(summaries), style="bold")
    for size in _mean_waits(results):
        table.add_row(*_wait_row(size, [summary.waits.get(size) for summary in summaries]))
    for kind in kinds:
        table.add_row(*_wait_row(f"on {printable(kind)}", [s.hardware[kind] for s in summaries]))
    for queue in list(summaries[-1].queues)[:MOST_QUEUES]:
        waits = [summary.queues.get(queue) for summary in summaries]
        table.add_row(*_wait_row(f"queue {printable(queue)}", waits))
    longest = (s.waits[EVERY_SIZE].max_hours if s.waits else 0 for s in summaries)
    table.add_row("  longest", *(f"{hours:.1f}" for hours in longest))
    return table


def _job_table(summary: Summary) -> Table:
    lost = ("stopping", "waiting", "starting", "undone")
    table = Table(
        "Job", "NPUs", "Goodput", *map(str.capitalize, lost), "Checkpoint every", box=None
    )
    for job in summary.interrupted_jobs[:MOST_JOBS]:
        interval = f"{job.checkpoint_seconds / 60:.0f} min" if job.checkpoint_seconds else ""
        hours = (f"{job.hours[key]:.2f}" for key in lost)
        table.add_row(
            Text(printable(job.name)), str(job.npus), f"{job.goodput:.2%}", *hours, interval
        )
    return table


def _wait_row(title: str, waits: Sequence[Wait | None]) -> list[Text]:
    cells = (
        f"{wait.mean_hours:.2f} / {wait.p95_hours:.1f}" if wait and wait.jobs else "-"
        for wait in waits
    )
    return [*map(Text, (f"  {title} ({max(wait.jobs for wait in waits if wait)})", *cells))]


def svg(results: Results) -> str:
    panels = {
        "Chip-hours used": {name: s.chip_hours_used for name, s in results.items()},
        _losses(results): {name: s.chip_hours_lost for name, s in results.items()},
        **{f"Mean wait in hours: {size}": row for size, row in _mean_waits(results).items()},
    }
    kinds = next(iter(results.values())).hardware
    for kind in kinds if len(kinds) > 1 else ():
        hours = {name: s.hardware[kind].mean_hours for name, s in results.items()}
        panels[f"Mean wait in hours: on {escape(printable(kind))}"] = hours
    width, height = 2 * PANEL_WIDTH + 20, (len(panels) + 1) // 2 * PANEL_HEIGHT + 10
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for index, (title, values) in enumerate(panels.items()):
        left, top = 20 + index % 2 * PANEL_WIDTH, 25 + index // 2 * PANEL_HEIGHT
        lines.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for row, (name, value) in enumerate(values.items()):
            x, y = left + LABEL_WIDTH, top + ROW * (row + 1)
            length = round(BAR_WIDTH * value / (max(values.values()) or 1))
            _, colour = COLOURS[row]
            lines += [
                f'<text x="{left}" y="{y}">{name}</text>',
                f'<rect x="{x}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>',
                f'<text x="{x + length + 6}" y="{y}">{value:,.1f}</text>',
            ]
    return "\n".join([*lines, "</svg>\n"])
