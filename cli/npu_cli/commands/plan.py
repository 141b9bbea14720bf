"""`npusched plan -f job.yaml`."""

from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Config, Format, Kubeconfig, Namespace, Output
from npu_cli.views.placements import rows_of, show_rows

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache
    from npu_cluster.settings import Settings
    from npu_core.workloads import Gang

DOES_NOT_FIT = 3
LEAST_TRIED = 2000  # replicas of one workload, if they share chips or use none
MOST_SHOWN = 32  # places of a workload that fits only in part


def plan(
    file: Annotated[Path, typer.Option("--filename", "-f", help="Workloads, in YAML or JSON.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
) -> None:
    """Say whether the jobs in a file would fit now, and where. Exits with 3 if one would not."""
    from npu_cluster.files import FileError, read_manifests

    try:
        documents = read_manifests(file)  # a file that is too large is refused before slow imports
        from npu_cluster.manifests import imagine, workloads_in

        settings = common.settings_from(config)
        workloads = workloads_in(file, documents, namespace or "default")

        def view(cache: "ClusterCache") -> list[dict[str, Any]]:
            return _try(cache, imagine(cache, file, workloads), settings)

        answers = common.look(kubeconfig, settings, view)
    except FileError as error:
        common.fail(str(error))
    if output is Format.JSON:
        common.print_json(answers)
    for answer in answers if output is Format.TEXT else ():
        verdict = "would fit" if answer["fits"] else "would not fit"
        common.say(f"{answer['namespace']}/{answer['name']} {verdict}. {answer['reason']}".strip())
        for line in filter(None, (answer["estimate"], answer["advice"], *answer["warnings"])):
            common.say(line)
        if answer["placements"] and (answer["fits"] or len(answer["placements"]) <= MOST_SHOWN):
            show_rows(answer["placements"])
    if not all(answer["fits"] for answer in answers):
        raise typer.Exit(DOES_NOT_FIT)


def _try(cache: "ClusterCache", gangs: list["Gang"], settings: "Settings") -> list[dict[str, Any]]:
    """Run the cycle with every pod of these gangs at the end of the line."""
    from npu_cli.views.explanation import advice_for
    from npu_cli.views.outlook import outlook, why_waiting
    from npu_cli.views.queue_view import estimated_start
    from npu_core.placement.filters.claims import is_undecided
    from npu_core.scheduling.decisions import Start, Wait
    from npu_core.scheduling.eligibility import claims_not_ready, request_signature
    from npu_core.scheduling.reasons import Invalid, is_permanent
    from npu_core.scheduling.requests import spec_error, whole_job_requests
    from npu_core.snapshot import Waiting

    now = cache.clock.now()
    most = 1 + sum(node.free.bit_count() for node in cache.nodes().values())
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
                vetted=False,
                doubted=is_undecided(request),
            )
            for each in ([gang] if invalid else cache.gangs.replicas_of(gang))
            for request in whole_job_requests(each)
        )
        imagined += islice(line, most)
    found = outlook(cache, settings, imagined)
    by_gang: dict[str, list[Start | Wait]] = defaultdict(list)
    for decision in found.line:
        by_gang[decision.waiting.gang.workload.id].append(decision)

    def answer(gang: "Gang") -> dict[str, Any]:
        decisions, reason, advice = by_gang[gang.workload.id], "", ""
        placed = [p for each in decisions if isinstance(each, Start) for p in each.plan.placements]
        if wait := next((each for each in decisions if isinstance(each, Wait)), None):
            wanted = sum(len(each.waiting.request.members) for each in decisions)
            if len(decisions) == most:
                wanted = max(wanted, gang.workload.replicas * gang.replicas)
            some = f"Only {len(placed)} of its {wanted} pods would. " if placed else ""
            reason = some + why_waiting(wait)
            # Advice is about one gang, and would mislead for a service that lacks room for many.
            lone = wanted - len(placed) == len(wait.waiting.request.members)
            advice = advice_for(wait, found) if lone and not is_permanent(wait.reason) else ""
        elif len(decisions) == most < max(gang.workload.replicas, gang.replicas):
            common.fail(f"{most} replicas of {gang.workload.name} fit, and plan tries no more.")
        return {
            "namespace": gang.namespace,
            "name": gang.workload.name,
            "fits": not wait,
            "reason": reason,
            "advice": advice,
            "estimate": found.estimate(wait),
            "estimatedStart": estimated_start(wait or decisions[0], found) if decisions else None,
            "warnings": list(gang.options.warnings),
            "placements": rows_of(placed, cache.nodes(), found.policy.placement),
        }

    return [answer(gang) for gang in gangs]


def _takes_whole_chips(gang: "Gang") -> bool:
    return all(role.shape.in_chips for role in gang.roles) and not gang.options.soft_share


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(plan)
