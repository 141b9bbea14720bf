"""`npusched restart`. It only marks one pod of the gang: the daemons do the rest."""

from typing import TYPE_CHECKING, Annotated

import typer

from npu_cli import common
from npu_cli.commands.drain import DryRun, Timeout, Wait, read_timeout
from npu_cli.common import Format, Kubeconfig, Namespace, Output, WhatIf

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache
    from npu_core.workloads import Gang

MOST_AVOIDED = 15  # so many of the longest names fit in what is read of an annotation


def restart(
    job: Annotated[str, typer.Argument(help="A job's name, or NAMESPACE/NAME.")],
    avoid: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE", help="Take its ranks off this node. May be repeated."),
    ] = None,
    namespace: Namespace = None,
    dry_run: DryRun = False,
    wait: Wait = True,
    timeout: Timeout = "30m",
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Restart all of a job's pods together. It keeps its chips, and no retry is spent."""
    from npu_cli.views import departures
    from npu_cluster.cache.maintenance import RESTART
    from npu_core.orders import RESTARTED

    seconds = read_timeout(timeout)
    if len(avoid or ()) > MOST_AVOIDED:
        common.fail(f"--avoid takes at most {MOST_AVOIDED} nodes. `npusched drain` takes more.")

    async def work() -> None:
        async with common.following(kubeconfig, config) as (api, cache):
            gang = _find(cache, job, namespace)
            nodes = _its_nodes(cache, gang, avoid or [])
            pod = min(gang.bound, key=lambda pod: (pod.uid in gang.spared, pod.name))
            departure = departures.foresee(cache, pod, RESTARTED, nodes)
            if departure.refused:
                common.fail(f"{gang.name} cannot be restarted: {departure.why_not}.")
            say = departures.present(departure, output)
            notes, patience = {RESTART: ",".join([pod.uid, *nodes])}, seconds if wait else None
            if not (dry_run or await departures.ask(api, cache, departure, notes, say, patience)):
                common.fail(f"{gang.name} has not restarted. `npusched history` says why.")

    common.run(work())


def _find(cache: "ClusterCache", job: str, namespace: str | None) -> "Gang":
    from npu_cli.views.names import find_job

    known = [(i, gang.name) for i, gang in cache.gangs.items() if cache.workloads.ours(gang)]
    gang = cache.gangs[find_job(job, namespace, known)]
    if not gang.bound:
        common.fail(f"{gang.name} is not running. `npusched explain {gang.name}` says why.")
    return gang


def _its_nodes(cache: "ClusterCache", gang: "Gang", given: list[str]) -> list[str]:
    from npu_cli.views.names import known_node, listed

    nodes, used = {known_node(cache, name) for name in given}, {pod.node for pod in gang.bound}
    if others := sorted(nodes - used):
        common.fail(f"{gang.name} has no pod on {others[0]}. It runs on {listed(sorted(used))}.")
    return sorted(nodes)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Maintain")(restart)
