"""`npusched explain JOB`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Config, Format, Kubeconfig, Namespace, Output
from npu_cli.placements import show_rows

if TYPE_CHECKING:
    from npu_cluster.cache.mirror import Mirror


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
        from npu_cli.explanation import explanation
        from npu_cli.outlook import outlook

        known = ((i, gang.name) for i, gang in mirror.gangs.items() if mirror.workloads.ours(gang))
        found = mirror.gangs[common.find_job(job, namespace, known)]
        return explanation(mirror, found, outlook(mirror, settings, time.time()))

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


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(explain)
