"""Placement by top-of-rack switch."""

import json

LARGE = {"tor-affinity": "large-model-schema"}


def describe_switches(cluster, *racks):
    address = {
        node["metadata"]["name"]: node["status"]["addresses"][0]["address"]
        for node in cluster.api.items("/api/v1/nodes")
    }
    switches = [
        {
            "tor_id": number,
            "tor_ip": f"10.0.9.{number}",
            "server": [{"server_ip": address[n], "slice_id": i} for i, n in enumerate(rack)],
        }
        for number, rack in enumerate(racks)
    ]
    data = {"tor_info": json.dumps({"version": "1.0", "tor_count": 3, "server_list": switches})}
    meta = {"name": "basic-tor-node-cm", "namespace": "kube-system"}
    cluster.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data})


def test_a_small_gang_stays_under_one_switch(cluster):
    nodes = cluster.add_nodes(5)
    cluster.job("filler", 3, labels=LARGE)
    cluster.wait(lambda: "basic-tor-node-cm" in cluster.refusals("filler"), "the reason")
    describe_switches(cluster, nodes[:2], nodes[2:])
    assert [seat.node for _, seat in sorted(cluster.running("filler", 3).items())] == nodes[2:]


def test_nslb_2_marks_and_publishes_exclusive_and_shared_switches(cluster):
    cluster.configure({"tor": {"nslbVersion": "2.0"}})
    nodes = cluster.add_nodes(9)
    describe_switches(cluster, nodes[:3], nodes[3:6], nodes[6:])
    cluster.job("large", 4, labels=LARGE)
    cluster.running("large", 4)
    marks = [pod["metadata"]["annotations"]["isSharedTor"] for pod in cluster.pods("large")]
    assert marks == ["2", "2", "2", "1"]

    def published():
        found = cluster.config_map("volcano-system", "tor-share-cm", "global-tor-info") or {}
        jobs = [node["JobName"] for switch in found.values() for node in switch["nodes"]]
        return jobs.count(["large"]) == 4 and found

    switches = cluster.wait(published, "the switches' state")
    assert sorted(switch["IsSharedTor"] for switch in switches.values()) == [0, 1, 2]
