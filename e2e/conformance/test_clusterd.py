"""With the default `health.source`, ClusterD's view of the chips counts while it runs."""

import json
import time

import pytest

from e2e.conformance.kinds import KINDS, SCHEDULER
from e2e.conformance.steps import break_a_chip, seated
from npu_sandbox.client import path_of

RECOVERS = {"fault-scheduling": "force"}


@pytest.fixture
def pods(cluster, controllers, real):
    """An AscendJob's pods, once ClusterD has reported on their nodes."""
    controllers("clusterd", "ascend-operator")
    cluster.configure(scheduler_names=(SCHEDULER,))
    nodes = cluster.add_nodes(3, newest=True)
    if not real:
        cluster.nodes.clusterd("newest")
    cluster.wait(lambda: all(node in reported(cluster) for node in nodes), "ClusterD's report")
    cluster.create(*KINDS["AscendJob"].manifests(labels=RECOVERS))
    yield seated(cluster)
    if real:  # ClusterD leaves its last word behind, which later tests would have to outlast
        controllers()
        shards = path_of("v1", "ConfigMap", "mindx-dl")
        cluster.sandbox.api.delete(shards, labelSelector="mx-consumer-volcano=true")


def reported(cluster):
    return json.dumps(cluster.config_map("mindx-dl", *["cluster-info-device-0"] * 2))


def test_a_chip_fault_arrives_through_clusterd(cluster, pods):
    node = pods[-1]["spec"]["nodeName"]
    assert node not in {pod["spec"]["nodeName"] for pod in break_a_chip(cluster, pods)}


def test_a_fault_that_only_clusterd_knows_moves_the_job(cluster, pods, real):
    if not real:
        pytest.skip("the simulated ClusterD takes no public faults")
    node, now = pods[-1]["spec"]["nodeName"], int(time.time() * 1000)
    fault = {"faultId": f"fault-{now}", "faultType": "NPU", "faultCode": "220001001"}
    fault |= {
        "faultTime": now,
        "assertion": "occur",
        "influence": [{"nodeName": node, "deviceIds": [0]}],
    }
    report = {"id": f"report-{now}", "timestamp": now, "version": "1.0"}
    report |= {"resource": "CCAE", "faults": [fault]}
    meta = {"name": "public-fault", "labels": {"mc-consumer-publicfault": "true"}}
    data = {"PublicFault": json.dumps(report)}
    cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data})
    assert node not in {pod["spec"]["nodeName"] for pod in seated(cluster, replacing=pods)}
