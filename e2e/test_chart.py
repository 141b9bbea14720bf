"""The chart from install to uninstall, on the oldest and the newest Kubernetes."""

import base64
import re
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from e2e.harness import teardown
from e2e.harness.cluster import Cluster
from e2e.release import NAMESPACE, Release
from npu_sandbox.binaries import OLDEST_KUBERNETES
from npu_sandbox.checker.monitor import Monitor
from npu_sandbox.client import path_of
from npu_sandbox.errors import ApiError
from npu_sandbox.sandbox import Sandbox
from npu_sandbox.standins import crds
from npu_sandbox.standins.objects import holds

ROOT = Path(__file__).parents[1]
VALUES = {
    "monitoring": {"tokenSecret": True},
    "schedulerNames": ["npu-scheduler", "volcano"],
    "settings": {"weighers": {"mine": {"path": "mine:weigh"}}},
    "customWeighers": {"files": {"mine.py": "def weigh(node, request):\n    return 1.0\n"}},
}
URGENT = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "chart-urgent"},
    "value": 1000,
}


def test_on_the_newest_kubernetes(bare_cluster, tmp_path):
    """Huawei's namespace is there already, and Volcano's may be."""
    assert bare_cluster.plane
    live_a_life(bare_cluster, tmp_path)


@pytest.mark.long
def test_on_the_oldest_kubernetes(sandbox, spawn, tmp_path):
    if not sandbox.plane:
        pytest.skip("needs a control plane of its own")
    with (
        paused(sandbox),
        Sandbox(tmp_path / "oldest", OLDEST_KUBERNETES, spawn=spawn) as oldest,
        closing(Monitor(oldest.api.endpoint)) as monitor,
    ):
        cluster = Cluster(oldest, monitor, 1, with_product=False)
        live_a_life(cluster, tmp_path)
        assert not teardown.finish(cluster, passed=True)


def test_the_plain_manifests_are_accepted(bare_cluster):
    for name in ("namespaces", "npusched"):
        file = ROOT / "deploy" / f"{name}.yaml"
        dry_run = "none" if name == "namespaces" else "server"
        bare_cluster.tool("kubectl", "apply", f"--dry-run={dry_run}", "-f", file)


@contextmanager
def paused(sandbox):
    """Two control planes at once would starve a small machine."""
    sandbox.product.kill()
    running = [process for process in sandbox.processes.all.values() if process.running]
    for process in reversed(running):
        process.kill()
    try:
        yield
    finally:
        for process in running:
            process.start()


def live_a_life(cluster, folder, image=None):
    cluster.standins()
    cluster.add_nodes(3)
    cluster.api.ensure_namespace(NAMESPACE)
    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.api.patch(path_of("v1", "Namespace", name=NAMESPACE), {"metadata": {"labels": strict}})
    release = Release(cluster, folder)
    try:
        install_and_upgrade(cluster, release)
        denied = denials(cluster)
        programs = release.run(image)
        fail_a_spent_job(cluster)
        place_recover_and_preempt(cluster)
        running, history = cluster.layout("ascend-job"), cluster.state("train")
        only_the_scraper_reads_metrics(cluster, release)
        assert [release.stop(each) for each in programs if "kube" not in each.name] == [0, 0]
        logs = "".join(cluster.log(program.name) for program in programs)
        assert not re.findall(r".*(?:is forbidden|: 403 ).*", logs)
        assert denials(cluster) == denied
    finally:
        release.uninstall()
    assert not release.find("apps/v1", "Deployment", "operator")
    assert not release.find("rbac.authorization.k8s.io/v1", "ClusterRole", "operator")
    for name in (NAMESPACE, "mindx-dl", "volcano-system"):
        assert cluster.api.get(path_of("v1", "Namespace", name=name))["status"]["phase"] == "Active"
    assert cluster.layout("ascend-job") == running
    assert cluster.state("train")["records"] == history["records"] != []
    assert cluster.records("train")


def install_and_upgrade(cluster, release):
    release.install()
    pods = path_of("v1", "Pod", NAMESPACE)
    cluster.wait(lambda: len(cluster.api.items(pods)) == 4, "pods that pass Pod Security")
    before = release.template("scheduler")
    version = cluster.api.get("/version")["gitVersion"]
    assert before["spec"]["containers"][1]["image"].endswith(f"kube-scheduler:{version}")
    release.upgrade(VALUES)
    assert release.template("scheduler")["metadata"] != before["metadata"]


def place_recover_and_preempt(cluster):
    cluster.job("train", size=2, labels={"fault-scheduling": "force"}, scheduler="volcano")
    before = cluster.running("train", 2)
    assert "mine" in cluster.pods("train")[0]["metadata"]["annotations"]["npusched.io/shares"]
    cluster.nodes.fault(before[0].node, "chip", 3)
    cluster.running("train", 2, replacing=before)
    cluster.wait(lambda: cluster.records("train") and cluster.budget("train"), "published state")
    cluster.nodes.heal()

    cluster.create(URGENT)
    example = (ROOT / "examples" / "ascend-job.yaml").read_text()
    urgent = "        spec:\n          priorityClassName: chart-urgent\n"
    cluster.apply(example.replace("        spec:\n", urgent))
    cluster.running("ascend-job", 2)
    assert not cluster.layout("train")
    groups = path_of(*crds.POD_GROUP, cluster.namespace)
    cluster.wait(lambda: cluster.api.items(groups)[0]["status"]["phase"] == "Running", "PodGroup")


def fail_a_spent_job(cluster):
    options = {"fault-scheduling": "force", "fault-retry-times": "-1"}
    job = cluster.job("spent", size=2, annotations=options)
    cluster.finish(cluster.running("spent", 2)[0].pod)
    cluster.wait(lambda: holds(cluster.get(job), "Failed"), "the Job to fail")


def only_the_scraper_reads_metrics(cluster, release):
    secret = cluster.wait(lambda: release.find("v1", "Secret", "metrics").get("data"), "the token")
    scraper = base64.b64decode(secret["token"]).decode()
    account = path_of("v1", "ServiceAccount", cluster.namespace, "default")
    cluster.wait(lambda: cluster.api.find(account), "the tenant's account")
    tenant = cluster.api.request("POST", f"{account}/token", {"spec": {}})["status"]["token"]

    def status(container, token, path="/metrics"):
        try:
            return release.clients[container](token).get(path) and 200
        except ApiError as error:
            return error.status

    for daemon in ("extender", "operator"):
        assert [status(daemon, token) for token in (None, "forged", tenant)] == [401, 401, 403]
        assert "npusched_data_age_seconds" in release.clients[daemon](scraper).get("/metrics")
    for path in ("/metrics", "/metrics/resources", "/configz", "/debug/pprof/"):
        assert {status("kube-scheduler", token, path) for token in (None, tenant)} == {403}


def denials(cluster):
    """The API server's own count, which also shows a 403 that a program swallowed."""
    pattern = r'^authorization_attempts_total\{result="(\S+)"\} (\S+)'
    counts = dict(re.findall(pattern, cluster.api.get("/metrics"), re.MULTILINE))
    assert counts.pop("allowed")
    return counts
