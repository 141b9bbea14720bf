"""Preferences among the nodes that fit. Each weigher yields 0 to 1."""

from collections.abc import Callable, Sequence
from numbers import Real
from statistics import median
from typing import NamedTuple

from npu_core.nodes import Node
from npu_core.options import quoted
from npu_core.placement.filters.kubernetes import preference
from npu_core.placement.hardware.fit import Fit
from npu_core.placement.policy import PlacementPolicy, WeighFunction
from npu_core.plans import Request
from npu_core.shapes import Shape

LARGE_GANG_CHIPS = 16
HALF_VALUE_POINTS = 8  # those of one fault in the last day


class ScoredNode(NamedTuple):
    node: Node
    fit: Fit
    group_value: float  # 1 where the pod's group policy is best served
    usual_load: float
    shape: Shape
    npu_pods: int  # in the gang


def pack(candidate: ScoredNode) -> float:
    """Fill nodes that are in use, so that whole ones stay free."""
    return candidate.fit.filled


def fit(candidate: ScoredNode) -> float:
    """Leave whole rings and well-linked chips to the jobs that need them."""
    return candidate.fit.snug


def group(candidate: ScoredNode) -> float:
    return candidate.group_value


def affinity(candidate: ScoredNode) -> float:
    return preference(candidate.shape, candidate.node)


def load(candidate: ScoredNode) -> float:
    """The scale is fixed: stretching it over the candidates would magnify noise."""
    measured = candidate.node.load
    return 1 - (candidate.usual_load if measured is None else measured)


def pressure(candidate: ScoredNode) -> float:
    """Rank pressured nodes last: running slowly beats not running."""
    return 0.0 if candidate.node.pressured else 1.0


def record(candidate: ScoredNode) -> float:
    """Give large gangs the nodes that have failed least: one fault stops all their chips."""
    pods = candidate.npu_pods
    large = pods > 1 and pods * candidate.shape.count >= LARGE_GANG_CHIPS
    return HALF_VALUE_POINTS / (HALF_VALUE_POINTS + candidate.node.fault_score * large)


BUILT_IN: dict[str, Callable[[ScoredNode], float]] = {
    weigher.__name__: weigher for weigher in (pack, fit, group, affinity, load, pressure, record)
}


class Scorer:
    """The weighers, made ready for one decision among some nodes."""

    def __init__(self, request: Request, nodes: Sequence[Node], policy: PlacementPolicy) -> None:
        loads = [node.load for node in nodes if node.load is not None]
        self.usual_load = median(loads) if loads else 0.0
        self.warnings: list[str] = []
        self._weighers: list[tuple[str, float, Callable[[ScoredNode], float]]] = []
        for weigher in policy.weighers:
            weigh: Callable[[ScoredNode], float] = _nothing
            if weigher.multiplier and weigher.function:
                weigh = self._custom(weigher.name, weigher.function, request, nodes)
            elif weigher.multiplier:
                weigh = BUILT_IN[weigher.name]
            self._weighers.append((weigher.name, weigher.multiplier, weigh))

    def shares(self, candidate: ScoredNode) -> dict[str, float]:
        return {name: times * weigh(candidate) for name, times, weigh in self._weighers}

    def score(self, candidate: ScoredNode) -> float:
        score = 0.0
        for _, times, weigh in self._weighers:
            score += times * weigh(candidate)
        return score

    def _custom(
        self, name: str, function: WeighFunction, request: Request, nodes: Sequence[Node]
    ) -> Callable[[ScoredNode], float]:
        """One bad answer voids them all, or the nodes that it failed on would be penalised."""
        values: dict[str, float] = {}
        for node in nodes:
            try:
                value: object = function(node, request)
                if isinstance(value, Real) and 0 <= float(value) <= 1:
                    values[node.name] = float(value)
                    continue
                problem = f"returned {quoted(repr(value))}, not a number from 0 to 1"
            except (Exception, SystemExit) as error:
                problem = f"raised {type(error).__name__} {quoted(str(error))}"
            self.warnings.append(f"weigher {name} was skipped: it {problem}")
            return _nothing
        return lambda candidate: values[candidate.node.name]


def _nothing(candidate: ScoredNode) -> float:
    return 0.0
