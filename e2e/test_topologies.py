"""Nested topology rules, the newest hardware, and the Kubernetes rules that we model."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "shared" / "cases"
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="needs ../shared")
NPU, POLICY = "huawei.com/npu", "huawei.com/schedule_policy"
CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-{}-configuration"
SHARE = "huawei.com/scheduler.softShareDev."


def nodes_of(seats):
    return [seat.node for _, seat in sorted(seats.items())]


def notes(pod):
    return pod["metadata"]["annotations"]


@needs_cases
def test_a_rack_block_shares_a_rack_and_gets_both_chip_ids(cluster):
    cluster.standins()
    cluster.configure(scheduler_names=("volcano", "default-scheduler"))
    nodes = cluster.add_nodes(4, "950", super_pod_size=4, racks=[0, 1, 0, 1])
    cluster.apply(CASES / "rack-block.yaml")
    assert nodes_of(cluster.running("rack", 2)) == [nodes[0], nodes[2]]
    (pod,) = (each for each in cluster.pods() if each["spec"]["nodeName"] == nodes[2])
    assert notes(pod)[NPU] == ",".join(f"npu-{chip}" for chip in range(8))
    assert notes(pod)["huawei.com/AscendReal"] == ",".join(f"npu-{chip}" for chip in range(8, 16))
    server = json.loads(notes(pod)[CONFIGURATION.format("npu")])
    node = cluster.api.find(f"/api/v1/nodes/{nodes[2]}")
    infos = json.loads(notes(node)["baseDeviceInfos"])
    assert server["host_ip"] == server["server_ip"] == node["status"]["addresses"][0]["address"]
    assert (server["rack_id"], server["server_index"]) == (0, notes(node)["serverIndex"])
    assert [(each["device_id"], each["levelList"]) for each in server["devices"]] == [
        (str(chip), infos[f"npu-{chip}"]["levelList"]) for chip in range(8, 16)
    ]


@needs_cases
def test_a_super_pod_job_without_a_block_waits_for_one_super_pod(cluster):
    cluster.standins()
    cluster.configure(scheduler_names=("volcano", "default-scheduler"))
    _, second = cluster.add_nodes(2, "a3", super_pod_size=1)
    cluster.apply(CASES / "super-pod-without-block.yaml")
    cluster.wait(lambda: "within one super-pod" in cluster.refusals("nosp"), "the reason")
    (third,) = cluster.add_nodes(1, "a3", super_pod=1)
    assert nodes_of(cluster.running("nosp", 2)) == [second, third]


def test_pods_that_share_a_950_node_get_different_chips(cluster):
    cluster.add_nodes(1, "950", super_pod=0, rack_slot=3)
    for name in ("first", "second"):
        cluster.pod(name, 2, annotations={POLICY: "chip8-node8-ra64-sp"}, resource=NPU)
        cluster.running(name)
    assert [(notes(pod)[NPU], notes(pod)["huawei.com/AscendReal"]) for pod in cluster.pods()] == [
        ("npu-0,npu-1", "npu-24,npu-25"),
        ("npu-2,npu-3", "npu-26,npu-27"),
    ]


def test_soft_shares_pack_and_ordinary_pods_stay_away(cluster):
    cluster.add_nodes(1, "soft-share")
    cluster.pod("whole", 1)
    for name, cores in {"a": 60, "b": 50, "c": 40}.items():
        labels = {f"{SHARE}aicoreQuota": str(cores), f"{SHARE}hbmQuota": "4000"}
        labels[f"{SHARE}policy"] = "elastic"
        cluster.pod(name, cores, labels, {POLICY: "chip1-softShareDev"})
        cluster.wait(lambda name=name: cluster.pods(name)[0]["status"]["phase"] == "Running", name)
    chips = [notes(pod)["huawei.com/Ascend910"] for pod in cluster.bound()]
    assert chips == ["Ascend910-0", "Ascend910-1", "Ascend910-0"]
    cluster.wait(lambda: "only soft-share jobs" in cluster.refusals("whole"), "the reason")


def test_an_urgent_multilevel_job_preempts_within_one_domain(cluster):
    levels = {"level1": {"label": "pod"}, "level2": {"label": "spine"}}
    cluster.configure({"topologies": json.dumps({"default": levels})})
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    cluster.api.create(urgent | {"metadata": {"name": cluster.prefix}})
    cluster.add_nodes(1, labels={"pod": "x", "spine": "A"})
    cluster.add_nodes(1, labels={"pod": "y"})
    pair = cluster.add_nodes(2, labels={"pod": "y", "spine": "A"})
    cluster.pod("small", 1, spec={"nodeSelector": {"kubernetes.io/hostname": pair[0]}})
    cluster.running("small")
    asks = {POLICY: "multilevel", "huawei.com/affinity-config": "level1=2"}
    cluster.job("urgent", 2, annotations=asks, spec={"priorityClassName": cluster.prefix})
    assert sorted(nodes_of(cluster.running("urgent", 2))) == pair


def test_a_pod_group_keeps_to_a_hyper_node(cluster):
    cluster.standins()
    nodes = cluster.add_nodes(3) + cluster.add_nodes(1, labels={"leaf": "b"})

    def hyper_node(name, tier, kind, *selectors):
        spec = {"tier": tier, "members": [{"type": kind, "selector": s} for s in selectors]}
        item = {"apiVersion": "topology.volcano.sh/v1alpha1", "kind": "HyperNode", "spec": spec}
        cluster.api.create(item | {"metadata": {"name": f"{cluster.prefix}-{name}"}})

    hyper_node("a", 1, "Node", {"exactMatch": {"name": nodes[1]}})
    hyper_node("b", 1, "Node", {"labelMatch": {"matchLabels": {"leaf": "b"}}})
    spec = {"minMember": 2, "networkTopology": {"mode": "hard", "highestTierAllowed": 2}}
    group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "spec": spec}
    cluster.create(group | {"metadata": {"name": "near"}})
    cluster.job("near", 2, pod_annotations={"scheduling.k8s.io/group-name": "near"})
    cluster.wait(lambda: "within one HyperNode" in cluster.refusals("near"), "the reason")
    hyper_node("spine", 2, "HyperNode", {"regexMatch": {"pattern": "-[ab]$"}})
    assert sorted(nodes_of(cluster.running("near", 2))) == [nodes[1], nodes[3]]


def test_gangs_with_pod_affinity_and_spread_start(cluster):
    zones = {}
    for zone, size in {"a": 2, "b": 2, "c": 6}.items():
        zones |= dict.fromkeys(cluster.add_nodes(size, labels={"zone": zone}), zone)

    def term(name):
        return {"topologyKey": "zone", "labelSelector": {"matchLabels": {"job-name": name}}}

    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term("near")]}}
    cluster.job("near", 4, spec={"affinity": near})
    assert [zones[name] for name in nodes_of(cluster.running("near", 4))] == ["c"] * 4
    spread = term("apart") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    cluster.job("apart", 6, spec={"topologySpreadConstraints": [spread]})
    assert sorted(zones[name] for name in nodes_of(cluster.running("apart", 6))) == list("aabbcc")


def test_nodes_that_cannot_be_trusted_are_withheld(cluster):
    cluster.add_nodes(1, annotations={"NodeHealthyStatus": "UnHealthy"})
    (both,) = cluster.add_nodes(1)
    pool = {"name": both, "generation": 1, "resourceSliceCount": 1}
    spec = {
        "driver": "npu.huawei.com",
        "nodeName": both,
        "pool": pool,
        "devices": [{"name": "npu-0"}],
    }
    item = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "spec": spec}
    published = cluster.api.create(item | {"metadata": {"name": both}})
    cluster.says("through DRA", "status")
    cluster.pod("train", 8)
    cluster.wait(lambda: "through DRA" in cluster.refusals("train"), "the reason")
    assert "ClusterD marks it" in cluster.refusals("train")
    cluster.delete(published)
    assert cluster.running("train")[0].node == both


def test_a_pod_with_a_resource_claim_is_left_to_kube_scheduler(cluster):
    _, node = cluster.add_nodes(2, "cpu")
    api = {"apiVersion": "resource.k8s.io/v1"}
    cluster.api.create(
        api | {"kind": "DeviceClass", "metadata": {"name": cluster.prefix}, "spec": {}}
    )
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    offer = {
        "driver": "npu.huawei.com",
        "nodeName": node,
        "pool": pool,
        "devices": [{"name": "npu-0"}],
    }
    cluster.api.create(api | {"kind": "ResourceSlice", "metadata": {"name": node}, "spec": offer})
    asks = {
        "devices": {"requests": [{"name": "npu", "exactly": {"deviceClassName": cluster.prefix}}]}
    }
    cluster.create(api | {"kind": "ResourceClaim", "metadata": {"name": "chip"}, "spec": asks})
    cluster.pod("dra", 0, spec={"resourceClaims": [{"name": "npu", "resourceClaimName": "chip"}]})
    (pod,) = cluster.wait(lambda: cluster.bound("dra"), "the pod to be bound")
    assert pod["spec"]["nodeName"] == node


def test_room_that_a_resize_frees_is_used(cluster):
    def asking(cpu, **limits):
        resources = {"requests": {"cpu": cpu}, "limits": limits}
        return {"containers": [{"name": "ascend", "image": "trainer", "resources": resources}]}

    def report(pod, cpu):
        """As a kubelet that can resize does, which the simulated one cannot."""
        (status,) = pod["status"]["containerStatuses"]
        statuses = [status | {"resources": {"requests": {"cpu": cpu}}}]
        cluster.api.patch(
            f"{cluster.path(pod)}/status", {"status": {"containerStatuses": statuses}}
        )

    cluster.add_nodes(2)
    for name in ("a", "b"):
        cluster.pod(name, 0, spec=asking("150"))
    cluster.running("", 2)
    cluster.job("train", 2, spec=asking("100", **{"huawei.com/Ascend910": "8"}))
    cluster.wait(lambda: cluster.refusals("train"), "the gang to wait")
    for pod in cluster.bound():
        report(pod, "150")
        cluster.api.patch(f"{cluster.path(pod)}/resize", {"spec": asking("20")})
        report(pod, "20")
    cluster.running("train", 2)


def test_a_hot_switch_backup_joins_the_old_pods_super_pod(cluster):
    cluster.waived.add(2)  # for a while, two pods have one rank
    nodes = cluster.add_nodes(3, "a3", super_pod=0)
    labels, blocks = {"subHealthyStrategy": "hotSwitch"}, {"sp-block": "16"}
    cluster.gang("train", 2, 16, labels, blocks)
    assert nodes_of(cluster.running("train", 2)) == nodes[:2]
    cluster.add_nodes(4, "a3", super_pod=1)
    marks = blocks | {"podType": "backup", "backupSourcePodName": "train-1"}
    marks |= {"hccl/rankIndex": "1", "npusched.io/gang-size": "2"}
    cluster.pod("hot", 16, labels | {"npusched.io/gang": "train"}, marks)
    (backup,) = cluster.wait(lambda: cluster.bound("hot"), "the backup to be bound")
    assert (backup["spec"]["nodeName"], notes(backup)["super-pod-rank"]) == (nodes[2], "1")
