"""`npusched queue`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Format, Kubeconfig, Output, OwnNamespace, WhatIf
from npu_cli.views.names import job_names, listed
from npu_core.options import write_duration

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache

MOST_JOBS = 100
AMOUNTS = ("deserved", "guarantee", "capability", "perUser", "share", "used", "borrowed", "wanted")


def queue(
    name: Annotated[str | None, typer.Argument(help="Show only this queue and its jobs.")] = None,
    namespace: OwnNamespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Show each queue's share, use and bookings, and when each waiting job should start."""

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
            "bookings": [each for each in found["bookings"] if each["queue"] == name],
        }
    if output is Format.JSON:
        common.print_json(found)
    else:
        show(found)


def show(view: dict[str, Any]) -> None:
    from npu_cli.views.source import describe_source

    _show_queues(view["queues"])
    _show_bookings(view["bookings"])
    _show_jobs(view["waiting"])
    if paused := view.get("paused"):
        common.say(paused)
    for line in describe_source(view["source"]):
        common.say(line)


def _show_queues(queues: list[dict[str, Any]]) -> None:
    from npu_core.scheduling.wording import describe_amount

    depths: dict[str, int] = {}
    for each in queues:
        depths[each["name"]] = depths.get(each["parent"], -1) + 1
    tables = [(part, key) for part in ("resources", "pools") for key in _keys(queues, part)]
    for part, resource in tables:
        amounts = [each[part].get(resource, {}) for each in queues]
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
        terms = [f"{key} {write_duration(seconds)}" for key, seconds in each["limits"].items()]
        terms += [f"pools {', '.join(each['confinedTo'])}"] if each["confinedTo"] else []
        if terms:
            common.say(f"Queue {each['name']} has {'; '.join(terms)}.")


def _keys(queues: list[dict[str, Any]], part: str) -> list[str]:
    return sorted({key for each in queues for key in each[part]})


def _show_bookings(bookings: list[dict[str, Any]]) -> None:
    rows = [
        [
            *(each["name"], each["queue"], _minute(each["start"]), _minute(each["end"])),
            *(each["chips"], listed(each["nodes"])),
        ]
        for each in bookings
    ]
    if rows:
        common.say("")
        _print_table(["booking", "queue", "from (UTC)", "to", "NPUs", "nodes"], rows)
    for each in (each for each in bookings if each["risk"]):
        common.say(f"Warning: booking {each['name']} is at risk. {each['risk']}")


def _show_jobs(waiting: list[dict[str, Any]]) -> None:
    if not waiting:
        return common.say("No job is waiting.")
    names = job_names((each["job"], each["name"]) for each in waiting)
    rows = [
        [
            *(each["position"], names[each["job"]], each["queue"], each["chips"]),
            write_duration(each["timeLimit"]) if each["timeLimit"] else None,
            _minute(each["estimatedStart"] or "unknown"),
        ]
        for each in waiting[:MOST_JOBS]
    ]
    _print_table(["#", "waiting job", "queue", "NPUs", "limit", "starts by (UTC)"], rows)
    if len(waiting) > MOST_JOBS:
        common.say(f"and {len(waiting) - MOST_JOBS} more; -o json lists them all.")
    if not all(each["estimatedStart"] for each in waiting):
        common.say("`npusched explain JOB` says why a start is unknown.")
    return None


def _minute(time: str) -> str:
    return time.replace("T", " ")[:16]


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
