"""Every chip is accounted for, whatever happens to pods, reports and connections."""

import json

import pytest

BINDING = {"method": "POST", "path": "/binding$"}


def chips_of(cluster, name):
    (seat,) = cluster.running(name).values()
    return list(seat.chips)


def running(cluster):
    return [pod for pod in cluster.pods() if pod["status"]["phase"] == "Running"]


def report_path(node):
    return f"/api/v1/namespaces/kube-system/configmaps/mindx-dl-deviceinfo-{node}"


def test_sixteen_pods_race_for_eight_chips(cluster):
    cluster.add_nodes(1)
    for number in range(16):
        cluster.pod(f"racer-{number}")
    cluster.wait(lambda: len(running(cluster)) == 8, "eight winners")
    notes = [pod["metadata"]["annotations"] for pod in running(cluster)]
    assert len({note["huawei.com/Ascend910"] for note in notes}) == len(cluster.bound()) == 8
    cluster.wait(
        lambda: all(
            "huawei.com/AscendReal" in p["metadata"]["annotations"] for p in running(cluster)
        )
    )
    for pod in running(cluster):
        note = pod["metadata"]["annotations"]
        assert note["huawei.com/AscendReal"] == note["huawei.com/Ascend910"]


def test_rings_and_faulty_chips(cluster):
    first, second = cluster.add_nodes(2, "910")
    cluster.nodes.fault(first, "chip", 1)
    cluster.nodes.fault(second, "chip-network", 2)
    cluster.job("pair", 2, 4)
    assert [list(seat.chips) for seat in cluster.running("pair", 2).values()] == [[4, 5, 6, 7]] * 2
    cluster.pod("alone", 4)
    assert chips_of(cluster, "alone") == [0, 1, 2, 3]


def test_an_unreadable_annotation_withholds_only_its_node(cluster):
    (node,) = cluster.add_nodes(1)
    pod = cluster.pod("garbled")
    cluster.running("garbled")
    key = "huawei.com/AscendReal"
    good = cluster.wait(lambda: cluster.get(pod)["metadata"]["annotations"].get(key))
    cluster.patch(pod, {"metadata": {"annotations": {key: "seven"}}})
    cluster.add_nodes(1)
    cluster.pod("elsewhere", 8)
    cluster.running("elsewhere")
    cluster.pod("next")
    cluster.wait(lambda: "chips of a pod there are unknown" in cluster.refusals("next"), "why")
    assert "garbled" not in cluster.refusals("next")  # it could be another tenant's
    cluster.patch(pod, {"metadata": {"annotations": {key: good}}})
    assert cluster.running("next")[0].node == node


STALE = {"DeviceList": {"huawei.com/Ascend910": "Ascend910-0"}, "UpdateTime": 1735000000}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{not json", "unreadable DeviceInfoCfg"),
        (json.dumps({"DeviceInfo": STALE}), "device data is over 1800 s old"),
    ],
)
def test_bad_device_data_withholds_only_its_node(cluster, text, reason):
    bad, good = cluster.add_nodes(2)
    cluster.nodes.pause(bad)
    cluster.api.patch(report_path(bad), {"data": {"DeviceInfoCfg": text}})
    cluster.pod("first", 8)
    assert cluster.running("first")[0].node == good
    cluster.pod("second", 8)
    cluster.wait(lambda: reason in cluster.refusals("second"), "the reason")
    cluster.nodes.resume(bad)
    assert cluster.running("second")[0].node == bad


@pytest.mark.parametrize("shape", ["v6", "newest"])
def test_health_from_clusterd(cluster, shape):
    cluster.configure({"health": {"source": "ClusterD"}})
    nodes = cluster.add_nodes(4)
    cluster.nodes.clusterd(shape, shard_size=2)
    cluster.nodes.fault(nodes[0], "node")
    cluster.nodes.fault(nodes[1], "chip", 5)
    cluster.job("pair", 2)
    assert {seat.node for seat in cluster.running("pair", 2).values()} == set(nodes[2:])


def test_a_node_that_stops_advertising_leaves_the_plan(cluster):
    nodes = cluster.add_nodes(3)
    cluster.gang("pair", 2, ranks=[0])
    cluster.wait(lambda: cluster.metric("extender", "npusched_claims") == 2, "the plan")
    none = {"huawei.com/Ascend910": "0"}
    status = {"status": {"capacity": none, "allocatable": none}}
    cluster.api.patch(f"/api/v1/nodes/{nodes[1]}/status", status)
    cluster.gang("pair", 2, ranks=[1])
    assert nodes[1] not in {seat.node for seat in cluster.running("pair", 2, timeout=10).values()}


def test_old_chips_stay_busy_while_a_job_of_the_same_name_terminates(cluster):
    cluster.add_nodes(1)
    slow = {"sandbox.npusched.io/terminate-seconds": "never"}
    job = cluster.job("again", 1, 4, pod_annotations=slow)
    old = cluster.running("again")
    cluster.api.request("DELETE", cluster.path(job), {"propagationPolicy": "Background"})
    cluster.job("again", 1, 4)
    new = cluster.running("again", replacing=old)
    assert set(new[0].chips).isdisjoint(old[0].chips)


def test_a_lost_reply_keeps_the_chips_of_the_bound_pod(cluster):
    proxy = cluster.proxy("extender")
    cluster.add_nodes(1)
    lost = proxy.lose_reply(**BINDING)
    cluster.pod("first", 4)
    cluster.pod("second", 4)
    assert set(chips_of(cluster, "first")).isdisjoint(chips_of(cluster, "second"))
    assert lost.hits == 1
    assert not cluster.events("", "FailedScheduling")


def test_one_stalled_write_holds_nobody_else_up(cluster):
    proxy = cluster.proxy("extender")
    cluster.add_nodes(3)
    stalled = proxy.stall(**BINDING)
    cluster.pod("stuck", 8)
    cluster.wait(lambda: stalled.hits, "the stall")
    cluster.job("pair", 2)
    cluster.running("pair", 2, timeout=10)
    stalled.release()
    cluster.running("stuck")


def test_a_pod_deleted_while_the_watch_is_down_frees_its_chips(cluster):
    proxy = cluster.proxy("extender")
    cluster.configure({"watchTimeoutSeconds": 1})
    cluster.add_nodes(1)
    # Nobody sees its containers end, so its chips are kept for its whole grace period.
    pod = cluster.pod("first", 8, spec={"terminationGracePeriodSeconds": 1})
    cluster.running("first")
    expired = proxy.refuse(410, method="GET", path=r"/pods\?", times=None)
    cluster.wait(lambda: expired.hits, "the watch to be refused")
    cluster.delete(pod)
    cluster.wait(lambda: not cluster.get(pod), "the pod to go")
    expired.release()
    cluster.pod("second", 8)
    cluster.running("second")


def test_nothing_is_placed_until_everything_is_loaded(cluster):
    proxy = cluster.proxy("extender")
    (node,) = cluster.add_nodes(1)
    cluster.nodes.fault(node, "chip", 0)
    cluster.extender.kill()
    slow = proxy.stall(method="GET", path="kube-system/configmaps", times=None)
    cluster.extender.start(wait=False)
    cluster.pod("early")
    cluster.wait(lambda: "not loaded yet" in cluster.refusals("early"), "the refusal")
    slow.release()
    assert chips_of(cluster, "early") != [0]
