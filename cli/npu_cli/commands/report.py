"""`npusched report`: who used the chips, and how much was lost."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Kubeconfig, OwnNamespace, WhatIf
from npu_cluster.clock import Clock

if TYPE_CHECKING:
    from npu_cli.tenant import Tenant
    from npu_core.ledger.entries import Ledger


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


def report(
    file: Annotated[Path | None, typer.Argument(help="Write it here, not to the terminal.")] = None,
    since: Annotated[
        str, typer.Option(metavar="TIME", help="Such as 12h, 30d or 2026-11-01 (in UTC).")
    ] = "30d",
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Default: now.")] = None,
    by: Annotated[
        str | None,
        typer.Option(
            help="queue, namespace, user, hardware, job or node; several with commas. "
            "Default: queue,namespace."
        ),
    ] = None,
    output: Annotated[
        ReportFormat | None,
        typer.Option("--output", "-o", case_sensitive=False, help="Default: by FILE, else text."),
    ] = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Write the period's jobs as a trace for `simulate`.")
    ] = False,
    namespace: OwnNamespace = None,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Account for chip-hours: used, borrowed, kept idle, lost to faults and free."""
    from npu_cli.accounting import report as views
    from npu_cli.accounting.periods import ChoiceError
    from npu_cli.accounting.trace import as_trace
    from npu_cli.tenant import Tenant

    now = Clock().now()
    start = common.moment("--since", since, now)
    end = now if until is None else common.moment("--until", until, now)
    if start >= end:
        common.fail(f"--since must be before {'now' if until is None else '--until'}.")
    if trace and output not in (None, ReportFormat.CSV):
        common.fail(f"a trace is always CSV: leave out -o {output}.")
    try:
        grouping = views.read_grouping("queue,namespace" if by is None else by)
    except ChoiceError as error:
        common.fail(f"--by {error}")
    found = (
        common.look_at_namespace(kubeconfig, config, namespace)
        if namespace
        else common.run(_read(kubeconfig, config, start))
    )
    ledger = _ledger_in(found, start, min(end, now))
    if trace:
        return _deliver(as_trace(ledger, start, end), file)
    suffix = file.suffix.lower().removeprefix(".") if file else ""
    output = output or next((each for each in ReportFormat if each == suffix), ReportFormat.TEXT)
    own = isinstance(found, Tenant)
    # Scripts read JSON and CSV, so their rows do not change when a site buys a second kind.
    apart = by is None and output in (ReportFormat.TEXT, ReportFormat.HTML)
    make = views.tenant_report if own else views.report
    view = make(ledger, start, end, grouping, kinds_apart=apart)
    if own and output is not ReportFormat.HTML:
        view = views.without_loans(view)
    return _deliver(_written(view, output, file), file)


def _ledger_in(found: "Ledger | Tenant", since: float, until: float) -> "Ledger":
    """Warns of gaps too, since CSV and traces have no room for notes."""
    from npu_cli.tenant import Tenant
    from npu_core.text import utc

    ledger = found.ledger() if isinstance(found, Tenant) else found
    warnings = list(found.source.notices) if isinstance(found, Tenant) else []
    if gaps := [gap for gap in ledger.gaps if gap[0] < until and gap[1] > since]:
        start, end = max(gaps, key=lambda gap: gap[1] - gap[0])
        more = f", nor in {len(gaps) - 1} shorter period(s)" if len(gaps) > 1 else ""
        warnings.append(f"no operator ran from {utc(start)} to {utc(end)}{more}")
    for warning in warnings:
        common.say(f"warning: {warning}", err=True)
    return ledger


async def _read(kubeconfig: str | None, config: Path | None, since: float) -> "Ledger | Tenant":
    from npu_cli.accounting.report import NO_LEDGER
    from npu_cli.installation import find_settings, read_daemons, with_present_gap
    from npu_cli.tenant import Tenant, or_tenant
    from npu_cluster.kube.api import connect
    from npu_cluster.store.ledger.shelf import Shelf

    async with connect(kubeconfig) as api:
        namespace = (await find_settings(api, config)).namespace
        shelf, now = Shelf(api, namespace), api.clock.now()
        ledger = await or_tenant(api, config, None, shelf.read(since, now))
        if isinstance(ledger, Tenant):
            return ledger
        daemons = await read_daemons(api, namespace)
    if not ledger:
        common.fail(f"{NO_LEDGER} Is it running, and is its namespace {namespace}?")
    for problem in shelf.problems:
        common.say(f"warning: {problem}", err=True)
    if ledger.until < now:
        common.say("warning: no operator is keeping the ledger, so it ends early", err=True)
    return with_present_gap(ledger, daemons, now)


def _written(view: dict[str, Any], output: ReportFormat, file: Path | None) -> str:
    from rich.console import Console, Group

    from npu_cli.accounting import formats

    if output is ReportFormat.JSON:
        return json.dumps(view, indent=2) + "\n"
    if output is ReportFormat.CSV:
        return formats.as_csv(view)
    if output is ReportFormat.HTML:
        from npu_cli.dashboard.rendering import render

        return render("standalone_report.html", report=view)
    console = Console(markup=False, highlight=False, emoji=False, width=160) if file else None
    console = console or common.console()
    with console.capture() as captured:
        console.print(Group(*formats.as_text(view)))
    return captured.get()


def _deliver(text: str, file: Path | None) -> None:
    if not file:
        return typer.echo(text, nl=False)
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        common.fail(f"cannot write {file}: {error.strerror}.")
    return common.say(f"Wrote {file}.", err=True)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(report)
