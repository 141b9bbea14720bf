"""Polls npu-exporter's readings from Prometheus, apart from any scheduling request."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import aiohttp
from pydantic import BaseModel, ValidationError

from npu_cluster.decode.annotations import MAX_CHIP_ID
from npu_cluster.decode.objects import whole_number
from npu_cluster.kube.api import NETWORK_ERRORS
from npu_cluster.settings.runtime import Metrics
from npu_core.load import Reading, node_load

log = logging.getLogger(__name__)

PREFIX = "npu_chip_info_"
SERIES = (
    "utilization",
    "temperature",
    "hbm_used_memory",
    "hbm_total_memory",
    "used_memory",
    "total_memory",
)
TIMEOUT_SECONDS = 10

Readings = Mapping[str, Mapping[int, Reading]]


class _Sample(BaseModel):
    metric: dict[str, str]
    value: tuple[float, float]


class _Data(BaseModel):
    result: list[_Sample]


class _Answer(BaseModel):
    data: _Data


def loads_of(readings: Readings) -> dict[str, float]:
    loads = {node: node_load(chips.values()) for node, chips in readings.items()}
    return {node: round(load, 2) for node, load in loads.items() if load is not None}


async def fetch_readings(settings: Metrics) -> Readings | None:
    """None if Prometheus is down, slow or wrong."""
    values: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
    window, label = max(math.ceil(settings.max_age_seconds), 1), settings.node_label
    url = settings.prometheus_url.rstrip("/") + "/api/v1/query"
    try:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as session:
            for series in SERIES:
                # Without its pod labels, a chip is one short sample. `timestamp` drops old ones.
                name = PREFIX + series
                query = f"max by ({label}, id) ({name} and time() - timestamp({name}) < {window})"
                async with session.get(url, params={"query": query}) as response:
                    response.raise_for_status()
                    samples = _Answer.model_validate_json(await response.read()).data.result
                _collect(values, series, samples, label)
    except (*NETWORK_ERRORS, ValidationError) as error:
        cause = "the answer is not a query result" if isinstance(error, ValueError) else error
        log.warning("no load data from metrics.prometheusUrl: %s", str(cause) or "timed out")
        return None
    readings: dict[str, dict[int, Reading]] = defaultdict(dict)
    for (node, chip), known in values.items():
        readings[node][chip] = _reading(known)
    return readings


async def poll_readings(settings: Metrics, deliver: Callable[[Readings], None]) -> None:
    """Deliver readings every interval: the last good ones until they are stale, then none."""
    latest: Readings = {}
    fetched = 0.0
    while settings.prometheus_url:
        if (fresh := await fetch_readings(settings)) is not None:
            latest, fetched = fresh, time.monotonic()
        deliver(latest if time.monotonic() - fetched <= settings.max_age_seconds else {})
        await asyncio.sleep(settings.interval_seconds)


def _collect(
    values: dict[tuple[str, int], dict[str, float]],
    series: str,
    samples: Iterable[_Sample],
    label: str,
) -> None:
    for sample in samples:
        node, chip = sample.metric.get(label), whole_number(sample.metric.get("id"))
        # The exporter reports a failed reading as -1.
        if node and 0 <= chip <= MAX_CHIP_ID and 0 <= sample.value[1] < math.inf:
            values[node, chip][series] = sample.value[1]


def _reading(known: Mapping[str, float]) -> Reading:
    kind = "hbm_" if known.get("hbm_total_memory") else ""
    used, total = known.get(kind + "used_memory"), known.get(kind + "total_memory")
    memory = 100 * used / total if used is not None and total and used <= total else None
    utilization = known.get("utilization")
    return Reading(
        utilization if (utilization or 0) <= 100 else None, memory, known.get("temperature")
    )
