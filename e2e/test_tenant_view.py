"""What someone with only the role `view` in one namespace can see, under the chart's own rights."""

import json

import pytest
import yaml

from e2e.release import Release
from npu_sandbox import manifests
from npu_sandbox.client import path_of


def acting_as(cluster, file, user):
    config = yaml.safe_load(cluster.sandbox.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = user
    config["contexts"][0]["context"]["namespace"] = cluster.namespace
    file.write_text(yaml.safe_dump(config))
    return file


@pytest.fixture
def site(bare_cluster, tmp_path):
    """The chart's rights and policies, with the sandbox's operator acting as the chart's."""
    cluster, release = bare_cluster, Release(bare_cluster, tmp_path)
    assert cluster.plane
    release.install({"scheduler": {"replicas": 0}, "operator": {"replicas": 0}})
    account = "system:serviceaccount:npusched:npusched-operator"
    cluster.configure(
        {"queues": {"team": {"deserved": 8, "namespaces": [cluster.namespace]}, "other": {}}},
        kubeconfigs={"operator": acting_as(cluster, tmp_path / "operator", account)},
    )
    cluster.start()
    yield cluster
    cluster.operator.kill()
    release.uninstall()


def test_a_tenant_sees_its_own_jobs_and_no_others(site, tmp_path):
    cluster, next_door = site, f"{site.namespace}-next-door"
    binding = ["rolebinding", "view", "--clusterrole=view", "--user=ada", "-n", cluster.namespace]
    cluster.tool("kubectl", "create", *binding)
    ada = ["--kubeconfig", acting_as(cluster, tmp_path / "ada", "ada")]
    path = path_of("v1", "ConfigMap", cluster.namespace, "npusched-status")

    def overview():
        return (cluster.api.find(path) or {}).get("data", {}).get("overview.txt", "")

    def shown(*arguments):
        done = cluster.cli(*arguments, *ada)
        assert "secret" not in done.stdout and next_door not in done.stdout
        assert all("no operator ran from" in line for line in done.stderr.splitlines())
        return done.stdout

    def refused(*arguments):
        done = cluster.cli(*arguments, *ada, check=False)
        [line] = done.stderr.splitlines()
        assert done.returncode == 1
        return line

    cluster.add_nodes(2)
    cluster.api.ensure_namespace(next_door)
    meta = {"name": "secret", "labels": {"npusched.io/queue": "other"}}
    theirs = cluster.api.create(manifests.bare_pod(meta, manifests.template(8)), next_door)
    cluster.wait(lambda: cluster.get(theirs)["spec"].get("nodeName"), "the job next door")
    cluster.job("train", labels={"fault-scheduling": "force", "fault-retry-times": "1"})
    before = cluster.running("train")
    cluster.finish(before[0].pod)
    cluster.running("train", replacing=before)
    cluster.job("next", 2)
    wanted = ("#1 next", "of another namespace", "start time is", "running again", "used 8")
    cluster.wait(lambda: all(words in overview() for words in wanted), "the status")

    reads = ["get", "configmap", "npusched-status", "-o", "yaml", *ada]
    text = cluster.wait(lambda: cluster.tool("kubectl", *reads, check=False).stdout, "the role")
    assert "Queue team (open)" in text and "secret" not in text
    view = json.loads(shown("queue", "-o", "json"))
    assert [(each["name"], each["used"]) for each in view["queues"]] == [("team", 8)]
    assert [(each["name"], each["position"]) for each in view["waiting"]] == [("next", 1)]
    assert view["source"]["notices"] == []
    assert "1 job of another namespace" in shown("explain", "next")
    assert "pod-failed: running again" in shown("history")
    report = shown("report", "--by", "job")
    assert f"{cluster.namespace}/train" in report and "one namespace's use" in report
    assert "more rights" in refused("status")
    assert f"may not read namespace {next_door}" in refused("explain", f"{next_door}/secret")

    change = {"metadata": {"finalizers": ["example.com/keep"]}, "immutable": True}
    cluster.api.patch(path, change | {"data": {"overview.txt": "forged"}})
    cluster.wait(lambda: "#1 next" in overview(), "the status to be put right")

    cluster.operator.kill()
    lease = path_of("coordination.k8s.io/v1", "Lease", "npusched", "npusched-operator")
    cluster.api.patch(lease, {"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}})
    done = cluster.cli("report", "-o", "json", *ada)
    assert "No operator is running" in done.stderr and json.loads(done.stdout)["gaps"]
