"""`npusched doctor`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Config, Format, Kubeconfig, Output

if TYPE_CHECKING:
    from npu_cli.doctor.survey import Survey


def doctor(
    values: Annotated[
        bool,
        typer.Option("--values", help="Turn Volcano's scheduler ConfigMap into chart values."),
    ] = False,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", help="With --values: read that ConfigMap from this file."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Check that the cluster is ready for npusched, and say how to fix what is not."""
    if values:
        _print_values(file, kubeconfig, output)
    elif file:
        common.fail("--file goes with --values.")
    else:
        _print_findings(kubeconfig, config, output)


def _print_findings(kubeconfig: str | None, config: Path | None, output: Format) -> None:
    from npu_cli.doctor.checks import Status, examine
    from npu_cli.doctor.survey import take_survey
    from npu_cli.installation import find_settings
    from npu_cluster.kube.api import connect

    common.settings_from(config)

    async def read() -> "Survey":
        async with connect(kubeconfig) as api:
            return await take_survey(api, await find_settings(api, config))

    findings = examine(common.run(read()))
    errors = sum(finding.status is Status.ERROR for _, finding in findings)
    if output is Format.JSON:
        checks = [{"check": name, **asdict(finding)} for name, finding in findings]
        common.print_json({"ready": not errors, "checks": checks})
    else:
        for name, finding in findings:
            common.say(f"{finding.status:8}{name:15}{finding.message}")
            if finding.fix:
                common.say(f"{'':23}Fix: {finding.fix}")
        common.say(f"Not ready: {errors} to fix." if errors else "Ready.")
    raise typer.Exit(1 if errors else 0)


def _print_values(file: Path | None, kubeconfig: str | None, output: Format) -> None:
    import yaml

    from npu_cli.doctor.volcano import NAME, NAMESPACE, convert
    from npu_cluster.files import FileError, read_documents
    from npu_cluster.kube.api import CONFIG_MAPS, connect

    origin = str(file or f"ConfigMap {NAMESPACE}/{NAME}")

    async def read() -> list[Any]:
        async with connect(kubeconfig) as api:
            found = await api.get(CONFIG_MAPS, NAMESPACE, NAME)
        return [found or common.fail(f"there is no {origin}. Give a copy of it with --file.")]

    try:
        documents = read_documents(file, unique_keys=False) if file else common.run(read())
        conversion = convert(documents, origin)
    except FileError as error:
        common.fail(str(error))
    for note in conversion.notes:
        common.say(f"# {note}", err=output is Format.JSON)
    if output is Format.JSON:
        common.print_json(conversion.values)
    else:
        typer.echo(yaml.safe_dump(conversion.values, sort_keys=False), nl=False)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(doctor)
