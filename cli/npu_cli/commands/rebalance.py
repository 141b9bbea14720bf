"""`npusched rebalance`."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npu_cli import common
from npu_cli.common import Config, Format, Kubeconfig, Output
from npu_cli.placements import rows_of

if TYPE_CHECKING:
    from npu_cluster.cache.mirror import Mirror


def rebalance(
    moves: Annotated[int, typer.Option(min=1, help="The most moves to show.")] = 10,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
) -> None:
    """Preview the moves that rebalancing would make, and their gains. Nothing is moved."""
    from npu_cluster.cache.disruption import propose_moves

    settings = common.settings_from(config)
    rules = replace(settings.rebalance_policy(), max_concurrent_moves=moves)

    def view(mirror: "Mirror") -> list[dict[str, Any]]:
        return [
            {
                "job": move.job,
                "name": mirror.gangs[move.job].name,
                "from": move.sources,
                "to": move.targets,
                "gain": move.gain,
                "parts": move.parts,
                "placements": rows_of(move.plan.placements, mirror.nodes(), settings.policy()),
            }
            for move in propose_moves(mirror, settings.policy(), rules, time.time())
        ]

    found = common.look(kubeconfig, settings, view)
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
        common.say("The operator makes such moves only with the setting rebalance.enabled.")


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Look")(rebalance)
