"""`npusched config`."""

from pathlib import Path
from typing import Annotated

import typer

from npu_cli import common
from npu_cli.common import Config, Format, Output

app = typer.Typer(no_args_is_help=True, help="Work with settings files.")


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="The same as --config.")] = None,
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Check a settings file as the daemons would, custom weighers included, without a cluster."""
    from npu_cluster.settings import SettingsError, load_settings

    if not (path := file or config):
        common.fail("name the settings file: npusched config check FILE")
    if output is Format.TEXT:
        common.settings_from(path)
        common.say(f"{path} is valid.")
        return
    try:
        settings = load_settings(path).model_dump(mode="json", by_alias=True)
    except SettingsError as error:
        common.print_json({"valid": False, "errors": str(error).splitlines()})
        raise typer.Exit(1) from None
    common.print_json({"valid": True, "errors": [], "settings": settings})


def register(parent: typer.Typer) -> None:
    parent.add_typer(app, name="config", rich_help_panel="Look")
