"""`npusched move`. It only marks the pod: the daemons do the rest."""

from typing import TYPE_CHECKING, Annotated

import typer

from npu_cli import common
from npu_cli.commands.drain import DryRun, Timeout, Wait, read_timeout
from npu_cli.common import Format, Kubeconfig, Namespace, Output, WhatIf
from npu_core.options import quoted

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache
    from npu_core.workloads import Pod


def move(
    pod: Annotated[str, typer.Argument(help="A running pod: NAME or NAMESPACE/NAME.")],
    namespace: Namespace = None,
    dry_run: DryRun = False,
    wait: Wait = True,
    timeout: Timeout = "30m",
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Take one rank off its node. It keeps its number, and no retry is spent."""
    from npu_cli.views import departures
    from npu_cluster.cache.maintenance import MOVE
    from npu_core.orders import MOVED

    seconds = read_timeout(timeout)

    async def work() -> None:
        async with common.following(kubeconfig, config) as (api, cache):
            found = _find(cache, pod, namespace)
            departure = departures.foresee(cache, found, MOVED)
            if departure.refused:
                common.fail(f"pod {found.name} cannot leave {found.node}: {departure.why_not}.")
            say = departures.present(departure, output)
            notes, patience = {MOVE: found.uid}, seconds if wait else None
            if not (dry_run or await departures.ask(api, cache, departure, notes, say, patience)):
                common.fail(f"pod {found.name} has not moved. Its job's Events say why.")

    common.run(work())


def _find(cache: "ClusterCache", given: str, namespace: str | None) -> "Pod":
    space, _, name = given.strip().removeprefix("pod/").rpartition("/")
    space = space or namespace or ""
    pods = [p for p in cache.gangs.pods.values() if p.name == name and space in ("", p.namespace)]
    if not pods:
        where = f" in namespace {space}" if space else ""
        common.fail(f"there is no pod {quoted(name)}{where}. `npusched node NODE` lists a node's.")
    if len(pods) > 1:
        spaces = ", ".join(sorted(pod.namespace for pod in pods)[:8])
        common.fail(f"there is a pod {quoted(name)} in each of {spaces}. Choose one with -n.")
    [pod] = pods
    if not (pod.node and pod.live):
        common.fail(f"pod {pod.name} is not running on a node, so there is nothing to move.")
    if not cache.workloads.ours(cache.gangs.of(pod)):
        common.fail(f"pod {pod.name} is not part of an NPU job that npusched schedules.")
    return pod


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Maintain")(move)
