"""`npusched demo`."""

from typing import Annotated

import typer

from npu_cli import sandbox
from npu_cli.sandbox import plain_errors


def demo(
    real_nodes: Annotated[
        bool,
        typer.Option(
            "--real-nodes",
            help="Use real kubelets with Huawei's device plugin. "
            "Needs root, and the plugin in NPUSCHED_PEER_DIR.",
        ),
    ] = False,
) -> None:
    """Place a gang on a local cluster, break a chip, and watch the job come back."""
    from rich.console import Console

    from npu_sandbox import demo as simulated
    from npu_sandbox.processes import exit_on_signals
    from npu_sandbox.real import demo as real

    exit_on_signals()
    with plain_errors():
        (real if real_nodes else simulated).run(Console(highlight=False))


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Try")(demo)
    app.add_typer(sandbox.app, name="sandbox", rich_help_panel="Try")
