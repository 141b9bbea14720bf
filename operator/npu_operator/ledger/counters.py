"""The ledger's figures as Prometheus counters."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter

from npu_core.ledger.accounts import Sums, waited
from npu_core.ledger.entries import Interruption, Run, namespace_of

# Tenants choose these names, so only so many pairs get series of their own.
MAX_OWNERS = 200
OTHER = "(other)"
_OWNER = ("queue", "namespace")


class Counters:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._owners: set[tuple[str, str]] = set()
        self._chips = Counter(
            "npusched_chip_seconds",
            "Chip-seconds that were used, lost to faults, kept idle or free",
            (*_OWNER, "use"),
            registry=registry,
        )
        self._borrowed = Counter(
            "npusched_borrowed_chip_seconds",
            "Used chip-seconds above the queue's share",
            _OWNER,
            registry=registry,
        )
        self._starts = Counter(
            "npusched_starts", "Gangs that started for the first time", _OWNER, registry=registry
        )
        self._waited = Counter(
            "npusched_waited_seconds", "How long those gangs had waited", _OWNER, registry=registry
        )
        self._interruptions = Counter(
            "npusched_interruptions",
            "Gangs that were stopped, by cause",
            (*_OWNER, "cause"),
            registry=registry,
        )

    def count_time(self, sums: Sums) -> None:
        self._chips.labels("", "", "free").inc(sums.total().free)
        for account, amounts in sums.accounts.items():
            owner = self._bounded(account.queue, account.namespace)
            for use in ("used", "lost", "idle"):
                self._chips.labels(*owner, use).inc(getattr(amounts, use))
            self._borrowed.labels(*owner).inc(amounts.borrowed)

    def count_events(self, begun: Iterable[Run | Interruption]) -> None:
        for entry in begun:
            owner = self._bounded(entry.queue, namespace_of(entry.gang))
            if isinstance(entry, Interruption):
                self._interruptions.labels(*owner, entry.cause).inc(entry.restarted or entry.fault)
            elif not entry.number:
                self._starts.labels(*owner).inc()
                self._waited.labels(*owner).inc(waited(entry))

    def _bounded(self, queue: str, namespace: str) -> tuple[str, str]:
        if len(self._owners) < MAX_OWNERS or not namespace:
            self._owners.add((queue, namespace))
        return (queue, namespace) if (queue, namespace) in self._owners else (OTHER, OTHER)
