"""`npusched explain JOB`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Format, Kubeconfig, Namespace, Output, WhatIf
from npu_cli.views.names import find_job, find_jobs
from npu_cli.views.placements import show_rows

if TYPE_CHECKING:
    from npu_cli.tenant import Tenant
    from npu_cluster.cache.cluster import ClusterCache

LABELS = {
    "reason": "Why",
    "estimate": "When",
    "advice": "To start it",
    "hold": "Hold",
    "incident": "Incident",
}


def explain(
    job: Annotated[str, typer.Argument(help="A job's name, or NAMESPACE/NAME.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Say why a job waits and what would let it start, or why it is where it is."""
    from npu_cli.views.source import describe_source, source_of
    from npu_core.text import utc

    def view(cache: "ClusterCache") -> dict[str, Any]:
        from npu_cli.views.explanation import explanation

        gangs = cache.gangs
        known = [(i, gang.name) for i, gang in gangs.items() if cache.workloads.ours(gang)]
        found = [gangs[each] for each in find_jobs(job, namespace, known)]
        if len({gang.workload.id for gang in found}) > 1:
            find_job(job, namespace, known)  # which fails, and lists them
        # Of a service's replicas, one that waits is the one to ask about.
        first, *others = sorted(
            found, key=lambda gang: (len(gang.bound) >= gang.size, gang.created)
        )
        replicas = [{"name": each.name, "placed": len(each.bound) >= each.size} for each in others]
        return explanation(cache, first, source_of(cache, [first.id])) | {"otherReplicas": replicas}

    own, own_view = common.namespace_in(job, namespace), partial(_own_view, job)
    account = common.look(kubeconfig, config, view, answers=True, own_view=own_view, namespace=own)
    if output is Format.JSON:
        return common.print_json(account)
    common.say(f"{account['namespace']}/{account['name']} is {account['state']}.")
    for key, label in LABELS.items():
        if account[key]:
            common.say(f"{label}: {account[key]}")
    for note in account["story"]:
        common.say(f"{utc(note['time'])}: {note['text']}")
    for warning in account["warnings"]:
        common.say(f"Warning: {warning}")
    if account["placements"]:
        common.say("Each weigher's share of the score, when the pod was placed:")
        show_rows(account["placements"])
    if others := account["otherReplicas"]:
        placed = sum(each["placed"] for each in others)
        common.say(
            f"Of its {len(others)} other replicas, {placed} are placed. "
            f"Name one to see it, as in `npusched explain {others[0]['name']}`."
        )
    for line in describe_source(account["source"]):
        common.say(line)
    return None


def _own_view(job: str, tenant: "Tenant") -> dict[str, Any]:
    jobs = {each.gang: each for each in tenant.status.jobs}
    known = [(each.gang, each.name) for each in jobs.values()]
    found = [jobs[each] for each in tenant.find_jobs(job, known)]
    if len({each.workload for each in found}) > 1:
        find_job(job, tenant.namespace, known)
    first, *others = sorted(found, key=lambda each: (each.placed, each.created))
    replicas = [{"name": each.name, "placed": each.placed} for each in others]
    return tenant.explanation(first) | {"otherReplicas": replicas}


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(explain)
