"""One sandbox for the session; one namespace, set of nodes and verdict for each test."""

import itertools
import os
from contextlib import closing
from pathlib import Path

import pytest

from e2e.harness import teardown
from e2e.harness.cluster import Cluster
from e2e.harness.warm import WarmStarts
from npu_sandbox.checker.monitor import Monitor
from npu_sandbox.sandbox import Sandbox

_numbers = itertools.count(1)
_REAL = Path(__file__).parent / "real"
_SIMULATION = Path(__file__).parents[1] / "tests" / "system" / "test_system.py"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
        items[:] = _long_first(items, workers)
    for item in items:
        if _REAL in item.path.parents:  # these run one at a time, and start nodes and images
            item.add_marker(pytest.mark.timeout(1200))


def _long_first(items, workers):
    """Puts long tests at the head of each worker's share, so that none is left to run alone.

    `--dist worksteal` cuts the list into equal shares, and an idle worker takes from their tails.
    The system simulation has one worker, since its tests never wait: side by side, they would
    only slow each other towards their time limit.
    """
    heads, short = [[] for _ in range(workers)], []
    others = itertools.cycle(heads[1:] or heads)
    for item in items:
        if item.path == _SIMULATION:
            heads[0].append(item)
        else:
            (next(others) if item.get_closest_marker("long") else short).append(item)
    ordered, rest = [], iter(short)
    for worker, head in enumerate(heads):
        end = len(ordered) + (len(items) - len(ordered)) // (workers - worker)
        ordered += head
        ordered += itertools.islice(rest, max(end - len(ordered), 0))
    return [*ordered, *rest]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call":
        item.stash[teardown.PASSED] = not report.failed
    return report


@pytest.fixture(scope="session")
def spawn(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with closing(WarmStarts(shared)) as starts:
        yield starts.spawn


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory, spawn):
    given = os.environ.get("NPUSCHED_E2E_KUBECONFIG")
    folder = tmp_path_factory.mktemp("sandbox")
    with Sandbox(folder, kubeconfig=Path(given) if given else None, spawn=spawn) as running:
        yield running


@pytest.fixture(scope="session")
def monitor(sandbox):
    following = Monitor(sandbox.api.endpoint)
    yield following
    following.close()


def _judged(request, cluster):
    yield cluster
    if problems := teardown.finish(cluster, request.node.stash.get(teardown.PASSED, False)):
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.fixture
def cluster(request, sandbox, monitor):
    """With the extender, the operator and kube-scheduler."""
    yield from _judged(request, Cluster(sandbox, monitor, next(_numbers)))


@pytest.fixture
def bare_cluster(request, sandbox, monitor):
    """With none of them, unless the test calls `start()`."""
    yield from _judged(request, Cluster(sandbox, monitor, next(_numbers), with_product=False))
