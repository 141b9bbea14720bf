"""`npusched status`."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Format, Kubeconfig, Output, WhatIf

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache

REDRAW_SECONDS = 1.0


def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it live.")] = False,
    chips: Annotated[
        bool, typer.Option("--chips", help="Draw every chip, however large the cluster.")
    ] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Map super-pods, nodes and chips, with waiting jobs, incidents and utilisation."""
    if watch:
        with suppress(KeyboardInterrupt):
            common.run(_follow(kubeconfig, config, output, chips))
    else:
        _show(common.look(kubeconfig, config, _view, answers=True), output, chips)


def _view(cache: "ClusterCache") -> dict[str, Any]:
    from npu_cli.views.overview import overview
    from npu_cli.views.source import source_of

    return overview(cache, source_of(cache))


def _show(view: dict[str, Any], output: Format, chips: bool) -> None:
    from npu_cli.views.source import describe_source
    from npu_cli.views.status_map import draw

    if output is Format.JSON:
        common.print_json(view)
    else:
        common.console().print(draw(view, every_chip=chips))
        for line in (
            *(f"Warning: {w}" for w in view["warnings"]),
            *describe_source(view["source"]),
        ):
            common.say(line)


async def _follow(kubeconfig: str | None, config: Path | None, output: Format, chips: bool) -> None:
    console, shown = common.console(), None
    async with common.following(kubeconfig, config) as (_, cache):
        while True:
            view = _view(cache)
            if problem := cache.not_ready_reason():
                view["warnings"].append(f"This is not current: {problem}")
            # Its age changes every second, which is no news while both daemons run.
            news = view | {"source": (view["source"]["notices"], view["source"]["published"])}
            if news != shown:
                shown = news
                if output is Format.TEXT:
                    console.clear()
                _show(view, output, chips)
            await asyncio.sleep(REDRAW_SECONDS)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(status)
