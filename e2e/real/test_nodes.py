"""The real nodes themselves: their faults, the exporter, and the checker of their containers."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from e2e.harness.real import SHARED_VOLUME
from e2e.real import steps
from npu_sandbox.client import path_of
from npu_sandbox.errors import ApiError
from npu_sandbox.real import daemonsets

NODES = {"count": 1}
NODE = "node-00"


def reported_faults(cluster):
    report = cluster.config_map("kube-system", f"mindx-dl-deviceinfo-{NODE}", "DeviceInfoCfg")
    faults = json.loads(report["DeviceInfo"]["DeviceList"]["huawei.com/Ascend910-Fault"])
    return {each["npu_name"]: (each["fault_type"], each["fault_level"]) for each in faults}


def readiness(cluster):
    conditions = cluster.node(NODE)["status"]["conditions"]
    return next(each["status"] for each in conditions if each["type"] == "Ready")


def test_the_checker_catches_one_second_of_overlap(bare_cluster):
    """Nothing but npusched keeps a pod off the chips of one that was deleted by force."""
    cluster = bare_cluster
    cluster.waived.add(1)
    spec = {"nodeName": NODE, "volumes": [SHARED_VOLUME], "terminationGracePeriodSeconds": 60}

    def start(name, script):
        mounts = [{"name": "shared", "mountPath": "/shared"}]
        container = {"command": ["sh", "-c", script], "volumeMounts": mounts}
        return cluster.pod(name, 8, spec=spec, container=container)

    old = start("old", "until [ -e /shared/leave ]; do sleep 0.05; done")
    before = cluster.running("old")
    cluster.delete(old)
    cluster.wait(lambda: cluster.events("old", "Killing"), "the kubelet to begin stopping it")
    cluster.delete(old, force=True)
    assert cluster.containers.violations() == []
    start("new", "sleep 1; touch /shared/leave")
    steps.wait_until_ended(cluster, before, 50)
    assert (cluster.nodes.shared / "leave").exists()
    [violation] = cluster.containers.violations()
    assert re.search(
        r"chips \[0, .*7\] of node-00 .* both (old and new|new and old)", str(violation)
    )


def test_the_plugin_reports_each_fault_of_the_driver_and_its_end(bare_cluster):
    cluster = bare_cluster
    expected = {
        "chip": ("CardUnhealthy", "SeparateNPU"),
        "chip-network": ("CardNetworkUnhealthy", "PreSeparateNPU"),
        "chip-subhealth": ("CardUnhealthy", "SubHealthFault"),
        "chip-preseparate": ("CardUnhealthy", "PreSeparateNPU"),
    }
    for chip, kind in enumerate(expected):
        cluster.nodes.fault(NODE, kind, chip)
    by_chip = {f"Ascend910-{chip}": fault for chip, fault in enumerate(expected.values())}
    cluster.wait(lambda: reported_faults(cluster) == by_chip, "every fault", 90)
    cluster.wait(lambda: steps.offered(cluster, NODE) == 6, "allocatable to drop")
    cluster.nodes.heal(NODE)
    cluster.wait(lambda: not reported_faults(cluster), "the faults to end", 150)


@pytest.mark.parametrize(("kind", "status"), [("not-ready", "False"), ("dead", "Unknown")])
def test_a_node_fails_and_comes_back(bare_cluster, kind, status):
    cluster = bare_cluster
    cluster.nodes.fault(NODE, kind)
    cluster.wait(lambda: readiness(cluster) == status, f"Ready to be {status}", 90)
    cluster.nodes.heal(NODE, kind)
    cluster.wait(lambda: readiness(cluster) == "True", "the node to be Ready", 60)


@pytest.mark.skipif(
    not daemonsets.folder_of(daemonsets.EXPORTER), reason="npu-exporter is not in NPUSCHED_PEER_DIR"
)
def test_the_exporter_publishes_the_series_that_npusched_reads(bare_cluster):
    cluster = bare_cluster
    cluster.nodes.run_daemonset(daemonsets.EXPORTER)
    pods = path_of("v1", "Pod", "npu-exporter")
    [pod] = cluster.api.items(pods)
    idle = {"utilization": 0, "temperature": 40, "hbm_used_memory": 0, "hbm_total_memory": 65536}
    expected = {
        (f"npu_chip_info_{name}", str(chip), value)
        for name, value in idle.items()
        for chip in range(8)
    }

    def published():
        try:
            text = cluster.api.get(f"{pods}/{pod['metadata']['name']}:8082/proxy/metrics")
        except ApiError:  # the pod is ready before the exporter listens
            return set()
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return {(each.name, each.labels.get("id"), each.value) for each in samples}

    cluster.wait(lambda: expected <= published(), "the chips' series", 120)
