"""Keeps the `npusched.io/pressure-*` labels of nodes in step with Prometheus."""

import asyncio

from npu_cluster.kube.api import NODES
from npu_cluster.prometheus import Readings, loads_of, poll_readings
from npu_core.load import judge_pressure, pressure_levels
from npu_core.nodes import Node
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

ROUND_SECONDS = 60.0


class PressureLabels:
    def __init__(self, context: Context) -> None:
        self._api, self._cache = context.api, context.cache
        self.readings: Readings = {}
        self._since: dict[tuple[str, str], float | None] = {}
        self._wakeup = asyncio.Event()

    async def run(self) -> None:
        await asyncio.gather(
            poll_readings(lambda: self._cache.settings.metrics, self._take),
            in_rounds(self._cache, self._round, self._wakeup, ROUND_SECONDS),
        )

    def _take(self, readings: Readings) -> None:
        self.readings = readings
        self._cache.inventory.set_loads(loads_of(readings))
        self._wakeup.set()

    async def _round(self) -> None:
        """Without Prometheus the labels are the administrator's, and are left alone."""
        if not self._cache.settings.metrics.prometheus_url:
            return
        before, self._since = self._since, {}
        changes = {name: self._judge(node, before) for name, node in self._cache.nodes().items()}
        for name, labels in changes.items():
            if labels:
                await self._api.patch(NODES, "", name, {"metadata": {"labels": labels}})

    def _judge(
        self, node: Node, since: dict[tuple[str, str], float | None]
    ) -> dict[str, str | None]:
        rules, changes = self._cache.settings.pressure, {}
        limits = {"memory": rules.memory_percent, "thermal": rules.celsius}
        for kind, level in pressure_levels(node, self.readings.get(node.name, {})).items():
            label, key = f"npusched.io/pressure-{kind}", (node.name, kind)
            has = label in node.labels
            wanted, self._since[key] = judge_pressure(
                level, limits[kind], has, since.get(key), self._cache.clock.now(), rules.for_seconds
            )
            if wanted != has:
                changes[label] = "true" if wanted else None
        return changes
