"""Runs the chaos: `python -m bench.chaos --help`."""

import json
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bench.chaos.run import Chaos, Plan
from bench.session import limit_time, session
from npu_sandbox.checker.monitor import Monitor
from npu_sandbox.errors import SandboxError
from npu_sandbox.processes import exit_on_signals

ENDGAME_SECONDS = 900  # for all but the trouble itself


def main(
    seed: int = 1,
    seconds: Annotated[int, typer.Option(min=1, help="How long the trouble lasts.")] = 600,
    bind_directly: Annotated[
        bool, typer.Option(help="Bind look-alike pods directly, as on a large cluster.")
    ] = False,
    probes: Annotated[
        int, typer.Option(min=0, help="Timed runs without and with the unruly tenant.")
    ] = 7,
    logs: Annotated[Path, typer.Option(help="Keep the processes' logs here.")] = Path(
        "build/chaos"
    ),
) -> None:
    """Submit jobs, break chips and nodes, and kill daemons. Exits with 1 on any finding or miss."""
    exit_on_signals()
    limit_time(seconds + ENDGAME_SECONDS)
    try:
        with session(logs) as (sandbox, timeline), closing(Monitor(sandbox.api.endpoint)) as judge:
            chaos = Chaos(sandbox, timeline, judge, lambda line: print(line, file=sys.stderr))
            outcome = chaos.run(seed, seconds, Plan(probes, direct=bind_directly))
    except SandboxError as error:
        sys.exit(str(error))
    print(json.dumps({"seed": seed, "seconds": seconds, **vars(outcome)}, indent=2, default=asdict))
    for row in outcome.targets:
        verdict = f"{row.figure:.2f}, at most {row.limit:g}: {'met' if row.met else 'MISSED'}"
        print(f"{row.measure} ({row.compared}): {verdict}", file=sys.stderr)
    sys.exit("\n".join(outcome.problems) or not all(row.met for row in outcome.targets))


if __name__ == "__main__":
    typer.run(main)
