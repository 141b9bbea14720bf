"""The `npusched` command, also installed as `kubectl npusched`."""

from importlib.metadata import version as installed_version
from typing import Annotated

import typer

from npu_cli import (
    config,
    daemons,
    demo,
    explain,
    history,
    plan,
    rebalance,
    sandbox,
    simulate,
    status,
)

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(installed_version("npusched"))
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Gang scheduling and fault recovery for Huawei Ascend NPUs, on the stock kube-scheduler."""


for command in (daemons.extender, daemons.operator, daemons.scheduler_config):
    app.command(rich_help_panel="Run")(command)
for view in (status.status, explain.explain, history.history, plan.plan, rebalance.rebalance):
    app.command(rich_help_panel="Look")(view)
app.add_typer(config.app, name="config", rich_help_panel="Look")
app.command(rich_help_panel="Try")(demo.demo)
app.command(rich_help_panel="Try")(simulate.simulate)
app.add_typer(sandbox.app, name="sandbox", rich_help_panel="Try")


def main() -> None:
    app()
