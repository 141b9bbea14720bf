"""/healthz, /readyz and /metrics, the same for both daemons."""

import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.errors import ListenError
from npu_cluster.kube.reviews import MetricsReaders

DRAIN_SECONDS = 10.0

_REFUSALS = {
    HTTPStatus.UNAUTHORIZED: "/metrics needs a valid bearer token: see docs/security.md",
    HTTPStatus.FORBIDDEN: "this token's user may not get /metrics: see docs/security.md",
    HTTPStatus.SERVICE_UNAVAILABLE: "the API server could not check this token: try again",
}


class _Watches(Collector):
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(
            "npusched_data_age_seconds",
            "Time since a watch last heard from the API server; for `devices`, the oldest report",
            labels=["source"],
        )
        for source, age in self._cache.data_ages().items():
            family.add_metric([source], age)
        yield family
        unreadable = GaugeMetricFamily(
            "npusched_kind_unreadable",
            "1 for an optional kind that the API server refuses to list",
            labels=["source"],
        )
        set_aside = GaugeMetricFamily(
            "npusched_objects_set_aside", "Objects that could not be read whole", labels=["source"]
        )
        for watch in self._cache.watches:
            if watch.unreadable:
                unreadable.add_metric([watch.name], 1)
            if watch.set_aside:
                set_aside.add_metric([watch.name], len(watch.set_aside))
        yield from (unreadable, set_aside)


def new_registry(cache: ClusterCache) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Watches(cache))
    return registry


def probe_routes(
    not_ready_reason: Callable[[], str | None],
    registry: CollectorRegistry,
    readers: MetricsReaders | None,
) -> list[web.RouteDef]:
    """`not_ready_reason` says why the daemon is not ready, or None.

    That reason and the metrics name tenants, so only `readers` get them. None admits everyone.
    """

    async def judge(request: web.Request) -> HTTPStatus:
        header = request.headers.get("Authorization", "")
        return await readers.judge(header) if readers else HTTPStatus.OK

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if (reason := not_ready_reason()) and await judge(request) is not HTTPStatus.OK:
            reason = "not ready: the log says why"
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    async def metrics(request: web.Request) -> web.Response:
        if (status := await judge(request)) is not HTTPStatus.OK:
            challenge = {"WWW-Authenticate": "Bearer"}
            return web.Response(text=f"{_REFUSALS[status]}\n", status=status, headers=challenge)
        return web.Response(body=generate_latest(registry), content_type="text/plain")

    return [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]


@asynccontextmanager
async def serve(
    routes: list[web.RouteDef],
    listen: tuple[str, int],
    *,
    tls: ssl.SSLContext | None = None,
    max_body: int = 2**20,
) -> AsyncIterator[None]:
    """On leaving, calls under way get DRAIN_SECONDS to finish."""
    app = web.Application(client_max_size=max_body)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=DRAIN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *listen, ssl_context=tls, backlog=4096).start()
        except OSError as error:
            raise ListenError(
                f"cannot listen on {listen[0]}:{listen[1]}: {error.strerror}. "
                "Pass another address to --listen."
            ) from error
        yield
    finally:
        await runner.cleanup()
