"""`npusched plan -f job.yaml`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Config, Format, Kubeconfig, Namespace, Output
from npu_cli.placements import rows_of, show_rows

if TYPE_CHECKING:
    from npu_cluster.cache.mirror import Mirror
    from npu_core.nodes import Node
    from npu_core.placement.policy import Policy
    from npu_core.workloads import Gang

DOES_NOT_FIT = 3


def plan(
    file: Annotated[Path, typer.Option("--filename", "-f", help="Workloads, in YAML or JSON.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
) -> None:
    """Say whether the jobs in a file would fit now, and where. Exits with 3 if one would not."""
    from npu_cluster.files import FileError
    from npu_cluster.manifests import imagine, read_workloads

    settings = common.settings_from(config)
    try:
        workloads = read_workloads(file, namespace or "default")

        def view(mirror: "Mirror") -> list[dict[str, Any]]:
            jobs, nodes = imagine(mirror, file, workloads), dict(mirror.nodes())
            return [_try(job, nodes, settings.policy()) for job in jobs]

        answers = common.look(kubeconfig, settings, view)
    except FileError as error:
        common.fail(str(error))
    if output is Format.JSON:
        common.print_json(answers)
    for answer in answers if output is Format.TEXT else ():
        verdict = "would fit" if answer["fits"] else "would not fit"
        common.say(f"{answer['namespace']}/{answer['name']} {verdict}. {answer['reason']}".strip())
        for line in filter(None, (answer["advice"], *answer["warnings"])):
            common.say(line)
        if answer["placements"]:
            show_rows(answer["placements"])
    if not all(answer["fits"] for answer in answers):
        raise typer.Exit(DOES_NOT_FIT)


def _try(job: "Gang", nodes: dict[str, "Node"], policy: "Policy") -> dict[str, Any]:
    """Plan all the job's pods, and let them take their room in `nodes`."""
    from npu_core.nodes import occupy
    from npu_core.placement import planner
    from npu_core.placement.explain.advice import smallest_change
    from npu_core.plans import Placement, Refusal
    from npu_core.scheduling.requests import obstacle, whole_job_requests

    placed: list[Placement] = []
    reason, advice = obstacle(job, job.pods), ""
    for request in () if reason else whole_job_requests(job):
        if isinstance(answer := planner.plan(request, nodes, policy), Refusal):
            reason = answer.reason
            advice = "" if answer.permanent else smallest_change(request, nodes, policy)
            break
        for each in answer.placements:
            nodes[each.node] = occupy(nodes[each.node], [request.tenant(each)])
        placed += answer.placements
    if reason and placed:
        reason = f"Only {len(placed)} of its {job.replicas} pods would. {reason}"
    return {
        "namespace": job.namespace,
        "name": job.name,
        "fits": not reason,
        "reason": reason,
        "advice": advice,
        "warnings": list(job.options.warnings),
        "placements": rows_of(placed, nodes),
    }


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(plan)
