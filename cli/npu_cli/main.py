"""The `npusched` command, also installed as `kubectl npusched`."""

import gc
import io
import sys
from importlib import import_module
from importlib.metadata import version as installed_version
from pkgutil import iter_modules
from typing import Annotated

import typer

from npu_cli import commands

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


for module in iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{module.name}").register(app)


def collect_seldom() -> None:
    """The cache is large, long-lived and nearly free of cycles, so collections only add pauses."""
    gc.set_threshold(50_000, 20, 100)


def main() -> None:
    collect_seldom()
    # A name that the terminal's encoding lacks must not end the command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app()
