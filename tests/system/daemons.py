"""Runs the real extender and operator as their `main` modules do, less sockets and kopf."""

import asyncio

import orjson
from prometheus_client import CollectorRegistry

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Api, ApiError
from npu_cluster.kube.credentials import Credentials
from npu_cluster.kube.kubeconfig import Login
from npu_cluster.settings.in_force import SettingsInForce
from npu_extender.http.protocol import Bind, Busy, Offer, parse
from npu_extender.http.verbs import Verbs
from npu_extender.metrics import Metrics
from npu_extender.service import Service
from npu_operator.leader import Operator
from tests.system.models.connection import Host, Session
from tests.system.virtual_time import Process


async def _no_login():
    return Login("")


class Daemon:
    def __init__(self, name, server, settings, died):
        """`died` is called with the error that ended the daemon."""
        self.host, self._server, self._died = Host(name), server, died
        self._given, self._in_force = settings, None
        self._process = self._session = None

    @property
    def running(self):
        return self._process is not None

    def start(self):
        if not self.running:
            self._in_force = SettingsInForce(self._given, "the script's settings")
            self._process = Process(self.host)
            self._session = Session(self._server, self._process)
            self._process.start(self._guarded(self._process))

    def configure(self, settings):
        """As if its file had been edited."""
        self._given = settings
        if self.running:
            self._in_force.offer(settings)

    def kill(self):
        if self.running:
            self._process.kill()
            self._session.close()
            self._process = None

    async def _guarded(self, process):
        try:
            await self._run(Api(self._session, Credentials(await _no_login(), _no_login)))
        except Exception as error:
            if process.alive:
                self._died(error)


class OperatorDaemon(Daemon):
    async def _run(self, api):
        await Operator(api, self._in_force, dry_run=False, leader_elect=True).run()


class ExtenderDaemon(Daemon):
    _verbs = None

    async def _run(self, api):
        cache = ClusterCache(api, self._in_force.settings)
        service = Service(
            api, cache, self._in_force, Metrics(CollectorRegistry()), cache.not_ready_reason
        )
        self._verbs = Verbs(service, cache)
        await asyncio.gather(cache.run(), service.run())

    def kill(self):
        super().kill()
        self._verbs = None

    async def call(self, verb, body):
        """One HTTP call by kube-scheduler."""
        if not self._verbs:
            await asyncio.sleep(0.001)
            return {"Error": "connection refused"}
        request = parse(Bind if verb == "bind" else Offer, orjson.dumps(body))
        task = self._process.start(getattr(self._verbs, verb)(request))
        await asyncio.wait([task])
        if task.cancelled():
            return {"Error": "connection reset"}
        if error := task.exception():
            if not isinstance(error, Busy | ApiError):
                self._died(error)
            return {"Error": str(error)}
        return task.result()
