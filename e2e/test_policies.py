"""Weighers, groups, live load and rebalancing."""

import json

import pytest

MOVABLE = {"npusched.io/movable": "true"}
REBALANCE = {"enabled": True, "intervalSeconds": 0.3, "cooldownSeconds": 0}


def group(policy=None, limit=None):
    labels = {"group": "db", "group-policy": policy, "max-per-node": limit}
    return {f"npusched.io/{key}": value for key, value in labels.items() if value}


def places(cluster, name=""):
    return [pod["spec"]["nodeName"] for pod in cluster.bound(name)]


def start(cluster, name, count, **pod):
    for number in range(count):
        cluster.pod(f"{name}-{number}", **pod)
    return cluster.wait(lambda: len(found := places(cluster, name)) == count and found, name)


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def test_soft_anti_affinity_spreads_but_never_refuses(cluster):
    nodes = cluster.add_nodes(3)
    assert sorted(start(cluster, "first", 3, labels=group())) == nodes
    start(cluster, "fourth", 1, labels=group())


def test_a_negative_multiplier_stacks(cluster):
    cluster.configure({"weighers": {"group": {"multiplier": -2}}})
    cluster.add_nodes(3)
    assert len(set(start(cluster, "member", 3, labels=group()))) == 1


def test_hard_anti_affinity_holds_against_the_weighers(cluster):
    nodes = cluster.add_nodes(2)
    start(cluster, "lure", 1, chips=4, spec=on(nodes[0]))
    for number in range(3):
        cluster.pod(f"member-{number}", labels=group("anti-affinity"))
    (event,) = cluster.wait(lambda: cluster.events("member", "Waiting"), "the reason")
    assert "db" in event["message"] and "1" in event["message"]
    assert sorted(places(cluster, "member")) == nodes


def test_the_limit_holds_through_a_restart_between_filter_and_bind(cluster):
    proxy = cluster.proxy("extender")
    nodes = cluster.add_nodes(2)
    cluster.start()
    proxy.kill_before(cluster.extender, method="POST", path="/binding$", nth=2)
    for number in range(5):
        cluster.pod(f"member-{number}", labels=group("Anti-Affinity", "2"))
    cluster.wait(lambda: not cluster.extender.running, "the crash")
    cluster.start()
    cluster.wait(lambda: len(places(cluster)) == 4 and cluster.events("member", "Waiting"))
    cluster.stays(lambda: sorted(places(cluster)) == sorted(nodes * 2), 1)


def test_the_limit_holds_between_members_of_one_gang(cluster):
    nodes = cluster.add_nodes(2, "310p")
    pods = {"resource": "huawei.com/Ascend310P", "pod_labels": group("anti-affinity", "2")}
    impossible = cluster.job("five", 5, 1, **pods)
    cluster.wait(lambda: "db" in cluster.refusals("five"), "the reason")
    assert cluster.metric("extender", "npusched_claims") == 0
    cluster.patch(impossible, {"spec": {"suspend": True}})
    cluster.job("four", 4, 1, **pods)
    assert sorted(seat.node for seat in cluster.running("four", 4).values()) == sorted(nodes * 2)


def test_a_malformed_group_rule_refuses_only_its_pod(cluster):
    cluster.add_nodes(1)
    cluster.pod("bad", labels=group("soft-affinity", "2"))
    start(cluster, "good", 1)
    cluster.wait(lambda: "max-per-node does not apply" in cluster.refusals("bad"), "the reason")


def test_live_load_and_pressure_steer_pods_but_never_stop_them(cluster):
    busy, calm, hot = cluster.add_nodes(3)
    for node, hbm, temperature in ((busy, 70, 50), (calm, 20, 50), (hot, 0, 95)):
        cluster.nodes.load(node, *range(8), hbm=hbm, utilization=-1, temperature=temperature)
    metrics = {"prometheusUrl": cluster.prometheus(), "intervalSeconds": 0.3, "maxAgeSeconds": 3}
    cluster.configure({"metrics": metrics, "pressure": {"forSeconds": 1}})

    def pressured():
        labels = cluster.api.get(f"/api/v1/nodes/{hot}")["metadata"]["labels"]
        return "npusched.io/pressure-thermal" in labels

    cluster.wait(pressured, "the label")
    assert [start(cluster, name, 1, chips=8)[0] for name in "abc"] == [calm, busy, hot]
    shares = json.loads(cluster.pods("a")[0]["metadata"]["annotations"]["npusched.io/shares"])
    assert shares["load"] == pytest.approx(0.5 * 0.8)
    cluster.sandbox.processes.all["prometheus"].kill()
    cluster.running("a")
    cluster.finish("a-0", 0)
    assert start(cluster, "d", 1, chips=8) == [calm]
    cluster.wait(lambda: not pressured(), "stale data to clear the label")


def test_reserved_npus_and_a_prometheus_that_is_wrong(cluster):
    wrong = {"prometheusUrl": cluster.nodes.url, "intervalSeconds": 0.3}
    cluster.configure({"reserved": {"npusPerNode": 1}, "metrics": wrong})
    cluster.add_nodes(1)
    cluster.pod("whole", 8)
    cluster.wait(lambda: "reserved" in cluster.refusals("whole"), "the reason")
    start(cluster, "seven", 1, chips=7)
    cluster.wait(lambda: "no load data" in cluster.log("extender"), "the warning")


def fragment(cluster):
    """Two nodes of two rings, each with one movable job of two NPUs."""
    nodes = cluster.add_nodes(2, "910")
    for name, other in zip(("left", "right"), reversed(nodes), strict=True):
        cordon(cluster, other, True)
        cluster.job(name, 1, 2, MOVABLE)
        cluster.running(name)
        cordon(cluster, other, False)
    return nodes


def cordon(cluster, node, closed):
    cluster.api.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": closed}})


def uids(cluster):
    return {pod["metadata"]["uid"] for pod in cluster.pods()}


def preview(cluster, tmp_path, **rebalance):
    settings = tmp_path / "settings.yaml"
    settings.write_text(json.dumps({"rebalance": rebalance}))
    return json.loads(cluster.cli("rebalance", "--config", settings, "-o", "json").stdout)


def test_one_move_frees_a_node(cluster, tmp_path):
    fragment(cluster)
    before = uids(cluster)
    (move,) = preview(cluster, tmp_path)
    assert (move["gain"], move["parts"]["restart"]) == (2.5, -0.5)
    assert preview(cluster, tmp_path, minGain=3) == []
    assert uids(cluster) == before
    cluster.job("whole", 1, 8)
    cluster.configure({"rebalance": REBALANCE})
    cluster.running("whole")
    assert cluster.running("left")[0].node == cluster.running("right")[0].node
    assert len(before - uids(cluster)) == 1
    cluster.wait(lambda: cluster.metric("operator", "npusched_holds") == 0)
    cluster.says("Rebalanced", "history")
