"""`npusched demo`."""

import typer

from npu_cli import sandbox
from npu_cli.sandbox import plain_errors


def demo() -> None:
    """Place a gang on a simulated cluster, break a chip, and watch the job come back."""
    from rich.console import Console

    from npu_sandbox.demo import run
    from npu_sandbox.processes import exit_on_signals

    exit_on_signals()
    with plain_errors():
        run(Console(highlight=False))


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Try")(demo)
    app.add_typer(sandbox.app, name="sandbox", rich_help_panel="Try")
