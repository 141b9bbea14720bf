"""Who is told a daemon's metrics, and why it is not ready."""

import asyncio
from types import SimpleNamespace

from aiohttp.test_utils import make_mocked_request
from prometheus_client import CollectorRegistry

from npu_cli.commands.daemons import _guards_metrics
from npu_cluster.kube.api import ApiError
from npu_cluster.kube.probes import probe_routes
from npu_cluster.kube.reviews import FRESH_SECONDS, OUTAGE_SECONDS, MetricsReaders


class Reviewer:
    """An API server on which a token is its user's name."""

    def __init__(self):
        self.time, self.down, self.allowed = 0.0, False, {"scraper"}
        self.clock = SimpleNamespace(now=lambda: self.time)
        routes = probe_routes(lambda: "ml/secret", CollectorRegistry(), MetricsReaders(self))
        self._handlers = {route.path: route.handler for route in routes}

    async def create(self, _resource, _namespace, body):
        if self.down:
            raise ApiError(0, "no answer")
        if token := body["spec"].get("token"):
            return {"status": {"authenticated": token != "forged", "user": {"username": token}}}
        return {"status": {"allowed": body["spec"]["user"] in self.allowed}}

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return asyncio.run(self._handlers[path](make_mocked_request("GET", path, headers)))


def test_only_a_reader_learns_tenants_names():
    server, callers = Reviewer(), (None, "forged", "tenant", "scraper")
    assert [server.get("/metrics", each).status for each in callers] == [401, 401, 403, 200]
    answers = [server.get("/readyz", each) for each in callers]
    assert [each.status for each in answers] == [503] * 4
    assert ["secret" in each.text for each in answers] == [False, False, False, True]


def test_a_known_reader_outlasts_an_outage_but_not_the_loss_of_its_right():
    server = Reviewer()

    def after(seconds, token="scraper"):
        server.time += seconds
        return server.get("/metrics", token).status

    assert after(0) == 200
    server.down = True
    assert (after(FRESH_SECONDS), after(0, "tenant"), after(OUTAGE_SECONDS)) == (200, 503, 503)
    server.down = False
    assert after(0) == 200
    server.allowed.clear()
    assert after(FRESH_SECONDS) == 403
    server.down = True
    assert after(0) == 503


def test_metrics_are_guarded_unless_only_loopback_is_served():
    local, wide = ("127.0.0.1", 1), ("0.0.0.0", 1)
    assert _guards_metrics(None, local, wide) and _guards_metrics(True, local)
    assert not _guards_metrics(None, local, None) and not _guards_metrics(False, wide)
