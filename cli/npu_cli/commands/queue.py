"""`npusched queue`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Format, Kubeconfig, Output, OwnNamespace, WhatIf
from npu_cli.views.names import job_names

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache

MOST_JOBS = 100
AMOUNTS = ("deserved", "guarantee", "capability", "share", "used", "borrowed", "wanted")


def queue(
    name: Annotated[str | None, typer.Argument(help="Show only this queue and its jobs.")] = None,
    namespace: OwnNamespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Show each queue's share and use, and when each waiting job should start."""

    def view(cache: "ClusterCache") -> dict[str, Any]:
        from npu_cli.views.queue_view import queue_view
        from npu_cli.views.source import source_of

        return queue_view(cache, source_of(cache))

    if namespace:
        found = common.look_at_namespace(kubeconfig, config, namespace).queue_view()
    else:
        found = common.look(
            kubeconfig, config, view, answers=True, own_view=lambda tenant: tenant.queue_view()
        )
    if name:
        names = [each["name"] for each in found["queues"]]
        if name not in names:
            common.fail(f"there is no queue {name!r}. Use one of: {', '.join(names[:20])}.")
        found |= {
            "queues": [each for each in found["queues"] if name in (each["name"], each["parent"])],
            "waiting": [each for each in found["waiting"] if each["queue"] == name],
        }
    if output is Format.JSON:
        common.print_json(found)
    else:
        show(found)


def show(view: dict[str, Any]) -> None:
    from npu_cli.views.source import describe_source

    _show_queues(view["queues"])
    _show_jobs(view["waiting"])
    for line in describe_source(view["source"]):
        common.say(line)


def _show_queues(queues: list[dict[str, Any]]) -> None:
    from npu_core.scheduling.wording import describe_amount

    depths: dict[str, int] = {}
    for each in queues:
        depths[each["name"]] = depths.get(each["parent"], -1) + 1
    for resource in sorted({resource for each in queues for resource in each["resources"]}):
        amounts = [each["resources"].get(resource, {}) for each in queues]
        keys = [key for key in AMOUNTS if any(row.get(key) is not None for row in amounts)]
        rows = [
            ["  " * depths[each["name"]] + each["name"], each["state"], each["weight"]]
            + [row.get(key) for key in keys]
            for each, row in zip(queues, amounts, strict=True)
        ]
        common.say(resource)
        _print_table(["queue", "state", "weight", *keys], rows)
    for each in queues:
        for resource, ceiling in each["ceilings"].items():
            used, most = (describe_amount(resource, ceiling[key]) for key in ("used", "capability"))
            common.say(f"Queue {each['name']} uses {used}, and may use {most}.")


def _show_jobs(waiting: list[dict[str, Any]]) -> None:
    if not waiting:
        return common.say("No job is waiting.")
    names = job_names((each["job"], each["name"]) for each in waiting)
    rows = [
        [
            *(each["position"], names[each["job"]], each["queue"], each["chips"]),
            _span(each["timeLimit"]),
            (each["estimatedStart"] or "unknown").replace("T", " ")[:16],
        ]
        for each in waiting[:MOST_JOBS]
    ]
    _print_table(["#", "waiting job", "queue", "NPUs", "limit", "starts by (UTC)"], rows)
    if len(waiting) > MOST_JOBS:
        common.say(f"and {len(waiting) - MOST_JOBS} more; -o json lists them all.")
    if not all(each["estimatedStart"] for each in waiting):
        common.say("`npusched explain JOB` says why a start is unknown.")
    return None


def _span(seconds: float | None) -> str | None:
    if not seconds:
        return None
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, size = next((each for each in units if seconds % each[1] == 0), ("s", 1))
    return f"{seconds / size:g}{unit}"


def _print_table(titles: list[str], rows: list[list[Any]]) -> None:
    from rich.table import Column, Table
    from rich.text import Text

    from npu_core.text import printable

    table = Table(*(Column(title, overflow="fold") for title in titles), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    common.console().print(table, "")


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(queue)
