"""Runs each test twice, each time in a sandbox of its own: on stand-ins, and on real peers."""

import pytest

from npu_sandbox.checker.monitor import Monitor
from npu_sandbox.peers import catalog
from npu_sandbox.sandbox import Sandbox


@pytest.fixture(scope="package", params=["stand-in", "real"])
def real(request):
    if request.param == "real" and not catalog.found():
        pytest.skip("needs real controllers in NPUSCHED_PEER_DIR")
    return request.param == "real"


@pytest.fixture(scope="package")
def sandbox(real, tmp_path_factory, spawn):
    with Sandbox(tmp_path_factory.mktemp("conformance"), spawn=spawn) as running:
        yield running


@pytest.fixture(scope="package")
def monitor(sandbox):
    following = Monitor(sandbox.api.endpoint)
    yield following
    following.close()


@pytest.fixture
def controllers(sandbox, real):
    """Call it with the peers that a test needs. Volcano's controllers run at every site."""

    def start(*peers):
        wanted = {"volcano", *peers} if real else set()
        if missing := sorted(wanted - set(catalog.found())):
            pytest.skip(f"needs {', '.join(missing)} in NPUSCHED_PEER_DIR")
        sandbox.start_controllers(wanted)

    return start
