"""`npusched history`: each incident's timeline."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Format, Kubeconfig, Namespace, Output, WhatIf
from npu_cli.views.names import find_jobs, job_names
from npu_cluster.clock import Clock
from npu_cluster.store.documents import StateError
from npu_core.text import utc

if TYPE_CHECKING:
    from npu_cli.accounting.incidents import JobHistories


def history(
    job: Annotated[str | None, typer.Argument(help="A job's name. Default: every job.")] = None,
    namespace: Namespace = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 12h, 30d or 2026-11-01.")
    ] = None,
    node: Annotated[str, typer.Option(help="Only incidents that began on this node.")] = "",
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Show each incident's timeline, also of deleted jobs: detected, deleted, placed, running."""
    start = 0.0 if since is None else common.moment("--since", since, Clock().now())
    histories = common.run(_read(kubeconfig, config, start, common.namespace_in(job, namespace)))
    if job is not None:
        chosen = find_jobs(job, namespace, histories.names.items())
    else:
        chosen = [i for i in histories.troubled if not namespace or i.startswith(f"{namespace}/")]
    summaries = [histories.of(each, start, node.strip()) for each in chosen]
    # The job that bears the name now comes before the deleted ones that bore it.
    summaries.sort(key=lambda each: (each["namespace"], each["name"], each["deleted"]))
    troubled = [each for each in summaries if each["incidents"]]
    summaries = troubled if job is None or troubled else summaries
    if output is Format.JSON:
        return common.print_json(summaries)
    filtered = " that matches" if since or node else ""
    if not summaries:
        typer.echo(f"No job has had an incident{filtered}.")
    names = job_names((each["job"], each["name"]) for each in summaries)
    for summary in summaries:
        if summary["incidents"]:
            _show(names[summary["job"]], summary)
        else:
            common.say(f"{names[summary['job']]} has had no incident{filtered}.")
    return None


async def _read(
    kubeconfig: str | None, config: Path | None, since: float, namespace: str | None
) -> "JobHistories":
    from npu_cli.accounting.incidents import Histories, TenantHistories
    from npu_cli.installation import load_cache
    from npu_cli.tenant import Tenant, or_tenant
    from npu_cluster.kube.api import connect
    from npu_cluster.store.ledger.shelf import Shelf

    async with connect(kubeconfig) as api:
        cache = await or_tenant(api, config, namespace, load_cache(api, config))
        if isinstance(cache, Tenant):
            for notice in cache.source.notices:
                common.say(f"warning: {notice}", err=True)
            return TenantHistories(cache.status, cache.ledger())
        shelf = Shelf(api, cache.settings.namespace)
        try:
            ledger, problems = await shelf.read(since, api.clock.now()), shelf.problems
        except StateError as error:  # living jobs' histories do not depend on the ledger
            ledger, problems = None, [str(error)]
    for problem in (*cache.states.unreadable.values(), *problems):
        common.say(f"warning: {problem}", err=True)
    return Histories(cache, ledger.entries if ledger else (), cache.clock.now())


def _show(name: str, summary: dict[str, Any]) -> None:
    from npu_cli.accounting.formats import amount
    from npu_cli.accounting.incidents import stages, where

    counts = f"fault restarts: {summary['restarts']}, retries spent: {summary['retriesSpent']}"
    common.say(f"{name} ({'deleted; ' if summary['deleted'] else ''}{counts})")
    for incident in summary["incidents"]:
        when, cost = utc(incident["detected"] or 0), incident["interruptedChipHours"]
        common.say(f"  {when}  {incident['cause']}: {incident['outcome']}")
        common.say(f"    {stages(incident)}" + (f"; {amount(cost)} chip-hours" if cost else ""))
        if incident["pods"]:
            common.say(f"    {where(incident)}")


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(history)
