"""`npusched drain` and `undrain`. They only mark nodes: the daemons do the rest."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from npu_cli import common
from npu_cli.common import Format, Kubeconfig, Output, WhatIf
from npu_cli.views.names import chosen_nodes, listed
from npu_core.options import quoted, read_duration
from npu_core.text import utc

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache
    from npu_core.scheduling.decisions import Move

Nodes = Annotated[list[str] | None, typer.Argument(metavar="NODE...", help="Names of nodes.")]
SuperPod = Annotated[
    int | None, typer.Option("--super-pod", metavar="N", help="Every node of this super-pod.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would be disturbed.")]
Wait = Annotated[bool, typer.Option(help="Follow the progress until it is done.")]
Timeout = Annotated[
    str, typer.Option(metavar="TIME", help="How long to follow it. The operator carries on.")
]

LATEST_SECONDS = 10 * 366 * 86400


def drain(
    nodes: Nodes = None,
    super_pod: SuperPod = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Drain then, such as 4h or 2027-01-09T22:00+08:00. "
            "Meanwhile the nodes take only jobs that will end in time, or are preemptible.",
        ),
    ] = None,
    dry_run: DryRun = False,
    wait: Wait = True,
    timeout: Timeout = "30m",
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Take nodes out of service: cordon them and move their NPU jobs, at no cost in retries."""
    from npu_cli.views.outlook import outlook
    from npu_cluster.cache import maintenance
    from npu_cluster.cache.moves import drain_requests

    seconds = read_timeout(timeout)
    say = partial(common.say, err=output is Format.JSON)

    async def work() -> None:
        async with common.following(kubeconfig, config) as (api, cache):
            names = chosen_nodes(cache, nodes or (), super_pod)
            now = cache.clock.now()
            due = read_future_time(at, now) if at is not None else now
            found = [*outlook(cache, moves=drain_requests(cache, names)).decisions.moves]
            found = [each for each in found if due == now or not _ends_by(each, due)]
            _preview(names, due, found, output)
            if dry_run:
                return
            for name in names:
                await maintenance.set_drain(api, cache, name, due)
            if due > now:
                say(f"Until {utc(due)}, only jobs that end by then or are preemptible start there.")
            elif wait:
                await _follow(cache, names, found, seconds, say)

    common.run(work())


def _preview(nodes: list[str], due: float, found: list["Move"], output: Format) -> None:
    from npu_cli.accounting.periods import rfc3339
    from npu_cli.views import departures

    rows = departures.rows_of(found)
    if output is Format.JSON:
        return common.print_json({"nodes": nodes, "at": rfc3339(due), "jobs": rows})
    for row in rows:
        departures.show(row)
    return None if rows else common.say(f"No NPU job is disturbed on {listed(nodes)}.")


async def _follow(
    cache: "ClusterCache",
    nodes: list[str],
    found: list["Move"],
    seconds: float,
    say: Callable[[str], None],
) -> None:
    from npu_cli.views.departures import follow
    from npu_core.scheduling.disruption import CannotStop

    lasting = (CannotStop.BARE, CannotStop.WOULD_FAIL)
    for_good = {move.request.gang.id: move.why_not for move in found if move.refused in lasting}
    if stuck := await follow(cache, found, say, seconds, lambda gang: for_good.get(gang.id)):
        common.fail(
            f"not done: {listed(stuck)}. The drain goes on until `npusched undrain`; "
            "each job's Events say what it waits for. Are both daemons running?"
        )
    say(f"Drained {listed(nodes)}.")
    pods = [pod for node in nodes for pod in cache.gangs.pods_on(node) if pod.live]
    if others := sum(not (pod.owner and pod.owner.kind in ("DaemonSet", "Node")) for pod in pods):
        say(f"Pods that are not npusched's remain there ({others}): `kubectl drain` evicts those.")


def _ends_by(departure: "Move", due: float) -> bool:
    gang = departure.request.gang
    return bool(gang.time_limit) and max(pod.started for pod in gang.bound) + gang.time_limit <= due


def read_timeout(text: str) -> float:
    if not (seconds := read_duration(text)):
        common.fail(f"--timeout {quoted(text)} is not a length of time: use 90s, 30m or 4h.")
    return seconds


def read_future_time(text: str, now: float) -> float:
    due = common.moment("--at", text, now, ahead=True)
    if not now < due < now + LATEST_SECONDS:
        common.fail(f"--at {quoted(text)} is not within the next ten years. It is now {utc(now)}.")
    return due


def undrain(
    nodes: Nodes = None,
    super_pod: SuperPod = None,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Give drained nodes back, or call off a drain."""
    from npu_cluster.cache import maintenance

    async def work() -> None:
        async with common.following(kubeconfig, config) as (api, cache):
            for name in chosen_nodes(cache, nodes or (), super_pod):
                ours = maintenance.CORDONED_LABEL in cache.inventory.machines[name].labels
                theirs = maintenance.is_cordoned(cache, name) and not ours
                words = "was not drained"
                if ours or maintenance.drain_time(cache, name) is not None:
                    await maintenance.set_drain(api, cache, name, None)
                    words = "is no longer drained"
                cordon = f", but someone else cordoned it: `kubectl uncordon {name}`"
                common.say(f"{name} {words}{cordon if theirs else '.'}")

    common.run(work())


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Maintain")(drain)
    app.command(rich_help_panel="Maintain")(undrain)
