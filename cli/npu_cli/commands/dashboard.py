"""`npusched dashboard`."""

import logging
from contextlib import suppress
from typing import Annotated

import typer

from npu_cli import common
from npu_cli.common import Kubeconfig, WhatIf


def dashboard(
    port: Annotated[
        int, typer.Option("--port", "-p", min=0, max=65535, help="On 127.0.0.1; 0 picks any.")
    ] = 8910,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Serve a live, read-only page of chips, queues, jobs and the report, on this machine only."""
    from npu_cli.dashboard.server import serve
    from npu_cluster.kube.api import connect

    # The page says when the cluster cannot be read. Each watch would say so again here.
    logging.getLogger("npu_cluster.kube").setLevel(logging.ERROR)
    common.settings_from(config)

    async def work() -> None:
        async with connect(kubeconfig) as api:
            await serve(api, config, port, lambda url: common.say(f"Open {url} (Ctrl-C stops it)"))

    with suppress(KeyboardInterrupt):
        common.run(work())


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(dashboard)
