"""`npusched plan -f job.yaml`."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Format, Kubeconfig, Namespace, Output, WhatIf
from npu_cli.views.names import listed
from npu_cli.views.placements import show_rows

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache
    from npu_core.workloads import Gang

DOES_NOT_FIT = 3
LEAST_TRIED = 2000  # replicas of one workload, if they share chips or use none
MOST_SHOWN = 32  # places of a workload that fits only in part


def plan(
    file: Annotated[Path, typer.Option("--filename", "-f", help="Workloads, in YAML or JSON.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Say whether a file's jobs would start now, where, and whom they would evict.

    Exits with 3 if one would have to wait.
    """
    from npu_cluster.files import FileError, read_manifests

    try:
        documents = read_manifests(file)  # a file that is too large is refused before slow imports
        from npu_cluster.manifests import imagine, workloads_in

        workloads = workloads_in(file, documents, namespace or "default")

        def view(cache: "ClusterCache") -> list[dict[str, Any]]:
            return _try(cache, imagine(cache, file, workloads))

        answers = common.look(kubeconfig, config, view)
    except FileError as error:
        common.fail(str(error))
    if output is Format.JSON:
        common.print_json(answers)
    for answer in answers if output is Format.TEXT else ():
        verdict = "would fit" if answer["fits"] else "would not fit"
        if answer["evicts"]:
            verdict = "would start by evicting others" if answer["fits"] else "would have to wait"
        common.say(f"{answer['namespace']}/{answer['name']} {verdict}. {answer['reason']}".strip())
        for line in filter(
            None, (*_evictions(answer), answer["estimate"], answer["advice"], *answer["warnings"])
        ):
            common.say(line)
        if answer["placements"] and (answer["fits"] or len(answer["placements"]) <= MOST_SHOWN):
            show_rows(answer["placements"])
    if not all(answer["fits"] for answer in answers):
        raise typer.Exit(DOES_NOT_FIT)


def _evictions(answer: dict[str, Any]) -> list[str]:
    named = [f"{each['name']} ({each['cause']})" for each in answer["evicts"]]
    return [f"It would evict {listed(named)}."] if named else []


def _try(cache: "ClusterCache", gangs: list["Gang"]) -> list[dict[str, Any]]:
    """Run the cycle with every pod of these gangs at the end of the line."""
    from npu_cli.views.outlook import outlook
    from npu_cli.views.prediction import prediction
    from npu_core.placement.filters.claims import is_undecided
    from npu_core.scheduling.eligibility import claims_not_ready, request_signature
    from npu_core.scheduling.reasons import Invalid
    from npu_core.scheduling.requests import spec_error, whole_job_requests
    from npu_core.snapshot import Waiting

    now = cache.clock.now()
    most = 1 + sum(node.chips.bit_count() for node in cache.nodes().values())
    if not all(_takes_whole_chips(gang) for gang in gangs):
        most = max(most, LEAST_TRIED)
    imagined: list[Waiting] = []
    for gang in gangs:
        invalid = Invalid(problem) if (problem := spec_error(gang, gang.pods)) else None
        line = (
            Waiting(
                each,
                request,
                request_signature(request),
                now,
                invalid or claims_not_ready(request),
                vetted=not is_undecided(request),
                doubted=is_undecided(request),
            )
            for each in ([gang] if invalid else cache.gangs.replicas_of(gang))
            for request in whole_job_requests(each)
        )
        imagined += islice(line, most)
    found = outlook(cache, imagined)
    return [prediction(cache, found, gang, most) for gang in gangs]


def _takes_whole_chips(gang: "Gang") -> bool:
    return all(role.shape.in_chips for role in gang.roles) and not gang.options.soft_share


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(plan)
