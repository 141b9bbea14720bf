"""`npusched node`: one node's chips, jobs, faults, record and quarantine."""

import asyncio
import time
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Format, Kubeconfig, Output, WhatIf
from npu_cli.views.names import known_node

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache
    from npu_cluster.kube.api import Api

LIFT_SECONDS = 20.0
MAX_REASON = 200


def node(
    name: Annotated[str, typer.Argument(metavar="NODE", help="A node's name.")],
    lift: Annotated[
        bool, typer.Option("--lift", help="End its quarantines, and any suspicion.")
    ] = False,
    suspect: Annotated[
        str | None, typer.Option(metavar="REASON", help="Have jobs take it last, until --lift.")
    ] = None,
    chip: Annotated[
        int | None, typer.Option(min=0, metavar="ID", help="With --lift: only of this chip.")
    ] = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Show a node's chips, jobs, faults, record and quarantine; suspect it, or lift that."""
    from npu_cli.views import node_view

    if chip is not None and not lift:
        common.fail("--chip goes with --lift.")
    if suspect is not None and lift:
        common.fail("--lift undoes --suspect. Give one of them.")
    if suspect is not None and not 0 < len(suspect.strip()) <= MAX_REASON:
        common.fail(f"--suspect takes a reason of 1 to {MAX_REASON} characters.")

    async def work() -> dict[str, Any]:
        async with common.following(kubeconfig, config) as (api, cache):
            found = known_node(cache, name)
            if suspect is not None:
                await _set_suspicion(api, cache, found, suspect.strip())
            if lift:
                await _lift(api, cache, cache.settings.namespace, found, chip)
            return node_view.view(cache, found, cache.clock.now())

    (common.print_json if output is Format.JSON else node_view.show)(common.run(work()))


async def _set_suspicion(api: "Api", cache: "ClusterCache", node: str, reason: str | None) -> None:
    from npu_cluster.kube.api import NODES
    from npu_core.nodes import SUSPECT

    patch = {"metadata": {"annotations": {SUSPECT: reason}}}
    cache.inventory.node_watch.offer(await api.patch(NODES, "", node, patch))


async def _lift(
    api: "Api", cache: "ClusterCache", namespace: str, node: str, chip: int | None
) -> None:
    """Only the operator writes quarantines, so this asks it to."""
    from npu_cli.views.node_view import quarantines
    from npu_cluster.kube.api import CONFIG_MAPS
    from npu_cluster.store.quarantine import LIFT, NAME

    def is_barred() -> bool:
        now, record = cache.clock.now(), cache.states.node_records.get(node)
        pausing = chip is None and record is not None and record.check.retry > now
        return pausing or any(chip in (None, each.chip) for each in quarantines(cache, node, now))

    what = node if chip is None else f"chip {chip} of {node}"
    if chip is None and cache.inventory.machines[node].suspect is not None:
        await _set_suspicion(api, cache, node, None)
        common.say(f"{node} is no longer suspect.", err=True)
        if not is_barred():
            return
    if not is_barred():
        common.fail(f"{what} is not in quarantine. `npusched node {node}` shows what is.")
    request = node if chip is None else f"{node}/{chip}"
    key = LIFT + sha256(request.encode()).hexdigest()[:16]
    await api.patch(CONFIG_MAPS, namespace, NAME, {"metadata": {"annotations": {key: request}}})
    deadline = time.monotonic() + LIFT_SECONDS
    while is_barred():
        if time.monotonic() > deadline:
            common.fail("the request is stored, but the operator has not answered. Is it running?")
        await asyncio.sleep(0.1)
    common.say(f"Lifted the quarantine of {what}.", err=True)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Maintain")(node)
