"""A node's check, with the chart's own accounts and policies."""

import pytest

from e2e.release import Release
from e2e.test_security import ACCOUNTS, admitted
from npu_sandbox.client import path_of
from npu_sandbox.errors import ApiError

MAIN = {"name": "test", "image": "diagnose", "command": ["sh", "-c", "test '$A' < /dev/null"]}
TEMPLATE = {
    "metadata": {"annotations": {"sandbox.npusched.io/run-seconds": "1"}},
    "spec": {"containers": [MAIN]},
}


@pytest.fixture
def release(bare_cluster, tmp_path):
    if int(bare_cluster.sandbox.api.get("/version")["minor"].rstrip("+")) < 30:
        pytest.skip("needs ValidatingAdmissionPolicy")
    installed = Release(bare_cluster, tmp_path)
    off = {"replicas": 0}
    settings = {"nodeCheck": {"template": TEMPLATE}}
    installed.install({"scheduler": off, "operator": off, "settings": settings})
    yield installed
    installed.uninstall()


def test_a_repaired_node_passes_the_only_pod_that_the_operator_may_create(bare_cluster, release):
    cluster = bare_cluster

    def creates(namespace="npusched", container=None, **spec):
        spec = {"containers": [MAIN | (container or {})]} | spec
        pod = {"metadata": {"name": "other"}, "spec": spec}
        return admitted(
            cluster, f"{ACCOUNTS}-operator", "POST", path_of("v1", "Pod", namespace), pod
        )

    def events():
        items = cluster.api.items(path_of("v1", "Event", "default"))
        return {each["reason"] for each in items if each["involvedObject"].get("name") == name}

    [name] = cluster.add_nodes(1)
    release.run()
    cluster.wait(lambda: not creates(container={"image": "other"}), "the policy to be in force")
    assert creates()
    assert not creates(container={"args": ["more"]})
    assert not creates(container={"securityContext": {"privileged": True}})
    assert not creates(serviceAccountName="npusched-scheduler")
    assert not creates(volumes=[{"name": "root", "hostPath": {"path": "/"}}])
    with pytest.raises(ApiError, match="cannot create"):
        creates(cluster.namespace)

    cluster.nodes.fault(name, "switch")
    cluster.wait(lambda: "Withheld" in events())
    cluster.job("train")
    cluster.nodes.heal()
    cluster.wait(lambda: events() & {"NodeCheckPassed", "NodeCheckRefused"})
    assert "NodeCheckRefused" not in events()
    cluster.running("train")
    shown = cluster.cli("node", name, "--suspect", "fan noise").stdout
    assert "take it last: fan noise" in shown
    cluster.says("Record:", "node", name)
    assert "fan noise" not in cluster.cli("node", name, "--lift").stdout
