"""How busy each gang keeps its chips: at one reading, and summed over time for the ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from npu_core.ledger.entries import Usage
from npu_core.masks import ids_of
from npu_core.nodes import Node

Percents = Mapping[str, Mapping[int, float]]  # by node and chip. A chip that is absent is unknown


class Holding(NamedTuple):
    gang: str
    hardware: str


@dataclass(slots=True)
class Measure:
    """In chips at one reading, or in chip-seconds over a time."""

    held: float = 0.0
    measured: float = 0.0  # the part of `held` that has a reading
    busy: float = 0.0  # `measured`, weighted by utilisation
    unused: float = 0.0  # the part of `measured` that read 0%

    @property
    def utilisation(self) -> float | None:
        return utilisation(self.busy, self.measured)

    def add(self, other: "Measure", times: float = 1.0) -> None:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + times * getattr(other, name))


def utilisation(busy: float, measured: float) -> float | None:
    """From 0 to 1. None if nothing was measured."""
    return round(min(busy / measured, 1.0), 4) if measured > 0 else None


def measure(nodes: Iterable[Node], percents: Percents, taken: float) -> dict[Holding, Measure]:
    """The whole chips that each gang holds on these nodes, by readings that were `taken` then.

    A reading says nothing of one slice of a chip, nor of a pod that started after it.
    """
    found: dict[Holding, Measure] = defaultdict(Measure)
    for node in nodes:
        known, hardware = percents.get(node.name, {}), node.kind or node.resource.rpartition("/")[2]
        for tenant in () if node.soft_shared else node.tenants:
            if tenant.shape.in_chips and tenant.chips and not tenant.terminating:
                chips = ids_of(tenant.chips)
                read = [known[chip] for chip in chips if chip in known and tenant.started <= taken]
                pod = Measure(len(chips), len(read), sum(read) / 100, read.count(0))
                found[Holding(tenant.job, hardware)].add(pod)
    return dict(found)


class Meter:
    """Sums readings into one ledger entry for each holding, until that entry is handed over."""

    def __init__(self) -> None:
        self._open: dict[Holding, tuple[Usage, Measure]] = {}
        self._closed: list[Usage] = []

    def add(
        self,
        holdings: Mapping[Holding, Measure],
        start: float,
        end: float,
        owner_of: Callable[[str], tuple[str, str]],
    ) -> None:
        """Count one reading for the time from `start` to `end`. An owner is a queue and a user."""
        self._close(self._open.keys() - holdings.keys())
        for holding, now in holdings.items():
            if now.measured and start < end:
                entry, sums = self._open.get(holding) or (
                    Usage(*holding, *owner_of(holding.gang), start, end),
                    Measure(),
                )
                sums.add(now, end - start)
                self._open[holding] = entry._replace(end=end), sums

    def take(self, *, every: bool) -> list[Usage]:
        """The entries of the holdings that have ended, or of `every` one. They are final."""
        self._close(list(self._open) if every else ())
        closed, self._closed = self._closed, []
        return closed

    def _close(self, holdings: Iterable[Holding]) -> None:
        for entry, sums in map(self._open.pop, holdings):
            measured, busy, unused = (round(n, 1) for n in (sums.measured, sums.busy, sums.unused))
            self._closed.append(entry._replace(measured=measured, busy=busy, unused=unused))
