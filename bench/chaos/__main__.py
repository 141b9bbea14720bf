"""Runs the chaos: `python -m bench.chaos --help`."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from bench.chaos.run import Chaos
from bench.session import limit_time, session
from npu_sandbox.checker.monitor import Monitor
from npu_sandbox.errors import SandboxError
from npu_sandbox.processes import exit_on_signals

ENDGAME_SECONDS = 600


def main(
    seed: int = 1,
    seconds: Annotated[int, typer.Option(min=1, help="How long the trouble lasts.")] = 600,
    nominate: Annotated[bool, typer.Option(help="Nominate nodes, as on a large cluster.")] = False,
    logs: Annotated[Path, typer.Option(help="Keep the processes' logs here.")] = Path(
        "build/chaos"
    ),
) -> None:
    """Submit jobs, break chips and nodes, and kill daemons. Exits with 1 on any finding."""
    exit_on_signals()
    limit_time(seconds + ENDGAME_SECONDS)
    try:
        with session(logs) as (sandbox, timeline), closing(Monitor(sandbox.api.endpoint)) as judge:
            chaos = Chaos(sandbox, timeline, judge, lambda line: print(line, file=sys.stderr))
            outcome = chaos.run(seed, seconds, nominate)
    except SandboxError as error:
        sys.exit(str(error))
    print(json.dumps({"seed": seed, "seconds": seconds, **vars(outcome)}, indent=2))
    sys.exit("\n".join(outcome.problems) or 0)


if __name__ == "__main__":
    typer.run(main)
