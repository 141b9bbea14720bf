"""`npusched status`."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Config, Format, Kubeconfig, Output

if TYPE_CHECKING:
    from npu_cluster.settings import Settings

REDRAW_SECONDS = 1.0


def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it live.")] = False,
    chips: Annotated[
        bool, typer.Option("--chips", help="Draw every chip, however large the cluster.")
    ] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
) -> None:
    """Map super-pods, nodes and chips, with waiting jobs and open incidents."""
    from npu_cli.views.outlook import outlook
    from npu_cli.views.overview import overview

    settings = common.settings_from(config)
    if watch:
        with suppress(KeyboardInterrupt):
            common.run(_follow(kubeconfig, settings, output, chips))
        return
    view = common.look(
        kubeconfig,
        settings,
        lambda cache: overview(cache, outlook(cache, settings)),
    )
    _show(view, output, chips)


def _show(view: dict[str, Any], output: Format, chips: bool) -> None:
    from npu_cli.views.status_map import draw

    if output is Format.JSON:
        common.print_json(view)
    else:
        common.console().print(draw(view, every_chip=chips))
        for warning in view["warnings"]:
            common.say(f"Warning: {warning}")


async def _follow(
    kubeconfig: str | None, settings: "Settings", output: Format, chips: bool
) -> None:
    from npu_cli.views.outlook import outlook
    from npu_cli.views.overview import overview
    from npu_cluster.cache.cluster import ClusterCache
    from npu_cluster.kube.api import connect

    console, shown = common.console(), None
    async with connect(kubeconfig) as api:
        cache = ClusterCache(api, settings)
        await cache.load()
        following = asyncio.create_task(cache.run())
        while not following.done():
            if (view := overview(cache, outlook(cache, settings))) != shown:
                shown = view
                if output is Format.TEXT:
                    console.clear()
                _show(view, output, chips)
            await asyncio.sleep(REDRAW_SECONDS)
        following.result()


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(status)
