"""`npusched history`: each incident's timeline."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Config, Format, Kubeconfig, Namespace, Output
from npu_core.text import utc

if TYPE_CHECKING:
    from npu_cluster.cache.mirror import Mirror
    from npu_core.recovery.state import JobState, Record

STAGES = ("deleted", "placed", "running")


def history(
    job: Annotated[str | None, typer.Argument(help="A job's name. Default: every job.")] = None,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
) -> None:
    """Show each incident's timeline: detected, deleted, placed, running."""

    def view(mirror: "Mirror") -> list[dict[str, Any]]:
        from npu_core.recovery.state import JobState

        states = {
            i: JobState.of(each) for i, each in mirror.gangs.items() if mirror.workloads.ours(each)
        }
        states |= mirror.states.by_job
        if job is not None:
            chosen = [common.find_job(job, namespace, ((i, s.name) for i, s in states.items()))]
        else:
            within = f"{namespace}/" if namespace else ""
            chosen = sorted(i for i, s in states.items() if s.records and i.startswith(within))
        for problem in mirror.states.unreadable.values():
            typer.echo(f"warning: {problem}", err=True)
        return [_summary(states[job_id]) for job_id in chosen]

    summaries = common.look(kubeconfig, common.settings_from(config), view)
    if output is Format.JSON:
        common.print_json(summaries)
    elif not summaries:
        typer.echo("No job has had an incident.")
    else:
        for summary in summaries:
            _show(summary)


def _summary(state: "JobState") -> dict[str, Any]:
    return {
        "job": state.job_id,
        "namespace": state.job_id.partition("/")[0],
        "name": state.name,
        "restarts": state.total,
        "retriesSpent": state.charged,
        "incidents": [_incident(record) for record in state.records],
    }


def _incident(record: "Record") -> dict[str, Any]:
    times = {stage: getattr(record, stage) or None for stage in ("detected", *STAGES)}
    doing = "starting" if record.placed else "waiting for a place" if record.deleted else "stopping"
    return {
        "cause": record.cause,
        "scope": record.scope,
        "charged": record.charged,
        **times,
        "outcome": record.outcome or doing,
        "pods": [asdict(culprit) for culprit in record.culprits],
        "morePods": record.omitted,
    }


def _show(summary: dict[str, Any]) -> None:
    name = f"{summary['namespace']}/{summary['name']}"
    if not summary["incidents"]:
        common.say(f"{name} has had no incident.")
        return
    counts = f"fault restarts: {summary['restarts']}, retries spent: {summary['retriesSpent']}"
    common.say(f"{name} ({counts})")
    for incident in summary["incidents"]:
        start = incident["detected"] or 0
        when = utc(start)
        stages = [f"{stage} +{incident[stage] - start:.1f}s" for stage in STAGES if incident[stage]]
        common.say(f"  {when}  {incident['cause']}: {incident['outcome']}")
        common.say(f"    {', '.join(['detected', *stages])}")
        if incident["pods"]:
            common.say(f"    {_where(incident)}")


def _where(incident: dict[str, Any]) -> str:
    first, more = incident["pods"][0], len(incident["pods"]) - 1 + incident["morePods"]
    text = f"{first['pod']} on {first['node']}" + (
        f": {first['detail']}" if first["detail"] else ""
    )
    return text + (f" (+{more} more)" if more else "")


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(history)
