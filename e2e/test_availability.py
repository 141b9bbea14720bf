"""Leaders die, and the API server misbehaves."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e import lease_relay
from npu_sandbox.client import Client
from npu_sandbox.errors import ApiError
from npu_sandbox.product import Setup

FORCE = {"fault-scheduling": "force"}
TAKEOVER_SECONDS = 20
POD_WATCH = {"method": "GET", "path": r"^/api/v1/pods\?.*watch="}


def ready(cluster, daemon):
    try:
        return bool(Client(cluster.url(daemon)).get("/readyz"))
    except ApiError as error:
        assert error.status == 503
        return False
    except ConnectionError:
        return False


@pytest.mark.long
def test_standbys_finish_a_gang_and_an_incident(cluster, record_property):
    """Both leaders die in one test, since each takeover has to wait out a Lease."""
    nodes = cluster.add_nodes(7)
    cluster.configure(leader_elect=True, arguments=lease_relay.following("first"))
    extender_traffic, operator_traffic = cluster.proxy("extender"), cluster.proxy("operator")
    with lease_relay.relayed(cluster.sandbox.api):
        # The Job restarts gracefully, since a forced restart does not suspend it.
        cluster.job("train", size=2, labels={"fault-scheduling": "grace"})
        before = cluster.running("train", 2)
        cluster.wait(lambda: cluster.budget("train"), "the first operator to lead")
        standby = cluster.sandbox.replica("-b")
        standby.run(Setup(leader_elect=True, arguments=lease_relay.following("second")))
        call = {"PodName": "p", "PodNamespace": "n", "PodUID": "u", "Node": nodes[0]}
        answer = Client(standby.urls["extender"]).request("POST", "/bind", call)
        assert "does not hold the Lease" in answer["Error"]

        suspension = operator_traffic.kill_after(cluster.operator, path="/jobs/train")
        cluster.nodes.fault(before[0].node, "chip", 3)
        cluster.wait(lambda: suspension.hits and not cluster.operator.running, "the suspension")
        operator_died = time.monotonic()

        extender_traffic.stall(path="/binding", nth=3, times=None)
        cluster.job("gang", size=4)
        cluster.wait(lambda: len(cluster.bound("gang")) == 2, "half of the gang to be bound")
        cluster.extender.kill()
        cluster.scheduler.kill()
        scheduler_died = time.monotonic()
        half = {pod["metadata"]["uid"] for pod in cluster.bound("gang")}

        gang = cluster.running("gang", 4)
        took = {"gang": time.monotonic() - scheduler_died}
        after = cluster.running("train", 2, replacing=before)
        took["incident"] = time.monotonic() - operator_died
    record_property("takeover_seconds", took)
    assert max(took.values()) < TAKEOVER_SECONDS, took
    assert half < {seat.uid for seat in gang.values()}
    assert after[1].node == before[1].node
    assert cluster.wait(lambda: cluster.records("train"))["TotalRescheduleTimes"] == 1


def test_an_api_server_outage_is_survived(cluster):
    cluster.add_nodes(3)
    cluster.job("train", size=2, labels=FORCE)
    before = cluster.running("train", 2)
    daemons = ("extender", "operator")
    cluster.plane.apiserver.kill()
    cluster.wait(lambda: not any(ready(cluster, each) for each in daemons), "/readyz to fail")
    assert all(Client(cluster.url(each)).get("/healthz") for each in daemons)
    cluster.plane.apiserver.start()
    # Left alone, the controllers would spend up to a minute reconnecting, also in later tests.
    cluster.sandbox.processes.all["kube-controller-manager"].restart()
    cluster.wait(lambda: all(ready(cluster, each) for each in daemons), "/readyz to pass")
    assert cluster.layout("train") == before
    cluster.nodes.fault(before[0].node, "chip", 3)
    cluster.running("train", 2, replacing=before, timeout=60)


@pytest.fixture
def traffic(cluster):
    """The extender's, with watches short enough for silence to be noticed soon."""
    cluster.configure({"watchTimeoutSeconds": 1})
    return cluster.proxy("extender")


def test_silent_expired_and_throttled_requests_are_survived(cluster, traffic):
    cluster.add_nodes(2)
    # The grace period is short, since a pod that vanishes unseen keeps its chips for that long.
    cluster.job("old", size=2, spec={"terminationGracePeriodSeconds": 1})
    cluster.running("old", 2)

    traffic.silence_watches()
    cluster.wait(lambda: not ready(cluster, "extender"), "the silence to be noticed", timeout=6)
    cluster.stays(lambda: not ready(cluster, "extender"), 1, "unreadiness on a mute connection")
    assert cluster.metric("extender", "npusched_data_age_seconds", source="pods") > 1
    traffic.restore()
    cluster.wait(lambda: ready(cluster, "extender"), "the watches to resume")

    # No watch ever reports these deletions, so only listing again can free the chips.
    expired = traffic.refuse(410, times=None, **POD_WATCH)
    cluster.wait(lambda: expired.hits, "the pod watch to expire")
    cluster.api.delete(f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs/old")
    cluster.wait(lambda: not cluster.pods("old"), "the old pods to go")
    expired.release()

    throttled = traffic.refuse(429, path="/binding", times=4)
    cluster.job("new", size=2)
    cluster.running("new", 2)
    assert throttled.hits == 4


def test_sigterm_lets_a_gang_finish_binding(cluster, traffic):
    cluster.add_nodes(2)
    stalled = traffic.stall(path="/binding", nth=2)
    cluster.job("train", size=2)
    cluster.wait(lambda: stalled.hits and cluster.bound("train"), "one of two Bindings")
    with ThreadPoolExecutor() as pool:
        status = pool.submit(cluster.extender.stop)
        cluster.wait(lambda: not ready(cluster, "extender"), "the extender to take no more calls")
        assert not status.done()
        stalled.release()
        assert status.result() == 0
    # kube-scheduler reports a pod as scheduled only if its call was answered.
    cluster.wait(lambda: len(cluster.events("train", "Scheduled")) == 2, "both answers")
    assert cluster.operator.stop() == 0
