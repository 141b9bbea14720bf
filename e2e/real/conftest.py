"""One sandbox with real nodes for each module; one namespace and verdict for each test.

A module may set `NODES`, the arguments of `RealNodes.add`, and `SETTINGS` for the daemons.
"""

import itertools
import os
import time

import pytest

from e2e.harness import real, teardown
from e2e.real import images
from e2e.real.chart import BASE_SETTINGS, Chart
from npu_sandbox.checker.containers import ContainerMonitor
from npu_sandbox.checker.monitor import Monitor
from npu_sandbox.product import Setup
from npu_sandbox.real import needs
from npu_sandbox.real.sandbox import RealSandbox

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def sandbox(request, tmp_path_factory):
    if reason := needs.missing():
        pytest.skip(reason)
    with RealSandbox(tmp_path_factory.mktemp("real")) as running:
        running.nodes.add(**getattr(request.module, "NODES", {"count": 3}))
        yield running


@pytest.fixture(scope="module")
def monitor(sandbox):
    following = Monitor(sandbox.api.endpoint, chips_by_pod=False)
    yield following
    following.close()


@pytest.fixture(scope="module")
def containers(sandbox):
    following = ContainerMonitor(lambda: sandbox.nodes.all.values())
    yield following
    following.close()


@pytest.fixture(scope="module")
def npusched(request, sandbox, monitor, containers):
    """The chart's pods, on the last node, which tests do not freeze or stop.

    Without a base image the daemons run as processes, which is quicker while changing them.
    """
    settings = getattr(request.module, "SETTINGS", {})
    if not os.environ.get("NPUSCHED_BASE_IMAGE"):
        sandbox.product.run(Setup(BASE_SETTINGS | settings))
        return
    if reason := images.missing():
        pytest.fail(reason, pytrace=False)
    cluster = real.RealCluster(sandbox, monitor, containers, next(_numbers))
    values = {
        "nodeSelector": {"kubernetes.io/hostname": cluster.names[-1]},
        "extender": {"resources": {"requests": {"cpu": "200m"}}},  # so that all fit on two cores
    }
    Chart(cluster, settings, values).install()


@pytest.fixture
def bare_cluster(request, sandbox, monitor, containers):
    """Without npusched, unless the test installs it."""
    began = time.monotonic()
    cluster = real.RealCluster(sandbox, monitor, containers, next(_numbers))
    yield cluster
    if problems := real.finish(cluster, request.node.stash.get(teardown.PASSED, False), began):
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.fixture
def cluster(npusched, bare_cluster):
    """With npusched, which stays for the rest of the module."""
    return bare_cluster
