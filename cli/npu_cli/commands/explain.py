"""`npusched explain JOB`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Config, Format, Kubeconfig, Namespace, Output
from npu_cli.placements import rows_of, show_rows
from npu_core.text import utc

if TYPE_CHECKING:
    from npu_cluster.cache.mirror import Mirror
    from npu_core.placement.policy import Policy
    from npu_core.workloads import Gang, Pod


def explain(
    job: Annotated[str, typer.Argument(help="A job's name, or NAMESPACE/NAME.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
) -> None:
    """Say why a job waits and what would let it start, or why it is where it is."""
    settings = common.settings_from(config)

    def view(mirror: "Mirror") -> dict[str, Any]:
        known = ((i, each.name) for i, each in mirror.gangs.items() if mirror.workloads.ours(each))
        found = mirror.gangs[common.find_job(job, namespace, known)]
        return _account(mirror, found, settings.policy())

    account = common.look(kubeconfig, settings, view)
    if output is Format.JSON:
        return common.print_json(account)
    common.say(f"{account['namespace']}/{account['name']} is {account['state']}.")
    labels = {"reason": "Why", "advice": "To start it", "hold": "Hold", "incident": "Incident"}
    for key, label in labels.items():
        if account[key]:
            common.say(f"{label}: {account[key]}")
    for warning in account["warnings"]:
        common.say(f"Warning: {warning}")
    if account["placements"]:
        common.say("Each weigher's share of the score, when the pod was placed:")
        show_rows(account["placements"])
    return None


def _account(mirror: "Mirror", job: "Gang", policy: "Policy") -> dict[str, Any]:
    from npu_core.scheduling.requests import placement_of

    pods, stored = job.bound, mirror.states.by_job.get(job.id)
    hold, held = mirror.inventory.holds.get(job.id), ""
    if hold:
        until = utc(hold.until)
        held = f"{hold.reason}, on {len(hold.chips)} node(s), until {until}"
    placements = (replace(placement_of(job, pod), shares=_shares(pod)) for pod in pods)
    state, reason, advice = _standing(mirror, job, policy)
    return {
        "job": job.id,
        "namespace": job.namespace,
        "name": job.name,
        "state": state,
        "reason": reason,
        "advice": advice,
        "hold": held,
        "incident": stored.incident.cause if stored and stored.incident else "",
        "warnings": list(job.options.warnings),
        "placements": rows_of(placements, mirror.nodes()),
    }


def _standing(mirror: "Mirror", job: "Gang", policy: "Policy") -> tuple[str, str, str]:
    """The job's state, the reason for it, and the smallest change that would let it start."""
    from npu_cli.overview import held_back, why_waiting
    from npu_cluster.cache.waiting import WaitingList
    from npu_core.placement.explain.advice import smallest_change
    from npu_core.scheduling.requests import missing, shortfall

    if job.finished or (job.pods and all(pod.finished for pod in job.pods)):
        return "finished", "", ""
    if job.suspended:
        stored = mirror.states.by_job.get(job.id)
        last = (
            f" Its last incident: {stored.records[0].outcome}." if stored and stored.records else ""
        )
        if stored and stored.incident:
            return "restarting", "Its old pods are being stopped.", ""
        return "suspended", f"Its spec says so.{last}", "Resume it, or wait for its queue to."
    waiters = WaitingList(mirror, lambda _: True).in_order()
    if waiter := next((each for each in waiters if each.job.id == job.id), None):
        if reason := held_back(mirror, waiter):
            return "waiting", reason, ""
        advice = smallest_change(waiter.request, mirror.nodes(), policy)
        return "waiting", why_waiting(mirror, waiter, policy), advice
    if missing(job) > 0:
        return "waiting", job.problem or f"It lacks pods: {shortfall(job)}.", ""
    return "placed", "", ""


def _shares(pod: "Pod") -> dict[str, float]:
    from pydantic import FiniteFloat, TypeAdapter, ValidationError

    from npu_cluster.decode.annotations import SHARES

    try:
        return TypeAdapter(dict[str, FiniteFloat]).validate_json(pod.annotations.get(SHARES, "{}"))
    except ValidationError:
        return {}  # the pod's owner can edit it


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(explain)
