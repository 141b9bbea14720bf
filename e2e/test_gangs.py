"""Gangs start whole or not at all, on well-connected chips."""

import json

BINDING = {"method": "POST", "path": "/binding$"}
SP_64 = {"sp-block": "64"}


def nodes_of(layout):
    return {seat.node for seat in layout.values()}


def super_pods(cluster, name):
    """Rank -> the physical super-pod that the device plugin reports for its node."""

    def of(node):
        report = cluster.config_map("kube-system", f"mindx-dl-deviceinfo-{node}", "DeviceInfoCfg")
        return report["SuperPodID"]

    return {rank: of(seat.node) for rank, seat in cluster.layout(name).items()}


def test_pods_get_what_the_device_plugin_and_rank_table_read(cluster):
    cluster.add_nodes(2)
    cluster.job("train", 2)
    cluster.running("train", 2)
    for pod in cluster.pods("train"):
        notes = pod["metadata"]["annotations"]
        chips = ",".join(f"Ascend910-{chip}" for chip in range(8))
        assert notes["huawei.com/Ascend910"] == notes["huawei.com/AscendReal"] == chips
        assert notes["hccl/rankIndex"] == notes["batch.kubernetes.io/job-completion-index"]
        assert (notes["distributed-job"], notes["npusched.io/format"]) == ("true", "1")
        assert len(notes["predicate-time"]) == 19
        server = json.loads(notes["ascend.kubectl.kubernetes.io/ascend-910-configuration"])
        assert server["pod_name"] == pod["metadata"]["name"]
        assert [device["device_id"] for device in server["devices"]] == list("01234567")
        assert set(json.loads(notes["npusched.io/shares"])) >= {"pack", "group", "load", "pressure"}


def test_neither_pod_binds_until_a_second_node_frees(cluster):
    cluster.add_nodes(2)
    cluster.pod("squatter", 8)
    cluster.running("squatter")
    cluster.job("pair", 2)
    cluster.wait(lambda: cluster.events("pair", "Waiting"), "a reason")
    assert not cluster.bound("pair")
    cluster.finish("squatter", 0)
    cluster.running("pair", 2)


def test_interleaved_gangs_start_one_after_the_other(cluster):
    cluster.add_nodes(4)
    for rank in range(3):
        cluster.gang("first", 3, ranks=[rank])
        cluster.gang("second", 3, ranks=[rank])
    cluster.running("first", 3)
    cluster.wait(lambda: cluster.events("second", "Waiting"), "a reason")
    assert not cluster.bound("second")
    for rank in range(3):
        cluster.finish(f"first-{rank}", 0)
    cluster.running("second", 3)


def test_an_incomplete_gang_gives_its_nodes_up_and_says_so(cluster):
    cluster.configure({"barrier": {"timeoutSeconds": 1}})
    cluster.add_nodes(3)
    cluster.gang("late", 3, ranks=[0, 1])
    cluster.wait(lambda: "2 of 3 pods exist" in cluster.refusals("late"), "the reason")
    cluster.pod("small", 8)
    cluster.running("small")
    cluster.finish("small", 0)
    cluster.gang("late", 3, ranks=[2])
    cluster.running("late", 3)


def test_a_planned_node_that_is_tainted_is_replaced(cluster):
    nodes = cluster.add_nodes(4)
    cluster.gang("train", 3, ranks=[0])
    cluster.wait(lambda: cluster.metric("extender", "npusched_claims") == 3, "the plan")
    taints = [{"key": "repair", "effect": "NoSchedule"}]
    cluster.api.patch(f"/api/v1/nodes/{nodes[1]}", {"spec": {"taints": taints}})
    cluster.gang("train", 3, ranks=[1, 2])
    assert nodes_of(cluster.running("train", 3, timeout=10)) == set(nodes) - {nodes[1]}


def test_members_keep_their_own_selectors_also_when_one_is_replaced(cluster):
    (cpu,) = cluster.add_nodes(1, "cpu")
    (master,) = cluster.add_nodes(1, labels={"role": "master"})
    workers = cluster.add_nodes(2, labels={"role": "worker"})
    gang = {"labels": {"npusched.io/gang": "mixed"}}

    def member(name, chips, selector, rank=None):
        notes = {"npusched.io/gang-size": "4"} | ({"hccl/rankIndex": rank} if rank else {})
        return cluster.pod(name, chips, annotations=notes, spec={"nodeSelector": selector}, **gang)

    def places():
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in cluster.bound()}

    member("worker-1", 8, {"role": "worker"}, "1")
    member("worker-2", 8, {"role": "worker"}, "2")
    leader = member("master", 4, {"role": "master"}, "0")
    member("launcher", 0, {"kubernetes.io/hostname": cpu})
    cluster.wait(lambda: len(places()) == 4, "the gang")
    assert (places()["launcher"], places()["master"]) == (cpu, master)
    assert {places()["worker-1"], places()["worker-2"]} == set(workers)
    cluster.delete(leader)
    cluster.wait(lambda: not cluster.get(leader), "the master to go")
    member("master", 4, {"role": "master"}, "0")
    assert cluster.wait(lambda: places().get("master"), "its replacement") == master


def test_a_deployment_scales_and_rolls(cluster):
    cluster.add_nodes(7)
    deployment = cluster.deployment("serve", 4, labels={"ring-controller.atlas": "ascend-910b"})
    before = cluster.running("serve", 4)
    cluster.patch(deployment, {"spec": {"replicas": 6}})
    scaled = cluster.running("serve", 6)
    assert sorted(scaled) == list(range(6))
    assert all(scaled[rank] == seat for rank, seat in before.items())
    cluster.patch(deployment, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    assert sorted(cluster.running("serve", 6, replacing=scaled)) == list(range(6))


def test_a_gang_that_starts_pods_one_by_one_is_refused_with_the_fix(cluster):
    cluster.add_nodes(2)
    cluster.apply("""
        apiVersion: apps/v1
        kind: StatefulSet
        metadata: {name: ordered, labels: {ring-controller.atlas: ascend-910b}}
        spec:
          replicas: 2
          selector: {matchLabels: {app: ordered}}
          template:
            metadata: {labels: {app: ordered}}
            spec:
              schedulerName: npu-scheduler
              containers: [{name: a, image: a, resources: {limits: {huawei.com/Ascend910: 8}}}]
    """)
    cluster.wait(lambda: "set it to Parallel" in cluster.refusals("ordered"), "the fix")


def test_gated_and_suspended_jobs_claim_nothing_until_let_in(cluster):
    cluster.add_nodes(4)
    suspended = cluster.job("quota", 2, job_spec={"suspend": True})
    gated = cluster.gang("gated", 2, spec={"schedulingGates": [{"name": "example.com/quota"}]})
    cluster.job("free", 4)
    cluster.running("free", 4)
    for pod in cluster.pods("free"):
        cluster.finish(pod["metadata"]["name"], 0)
    cluster.patch(suspended, {"spec": {"suspend": False}})
    for pod in gated:
        cluster.patch(pod, {"spec": {"schedulingGates": None}})
    cluster.running("quota", 2)
    cluster.running("gated", 2)


def test_shuffled_ranks_share_super_pods_and_a_replacement_rejoins_its_block(cluster):
    cluster.add_nodes(15, "a3", super_pod_size=5)
    shuffled = [7, 10, 2, 9, 0, 11, 4, 1, 8, 3, 6, 5]
    pods = dict(zip(shuffled, cluster.gang("big", 12, 16, None, SP_64, shuffled), strict=True))
    layout, homes = cluster.running("big", 12), super_pods(cluster, "big")
    assert [int(layout[rank].block) for rank in range(12)] == [rank // 4 for rank in range(12)]
    assert all(homes[rank] == homes[rank - rank % 4] for rank in range(12))
    cluster.extender.kill()
    cluster.scheduler.kill()
    cluster.delete(pods[10])
    cluster.nodes.fault(layout[10].node, "node-preseparate")
    cluster.start()
    cluster.wait(lambda: not cluster.get(pods[10]), "rank 10 to go")
    cluster.gang("big", 12, 16, None, SP_64, [10])
    again = cluster.running("big", 12)
    assert (again[10].block, super_pods(cluster, "big")) == ("2", homes)
    assert again[10].node != layout[10].node


def test_two_blocks_in_one_super_pod_keep_their_own_numbers(cluster):
    cluster.add_nodes(2, "a3", super_pod_size=2)
    cluster.job("pair", 2, 16, annotations={"sp-block": "16"})
    assert {rank: seat.block for rank, seat in cluster.running("pair", 2).items()} == {
        0: "0",
        1: "1",
    }


def test_killing_the_extender_in_the_barrier_loses_nothing(cluster):
    cluster.add_nodes(4)
    cluster.gang("train", 4, ranks=[0, 1])
    cluster.wait(lambda: cluster.metric("extender", "npusched_claims") == 4, "the plan")
    cluster.extender.kill()
    cluster.gang("train", 4, ranks=[2, 3])
    cluster.start()
    cluster.running("train", 4)


def test_a_gang_half_bound_by_a_crash_is_completed(cluster):
    proxy = cluster.proxy("extender")
    cluster.add_nodes(6, "a3", super_pod_size=3)
    cluster.start()
    proxy.kill_after(cluster.extender, **BINDING)
    proxy.refuse(500, times=None, **BINDING)
    cluster.job("train", 4, 16, annotations={"sp-block": "32"})
    cluster.wait(lambda: not cluster.extender.running, "the crash")
    assert len(cluster.bound("train")) == 1
    proxy.restore()
    cluster.start()
    cluster.running("train", 4)
    homes = super_pods(cluster, "train")
    assert (homes[0], homes[2]) == (homes[1], homes[3])


def test_a_half_bound_gang_that_cannot_be_completed_is_rolled_back(cluster):
    cluster.configure({"barrier": {"rollbackSeconds": 2}})
    proxy = cluster.proxy("extender")
    nodes = cluster.add_nodes(2)
    refusing = proxy.refuse(403, nth=2, times=None, **BINDING)
    cluster.job("train", 2)
    (first,) = cluster.wait(lambda: refusing.hits and cluster.bound("train"), "half a gang")
    (other,) = set(nodes) - {first["spec"]["nodeName"]}
    cluster.nodes.fault(other, "chip", 0)
    cluster.wait(lambda: not cluster.get(first), "the roll-back")
    assert cluster.wait(lambda: cluster.events("train", "RolledBack"), "the Event")
    refusing.release()
    cluster.nodes.heal(other)
    cluster.running("train", 2)
