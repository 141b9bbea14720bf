"""Polls npu-exporter's readings from Prometheus, apart from any scheduling request."""

import asyncio
import logging
import math
import ssl
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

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
# How slow a node's clock may be. Prometheus itself refuses samples that are much older.
LOOKBACK_SECONDS = 3600

Readings = Mapping[str, Mapping[int, Reading]]
_Key = tuple[str, int, str]  # a node, a chip and one of SERIES
_Samples = dict[_Key, tuple[float, float]]  # Prometheus's time of evaluation, and the result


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


class Prometheus:
    """The exporter stamps each sample with its node's clock, which may be slow.

    So a reading's age counts from when we saw its stamp change, if that makes it younger.
    """

    def __init__(self, settings: Metrics) -> None:
        self._settings = settings
        self._seen: dict[_Key, tuple[float, float]] = {}  # a stamp, and our time for it
        self._polled = -math.inf

    async def readings(self) -> Readings | None:
        """None if Prometheus is down, slow or wrong."""
        now = time.monotonic()
        try:
            values, stamps = await self._fetch()
        except (*NETWORK_ERRORS, ValueError) as error:
            wrong = isinstance(error, ValidationError)
            cause = "the answer is not a query result" if wrong else str(error)
            log.warning("no load data from metrics.prometheusUrl: %s", cause or "timed out")
            return None
        self._seen = {key: self._dated(key, *sample, now) for key, sample in stamps.items()}
        self._polled = now
        chips: dict[str, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
        for (node, chip, series), (_, taken) in self._seen.items():
            _, value = values.get((node, chip, series), (0, -1))
            # The exporter reports a failed reading as -1.
            if now - taken < self._settings.max_age_seconds and 0 <= value < math.inf:
                chips[node][chip][series] = value
        return {
            node: {chip: _reading(known) for chip, known in each.items()}
            for node, each in chips.items()
        }

    def _dated(self, key: _Key, evaluated: float, stamp: float, now: float) -> tuple[float, float]:
        known, taken = self._seen.get(key, (math.inf, 0.0))
        if stamp == known:
            return known, taken
        return stamp, max(now - (evaluated - stamp), self._polled if stamp > known else -math.inf)

    async def _fetch(self) -> tuple[_Samples, _Samples]:
        """The value and the stamp of each chip's newest sample.

        A chip has one series for each pod that has used it lately, and old ones linger.
        """
        values: _Samples = {}
        stamps: _Samples = {}
        chip = f"({self._settings.node_label}, id)"
        async with self._session() as session:
            for series in SERIES:
                name = PREFIX + series
                stamp = f"max by {chip} (timestamp({name}))"
                newest = f"{name} and (timestamp({name}) == on {chip} group_left () {stamp})"
                stamps |= await self._query(session, series, stamp)
                values |= await self._query(session, series, f"max by {chip} ({newest})")
        return values, stamps

    def _session(self) -> aiohttp.ClientSession:
        """Both files are read for every poll, since they may rotate."""
        token, authority = self._settings.token_file, self._settings.ca_file
        headers = {"Authorization": f"Bearer {Path(token).read_text().strip()}"} if token else {}
        tls = authority and ssl.create_default_context(cadata=Path(authority).read_text())
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls or True),
            headers=headers,
            timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS),
        )

    async def _query(self, session: aiohttp.ClientSession, series: str, query: str) -> _Samples:
        url = self._settings.prometheus_url.rstrip("/") + "/api/v1/query"
        params = {"query": query, "lookback_delta": str(LOOKBACK_SECONDS)}
        async with session.get(url, params=params) as response:
            response.raise_for_status()
            samples = _Answer.model_validate_json(await response.read()).data.result
        return {
            (node, chip, series): sample.value
            for sample in samples
            if (node := sample.metric.get(self._settings.node_label))
            if 0 <= (chip := whole_number(sample.metric.get("id"))) <= MAX_CHIP_ID
        }


async def poll_readings(
    current: Callable[[], Metrics], deliver: Callable[[Readings], None]
) -> None:
    """Deliver readings every interval: the last good ones until they are stale, then none."""
    while True:
        latest: Readings = {}
        settings, fetched, due = current(), 0.0, 0.0
        prometheus = Prometheus(settings)
        while current() == settings:
            if settings.prometheus_url and time.monotonic() >= due:
                if (fresh := await prometheus.readings()) is not None:
                    latest, fetched = fresh, time.monotonic()
                deliver(latest if time.monotonic() - fetched <= settings.max_age_seconds else {})
                due = time.monotonic() + settings.interval_seconds
            await asyncio.sleep(min(settings.interval_seconds, 1.0))
        deliver({})


def _reading(known: Mapping[str, float]) -> Reading:
    kind = "hbm_" if known.get("hbm_total_memory") else ""
    used, total = known.get(kind + "used_memory"), known.get(kind + "total_memory")
    memory = 100 * used / total if used is not None and total and used <= total else None
    utilization = known.get("utilization")
    return Reading(
        utilization if (utilization or 0) <= 100 else None, memory, known.get("temperature")
    )
