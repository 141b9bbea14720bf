"""One line of the results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any


@dataclass(frozen=True)
class Row:
    measure: str
    nodes: int | None
    figure: float
    limit: float | None  # None: no target is set at this size
    compared: str = ""
    detail: dict[str, Any] = field(default_factory=dict)

    @property
    def met(self) -> bool | None:
        return None if self.limit is None else self.figure <= self.limit


def ratio_row(
    measure: str,
    nodes: int,
    limit: float | None,
    ours: Sequence[float],
    baseline: Sequence[float],
    **detail: Any,
) -> Row:
    """The median of each run's ratio. Times are in seconds."""
    ratios = [mine / theirs for mine, theirs in zip(ours, baseline, strict=True)]
    scale, unit = (1000, "ms") if median(baseline) < 0.1 else (1, "s")
    compared = f"{median(ours) * scale:.2f} / {median(baseline) * scale:.2f} {unit}"
    runs = {"ours": ours, "baseline": baseline, "ratios": ratios}
    rounded = {name: [round(value, 4) for value in values] for name, values in runs.items()}
    return Row(measure, nodes, median(ratios), limit, compared, rounded | detail)
