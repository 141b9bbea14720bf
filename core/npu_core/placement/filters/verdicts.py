"""The two answers to: can this pod go on this node?"""

from collections.abc import Sequence
from typing import NamedTuple


class Fit(NamedTuple):
    chips: int = 0
    template: str = ""
    kind: str = ""
    alone: bool = False  # no other NPU pod of the job may share the node
    filled: float = 1.0  # share of the node's NPUs taken, with this pod on it
    snug: float = 0.0  # from 0 to 1: how little these chips are worth to other jobs


class NodeRejection(NamedTuple):
    """The text holds nothing peculiar to one node, so that equal bars can be counted."""

    code: str
    text: str


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("ch") else "s"
    return f"{number} {noun}{ending}"


def spelled(sizes: Sequence[int]) -> str:
    """Valid values as people say them: `1-8, 10, 12 or 16`."""
    runs: list[list[int]] = []
    for size in sorted(set(sizes)):
        if runs and runs[-1][-1] == size - 1:
            runs[-1].append(size)
        else:
            runs.append([size])
    words = [
        word for run in runs for word in ([f"{run[0]}-{run[-1]}"] if run[2:] else map(str, run))
    ]
    return " or ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
