"""Measured use of chips: a node's load, and when it counts as pressured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from npu_core.nodes import Node, chips_of

CLEARS_BELOW_BY = 10.0


@dataclass(frozen=True, slots=True)
class Reading:
    """None stands for a reading that is missing, failed or stale."""

    utilization: float | None = None  # percent
    memory: float | None = None  # percent
    celsius: float | None = None


def node_load(readings: Iterable[Reading]) -> float | None:
    """The mean over chips of the greater of memory and utilization, from 0 to 1."""
    known = ([v for v in (r.utilization, r.memory) if v is not None] for r in readings)
    uses = [max(values) for values in known if values]
    return fmean(uses) / 100 if uses else None


def pressure_levels(node: Node, readings: Mapping[int, Reading]) -> dict[str, float | None]:
    """The worst reading of each kind. A chip that one pod owns may fill its memory."""
    owned = chips_of(t for t in node.tenants if t.shape.resource and not t.template)
    memory = (r.memory for chip, r in readings.items() if not owned >> chip & 1)
    heat = (r.celsius for r in readings.values())
    return {
        "memory": max((value for value in memory if value is not None), default=None),
        "thermal": max((value for value in heat if value is not None), default=None),
    }


def judge_pressure(
    level: float | None, limit: float, labelled: bool, since: float | None, now: float, wait: float
) -> tuple[bool, float | None]:
    """Whether the label belongs on the node, and since when the limit has been reached."""
    if level is None:
        return False, None
    if level < limit:
        return labelled and level > limit - CLEARS_BELOW_BY, None
    since = now if since is None else since
    return labelled or now - since >= wait, since
