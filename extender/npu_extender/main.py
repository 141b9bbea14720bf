"""Starts and stops the extender."""

import asyncio
import logging
import signal
from contextlib import nullcontext
from dataclasses import dataclass

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import connect
from npu_cluster.kube.leases import Follower
from npu_cluster.kube.probes import new_registry, probe_routes, serve
from npu_cluster.kube.reviews import MetricsReaders
from npu_cluster.settings.in_force import SettingsInForce
from npu_extender.http.server import MutualTls, verb_routes
from npu_extender.http.verbs import Verbs
from npu_extender.metrics import Metrics
from npu_extender.service import Service

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SchedulerLease:
    namespace: str
    name: str
    host: str  # of the kube-scheduler that this extender serves


class _Standing:
    """Whether this extender may place pods: its data is whole, and its scheduler leads."""

    def __init__(self, cache: ClusterCache, follower: Follower | None) -> None:
        self._cache, self._follower = cache, follower
        self._led = False

    def not_ready_reason(self) -> str | None:
        if self._follower:
            led, self._led = self._led, self._follower.leading
            if not self._led:
                return "its kube-scheduler does not hold the Lease"
            if not led:
                # The last leader's final Bindings may not have reached our watches yet.
                log.info("taking over")
                self._cache.reload()
        return self._cache.not_ready_reason()


async def run(
    in_force: SettingsInForce,
    kubeconfig: str | None,
    listen: tuple[str, int],
    *,
    tls: MutualTls | None = None,
    lease: SchedulerLease | None = None,
    probes: tuple[str, int] | None = None,
    metrics_auth: bool,
) -> None:
    stop, settings = asyncio.Event(), in_force.settings
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connect(kubeconfig) as api:
        cache, follower = ClusterCache(api, settings), None
        if lease:
            timeout = settings.watch_timeout_seconds
            follower = Follower(api, lease.namespace, lease.name, lease.host, timeout)
            cache.watches.append(follower.watch)
        registry, max_body = new_registry(cache), settings.limits.body_bytes
        metrics = Metrics(registry)
        service = Service(
            api, cache, in_force, metrics, _Standing(cache, follower).not_ready_reason
        )
        registry.register(service.settings)
        public = probe_routes(
            lambda: "stopping" if stop.is_set() else cache.not_ready_reason(),
            registry,
            MetricsReaders(api) if metrics_auth else None,
        )
        routes = verb_routes(Verbs(service, cache), metrics, max_body) + public
        everything = asyncio.gather(cache.run(), service.run())
        try:
            async with (
                serve(public, probes) if probes else nullcontext(),
                serve(routes, listen, tls=tls.context() if tls else None, max_body=max_body),
            ):
                log.info("listening on %s:%d", *listen)
                everything.add_done_callback(lambda _: stop.set())
                await stop.wait()
                if everything.done():
                    everything.result()
                service.drain()
            await service.binder.close()
        finally:
            everything.cancel()
            await asyncio.gather(everything, return_exceptions=True)
