"""`npusched doctor` on a site that is migrating from Volcano, before and after its repairs."""

import json

from e2e.release import Release
from npu_sandbox import manifests
from npu_sandbox.client import path_of
from npu_sandbox.standins import crds

RBAC = "rbac.authorization.k8s.io/v1"
CONF = """
actions: "enqueue, allocate, backfill"
configurations:
  - name: init-params
    arguments: {"grace-over-time": "120", "useClusterInfoManager": "true"}
"""


def problems(cluster, *options):
    done = cluster.cli("doctor", "-o", "json", *options, check=False)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ready"] else 1)
    found = {}
    for each in report["checks"]:
        if each["status"] in ("warning", "error"):
            assert each["fix"]
            found[each["check"]] = found.get(each["check"], "") + each["message"]
    found.pop("kubernetes", None)  # it depends on the release under test
    return found


def program(kind, name, namespace, script):
    """Its pods name a scheduler that does not exist, and so never start."""
    template = manifests.template(0, scheduler="none")
    template["spec"]["containers"][0] |= {"command": ["sh", "-c"], "args": [script]}
    item = manifests.replicated("Deployment", {"name": name, "namespace": namespace}, 1, template)
    if kind == "DaemonSet":
        del item["spec"]["replicas"]
    return item | {"kind": kind}


def test_a_site_is_told_what_to_fix(bare_cluster, tmp_path):
    cluster, api = bare_cluster, bare_cluster.api
    assert cluster.plane
    cluster.standins()
    _, broken = cluster.add_nodes(2)
    cluster.nodes.pause(broken)
    report = path_of("v1", "ConfigMap", "kube-system", f"mindx-dl-deviceinfo-{broken}")
    good = api.get(report)["data"]
    api.patch(report, {"data": {"DeviceInfoCfg": "{"}})
    default = path_of(*crds.QUEUE, name="default")
    api.delete(default)
    api.ensure_namespace("volcano-system")
    meta = {"name": "volcano-scheduler-configmap"}
    given = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta}
    api.create(given | {"data": {"volcano-scheduler.conf": CONF}}, "volcano-system")
    volcano = cluster.create(program("Deployment", "volcano", cluster.namespace, "/vc-scheduler"))
    plugin = program("DaemonSet", "ascend-device-plugin", "kube-system", "device-plugin")
    plugin = api.create(plugin, "kube-system")
    odd = cluster.pod("odd", labels={"fault-scheduling": "sometimes"}, scheduler="volcano")

    found = problems(cluster)
    assert set(found) == {"schedulers", "queue", "device-plugin", "health", "jobs"}
    assert broken in found["health"] and "fault-scheduling" in found["jobs"]

    values = json.loads(cluster.cli("doctor", "--values", "-o", "json").stdout)
    assert values["settings"]["graceOverTime"] == 120
    release = Release(cluster, tmp_path)
    release.install(values | {"scheduler": {"replicas": 0}, "operator": {"replicas": 0}})
    try:
        cluster.patch(volcano, {"spec": {"replicas": 0}})
        plugin["spec"]["template"]["spec"]["containers"][0]["args"][0] += " -volcanoType=true"
        cluster.patch(plugin, {"spec": plugin["spec"]})
        api.patch(report, {"data": good})
        cluster.delete(odd, force=True)
        assert problems(cluster) == {}

        api.patch(default, {"spec": {"weight": 3}})
        release.upgrade(values | {"scheduler": {"replicas": 0}, "operator": {"replicas": 0}})
        role = path_of(RBAC, "ClusterRole", name="npusched-operator")
        rules = [rule for rule in api.get(role)["rules"] if "delete" not in rule["verbs"]]
        api.patch(role, {"rules": rules})
        assert "delete pods" in problems(cluster)["rights"]

        nobody = cluster.plane.service_account_kubeconfig("npusched", "npusched-scheduler")
        assert "daemonsets" in problems(cluster, f"--kubeconfig={nobody}")["access"]
    finally:
        release.uninstall()
    assert api.get(default)["spec"]["weight"] == 3
    api.patch(default, {"spec": {"weight": 1}})
