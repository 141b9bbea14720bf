"""`kubectl_complete-npusched`, which kubectl runs to complete `kubectl npusched ...`."""

import sys
from collections.abc import Sequence
from typing import Any

import typer

from npu_cli.main import app

# kubectl's directives: fall back to file names, or do not.
FILES, NO_FILES = ":0", ":4"


def completions(words: Sequence[str]) -> list[str]:
    *typed, last = words or [""]
    command: Any = typer.main.get_command(app)
    for word in typed:
        command = getattr(command, "commands", {}).get(word, command)
    if last.startswith("-"):
        choices = [name for param in command.params for name in param.opts if name[0] == "-"]
    else:
        choices = list(getattr(command, "commands", ()))
    return [*(c for c in choices if c.startswith(last)), NO_FILES if choices else FILES]


def main() -> None:
    print(*completions(sys.argv[1:]), sep="\n")
