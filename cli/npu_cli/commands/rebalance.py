"""`npusched rebalance`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Format, Kubeconfig, Output, WhatIf
from npu_cli.views.placements import rows_of

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache
    from npu_cluster.settings.placement import RebalanceSettings


def rebalance(
    moves: Annotated[int, typer.Option(min=1, help="The most moves to show.")] = 10,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: WhatIf = None,
) -> None:
    """Preview the moves that rebalancing would make, and their gains. Nothing is moved."""
    from npu_cli.views.outlook import outlook
    from npu_cluster.cache.moves import rebalance_requests

    def view(cache: "ClusterCache") -> tuple["RebalanceSettings", list[dict[str, Any]]]:
        rules = cache.settings.rebalance.model_copy(update={"max_concurrent_moves": moves})
        cache.configure(cache.settings.model_copy(update={"rebalance": rules}))
        requests = rebalance_requests(cache, cache.policy.rebalance)
        return rules, [
            {
                "job": move.request.gang.id,
                "name": move.request.gang.name,
                "from": move.sources,
                "to": move.targets,
                "gain": sum(move.gains.values()),
                "parts": move.gains,
                "placements": rows_of(plan.placements, cache.nodes(), cache.policy.placement),
            }
            for move in outlook(cache, moves=requests).decisions.moves
            if (plan := move.destination)
        ]

    rules, found = common.look(kubeconfig, config, view)
    if output is Format.JSON:
        common.print_json(found)
        return
    for move in found:
        name = f"{move['job'].partition('/')[0]}/{move['name']}"
        parts = ", ".join(f"{part} {value:+g}" for part, value in move["parts"].items() if value)
        route = f"{', '.join(move['from'])} -> {', '.join(move['to'])}"
        common.say(f"{name}: {route}, gain {move['gain']:g} ({parts})")
    if not found:
        common.say(f"No job labelled npusched.io/movable can gain {rules.min_gain:g} by moving.")
    elif not rules.enabled:
        common.say("Such moves are made only with the setting rebalance.enabled.")


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(rebalance)
