"""What kube-scheduler, and anyone else who calls the extender, can rely on."""

import json
import urllib.error
import urllib.request

import pytest


def post(cluster, verb, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{cluster.url('extender')}/{verb}", data, timeout=20) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_malformed_bodies_are_refused_with_the_cause(cluster):
    pod = {
        "metadata": {"name": "x"},
        "spec": {"containers": [{"resources": {"limits": {"cpu": "?"}}}]},
    }
    cases = [
        ("filter", b"{", "not JSON"),
        ("filter", b"\xff\xfe", "not JSON"),
        ("filter", [], "the body: should be an object"),
        ("filter", {"NodeNames": []}, "Pod: Field required"),
        ("filter", {"Pod": {}}, "neither NodeNames nor Nodes"),
        ("filter", {"Pod": {}, "NodeNames": []}, "not a valid pod"),
        ("filter", {"Pod": pod, "NodeNames": []}, "not a valid pod"),
        ("prioritize", {"Pod": {}, "NodeNames": [7]}, "NodeNames.0"),
        ("prioritize", {"Pod": {}, "Nodes": {"items": [{}]}}, "Nodes.metadata"),
        ("bind", {"PodName": "x"}, "PodNamespace"),
    ]
    for verb, body, cause in cases:
        status, answer = post(cluster, verb, body)
        assert status == 400 and cause in answer["Error"], (body, answer)
    call = {"PodName": "ghost", "PodNamespace": "default", "PodUID": "1", "Node": "n"}
    assert "there is no pod default/ghost" in post(cluster, "bind", call)[1]["Error"]


def test_both_forms_of_offer_are_served(cluster):
    used, empty, broken = cluster.add_nodes(3)
    cluster.pod("resident", 2, spec={"nodeSelector": {"kubernetes.io/hostname": used}})
    cluster.nodes.fault(broken, "node")
    cluster.running("resident")
    pod = cluster.pod("asked", 2, scheduler="by-hand")
    nodes = {"items": cluster.api.items("/api/v1/nodes")}
    _, full = post(cluster, "filter", {"Pod": pod, "Nodes": nodes})
    assert [node["metadata"]["name"] for node in full["Nodes"]["items"]] == [used, empty]
    _, short = post(cluster, "filter", {"Pod": pod, "NodeNames": [used, empty, broken]})
    assert short["NodeNames"] == [used, empty]
    assert short["FailedNodes"] == {broken: "npusched: NodeD reports UnHealthy"}
    _, scores = post(cluster, "prioritize", {"Pod": pod, "NodeNames": [used, empty]})
    assert scores == [{"Host": used, "Score": 10}, {"Host": empty, "Score": 0}]
    meta = pod["metadata"]
    call = {"PodName": "asked", "PodNamespace": meta["namespace"], "PodUID": meta["uid"]}
    assert post(cluster, "bind", call | {"Node": empty}) == (200, {"Error": ""})
    assert cluster.running("asked")[0].node == empty


def test_a_changed_config_map_alone_wakes_a_gang(cluster):
    nodes = cluster.add_nodes(2)
    cluster.nodes.fault(nodes[0], "chip-network", 3)
    cluster.job("pair", 2)
    cluster.wait(lambda: "network" in cluster.refusals("pair"), "the reason")
    cluster.nodes.heal(nodes[0])
    cluster.running("pair", 2, timeout=8)


def test_the_few_nodes_that_suit_are_found_among_many(cluster):
    # kube-scheduler would stop looking at 100 feasible nodes.
    cluster.add_nodes(240, "a3", super_pod_size=1)
    suitable = cluster.add_nodes(4, "a3", super_pod_size=4, super_pod=500)
    cluster.job("block", 4, 16, annotations={"sp-block": "64"})
    assert {seat.node for seat in cluster.running("block", 4).values()} == set(suitable)
    for number in range(3):
        cluster.pod(f"small-{number}", 2)
        cluster.running(f"small-{number}")
    assert len({pod["spec"]["nodeName"] for pod in cluster.bound("small")}) == 1


@pytest.mark.parametrize("loaded", [0, 1])
def test_built_in_scores_break_our_ties(cluster, loaded):
    nodes = cluster.add_nodes(2)
    cpus = cluster.api.get(f"/api/v1/nodes/{nodes[loaded]}")["status"]["allocatable"]["cpu"]
    hog = {"name": "hog", "image": "hog", "resources": {"requests": {"cpu": int(cpus) - 1}}}
    cluster.pod("hog", 0, spec={"containers": [hog], "nodeName": nodes[loaded]})
    cluster.wait(lambda: cluster.pods("hog")[0]["status"]["phase"] == "Running", "the hog")
    cluster.pod("light", 2)
    assert cluster.running("light")[0].node == nodes[1 - loaded]


def test_pods_without_npus_pass_through(cluster):
    cluster.add_nodes(1, "cpu")
    cluster.deployment("web", 2, 0)
    cluster.wait(lambda: len(cluster.bound("web")) == 2, "both pods")
