"""No object that the API server accepts may break a decoder or a decision, or make one slow."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import hypothesis.internal.conjecture.providers
import pytest
from hypothesis import HealthCheck, Phase, given, settings

from npu_cli.views.outlook import outlook
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.clock import Clock
from npu_cluster.settings import Settings
from npu_sandbox.client import path_of
from tests.cluster import oddities

SETTINGS = Settings()
# Calls are counted, since a clock would make this depend on the machine. These take some 20 ms.
MAX_CALLS = 50_000

seeded = settings(
    derandomize=True,
    max_examples=120,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # shrinking these objects takes minutes, and would hide the failure
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(autouse=True)
def _same_examples_in_every_run(monkeypatch):
    """Hypothesis also draws constants from whichever modules earlier tests have imported."""
    providers = hypothesis.internal.conjecture.providers
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)


class Feed(ClusterCache):
    """Hands objects straight to the handlers that their watches would call."""

    def __init__(self):
        self.handlers = []
        super().__init__(SimpleNamespace(clock=Clock()), SETTINGS)

    def watch(self, resource, changed, removed=None, **how):
        self.handlers.append((resource.path(), how, changed, removed or changed))
        return super().watch(resource, changed, removed, **how)

    def send(self, item, deleted=False):
        meta = item["metadata"]
        for path, how, changed, removed in self.handlers:
            only = how.get("fieldSelector", "").partition("metadata.name=")[2]
            if (
                path == path_of(item["apiVersion"], item["kind"])
                and how.get("namespace", meta["namespace"]) == meta["namespace"]
                and only in ("", meta["name"])
            ):
                stub = {"metadata": {key: meta[key] for key in ("namespace", "name", "uid")}}
                removed(stub) if deleted else changed(item)


@contextmanager
def limited_effort():
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")
        assert calls < MAX_CALLS, "the cost follows a number in the object, not its size"

    sys.setprofile(count)
    try:
        yield
    finally:
        sys.setprofile(None)


def live_through(items):
    cache = Feed()
    for item in items:
        with limited_effort():
            cache.send(item)
            dict(cache.gangs), cache.nodes()
    with limited_effort():
        found = outlook(cache)
        line = found.line
    assert all(0 < len(answer.reason) < 5000 for answer in found.answers().waiting)
    for item in items:
        cache.send(item, deleted=True)
    assert not (cache.gangs.pods or cache.gangs.gang_id_of or cache.nodes())
    return line


def test_the_plain_objects_that_the_others_vary_do_start():
    pod = oddities.stored(("v1", "Pod"), "p", oddities.kinds.template())
    [start] = live_through([*oddities.node("n0"), pod])
    assert start.plan


def test_a_small_minimum_of_a_huge_job_costs_little():
    spec = {"parallelism": 20_000, "completions": 20_000, "completionMode": "Indexed"}
    body = {"spec": spec | {"template": oddities.kinds.template()}}
    job = oddities.stored(("batch/v1", "Job"), "w", body, labels={"npusched.io/gang-size": "2"})
    owners = oddities._controlled_by(job)
    pod = oddities.stored(("v1", "Pod"), "w-0", oddities.kinds.template(), ownerReferences=owners)
    [wait] = live_through([*oddities.node("n0"), job, pod])
    assert [member.rank for member in wait.waiting.request.members] == [0, 1]


@seeded
@given(oddities.tenants())
def test_whatever_a_tenant_writes(items):
    live_through([*oddities.node("n0"), *oddities.node("n1"), *items])


@seeded
@given(oddities.sites())
def test_whatever_nodes_and_their_components_write(items):
    pod = oddities.stored(("v1", "Pod"), "p", oddities.kinds.template())
    live_through([*oddities.node("n1"), *items, pod])
