"""Sums Prometheus's readings for the ledger, and publishes the last ones for the commands."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from npu_cluster.kube.api import Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.prometheus import TIMEOUT_SECONDS, Readings
from npu_cluster.store.utilisation import NAME, Sample, sample_data
from npu_core.ledger.entries import Usage
from npu_core.ledger.utilisation import Meter, measure
from npu_operator.context import Context
from npu_operator.ledger.owners import owner_of

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
# A running gang costs the ledger one entry in this time. A new leader makes them sooner.
LONGEST_ENTRY_SECONDS = 3600.0


class Metering:
    def __init__(self, context: Context, readings: Callable[[], Readings]) -> None:
        self._cache, self._readings = context.cache, readings
        self._meter, self._sample = Meter(), Sample()
        self._began = self._handed_over = self._cache.clock.now()
        self.config_map = SharedMap(context.api, self._cache.settings.namespace, NAME, self._edit)

    def entries(self, now: float, *, last: bool = False) -> list[Usage]:
        """Those that are due. With `last`, all that has been measured."""
        length = min((now - self._began) / 4, LONGEST_ENTRY_SECONDS)
        if every := last or now - self._handed_over >= length:
            self._handed_over = now
        return self._meter.take(every=every)

    async def run(self) -> None:
        seen = None
        while True:
            await self._cache.until_ready()
            # While Prometheus is away the same object comes again, and says nothing new.
            if (readings := self._readings()) is not seen:
                seen = readings
                try:
                    self._count(readings, round(self._cache.clock.now(), 2))
                except Exception:  # fault recovery must outlive a fault here
                    log.exception("cannot count utilisation")
            await asyncio.sleep(LOOK_SECONDS)

    def _count(self, readings: Readings, now: float) -> None:
        """A reading stands for the time since the one before, unless a poll was missed."""
        cache, metrics, before = self._cache, self._cache.settings.metrics, self._sample.taken
        percents = {
            node: {chip: r.utilization for chip, r in chips.items() if r.utilization is not None}
            for node, chips in readings.items()
        }
        missed = now - before > metrics.interval_seconds + TIMEOUT_SECONDS
        start = now - metrics.interval_seconds if missed else before
        holdings = measure(cache.nodes().values(), percents, start) if percents else {}
        self._meter.add(holdings, start, now, partial(owner_of, cache))
        lasts = max(metrics.max_age_seconds, 2 * metrics.interval_seconds)
        self._sample = Sample(now, now + lasts, percents)
        self.config_map.touch()

    def _edit(self, config_map: Json) -> None:
        configured = self._cache.settings.metrics.prometheus_url
        config_map["data"] = sample_data(self._sample) if configured else {}
