"""The rank table that Ascend Operator builds from our annotations, also for Huawei's samples."""

import json
from pathlib import Path

import pytest
import yaml

from e2e.conformance import kinds
from e2e.conformance.kinds import NAME, SCHEDULER, outcome
from e2e.conformance.steps import break_a_chip, seated
from npu_sandbox.checker import facts
from npu_sandbox.client import path_of

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "jobs"
FAULTS = 5


@pytest.fixture(autouse=True)
def ascend_operator(cluster, controllers):
    controllers("ascend-operator")
    cluster.configure(scheduler_names=(SCHEDULER,))


def rings_config(name):
    """Ascend Operator fills this ConfigMap in, if the user has made it."""
    data = {"hccl.json": '{"status": "initializing"}'}
    meta = {"name": f"rings-config-{name}", "labels": {"ring-controller.atlas": "ascend-910b"}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data}


def by_rank(pods):
    return sorted(pods, key=lambda pod: int(pod["metadata"]["annotations"]["hccl/rankIndex"]))


def rank_table(cluster, name, pods, read=None):
    """Wait for a completed table of exactly these pods."""
    addresses = {pod["status"]["podIP"] for pod in pods}
    read = read or (
        lambda: cluster.config_map(cluster.namespace, f"rings-config-{name}", "hccl.json")
    )

    def completed():
        table = read() or {}
        listed = {server["container_ip"] for server in table.get("server_list", [])}
        return table.get("status") == "completed" and listed == addresses and table

    return cluster.wait(completed, "the rank table")


def assert_correct(cluster, table, pods):
    """It must agree with what the nodes say of themselves, and number the ranks without gaps."""
    expected, rank = [], 0
    for pod in by_rank(pods):
        node = cluster.api.get(path_of("v1", "Node", name=pod["spec"]["nodeName"]))
        chips = json.loads(node["metadata"]["annotations"]["baseDeviceInfos"])
        for chip in sorted(facts.chips(pod)):
            address = node["status"]["addresses"][0]["address"]
            expected.append((address, str(chip), chips[f"Ascend910-{chip}"]["IP"], str(rank)))
            rank += 1
    servers = table["server_list"]
    assert expected == [
        (server["host_ip"], device["device_id"], device["device_ip"], device["rank_id"])
        for server in servers
        for device in server["device"]
    ]
    assert all(server["server_id"] == server["host_ip"] for server in servers)
    assert int(table["server_count"]) == len(pods)


@pytest.mark.parametrize("chips", [8, 2], ids=["whole-nodes", "parts-of-nodes"])
def test_an_ascend_job_gets_a_correct_table(cluster, chips):
    cluster.add_nodes(2, newest=True)
    cluster.create(rings_config(NAME))
    cluster.create(*kinds.ascend_job(kinds.template(chips)))
    pods = seated(cluster)
    assert_correct(cluster, rank_table(cluster, NAME, pods), pods)


def test_a_super_pod_job_gets_table_1_2(cluster, real):
    if not real:
        pytest.skip("the stand-in writes only version 1.0")
    cluster.add_nodes(4, "a3", super_pod_size=2, newest=True)
    cluster.create(rings_config(NAME))
    [job] = kinds.ascend_job(kinds.template(16))
    job["metadata"]["annotations"] = {"sp-block": "32"}
    cluster.create(job)
    pods = seated(cluster)
    table = rank_table(cluster, NAME, pods)
    assert_correct(cluster, table, pods)
    [super_pod] = table["super_pod_list"]
    assert [each["server_id"] for each in super_pod["server_list"]] == [
        pod["status"]["hostIP"] for pod in by_rank(pods)
    ]
    ids = [each["super_device_id"] for server in table["server_list"] for each in server["device"]]
    assert len(set(ids)) == 32


def test_a_950_job_gets_table_2_0(cluster, real):
    if not real:
        pytest.skip("the stand-in writes only version 1.0")
    cluster.add_nodes(2, "950", super_pod_size=2)
    cluster.create(rings_config(NAME))
    pod = kinds.template(0)
    amounts = {"huawei.com/npu": "8"}
    pod["spec"]["containers"][0]["resources"] = {"requests": amounts, "limits": amounts}
    [job] = kinds.ascend_job(pod)
    policy = {"huawei.com/schedule_policy": "chip8-node8-ra64-sp"}
    job["metadata"]["annotations"] = policy | {"sp-block": "16", "ra-block": "16"}
    cluster.create(job)
    chips = [chip for pod in by_rank(seated(cluster)) for chip in sorted(facts.chips(pod))]
    assert sorted(chips) == list(range(16))

    def ranks():
        return cluster.config_map(cluster.namespace, f"rings-config-{NAME}", "hccl.json").get(
            "rank_list"
        )

    listed = cluster.wait(ranks, "the rank table")
    assert [(each["rank_id"], each["device_id"]) for each in listed] == list(enumerate(chips))
    assert len({each["level_list"][0]["rank_addr_list"][0]["addr"] for each in listed}) == 16


def submit_sample(cluster, name, hardware, **labels):
    """Returns the job. Only its namespace is changed."""
    if not SAMPLES.is_dir():
        pytest.skip("needs ../shared")
    cluster.add_nodes(3, hardware, labels=labels, newest=True)
    return cluster.apply(SAMPLES / f"{name}.yaml")[-1]


def test_huaweis_volcano_job_survives_five_chip_faults(cluster):
    job = submit_sample(cluster, "vcjob-910-pangu-train", "910")
    pods = seated(cluster)
    for fault in range(FAULTS + 1):
        pods = break_a_chip(cluster, pods) if fault else pods
        assert_correct(cluster, rank_table(cluster, job["metadata"]["name"], pods), pods)
    status = cluster.get(job)["status"]
    assert not outcome({"status": status}) and not status.get("retryCount")


def test_huaweis_ascend_job_survives_five_chip_faults(cluster):
    """The sample has no ConfigMap for its table, so the test supplies one."""
    cluster.create(rings_config("default-test-pytorch"))
    job = submit_sample(cluster, "acjob-910b8-llama2-train", "910b")
    pods = seated(cluster)
    for fault in range(FAULTS + 1):
        pods = break_a_chip(cluster, pods, whole_gang=False) if fault else pods
        assert_correct(cluster, rank_table(cluster, job["metadata"]["name"], pods), pods)
    assert not outcome(cluster.get(job))
    assert {pod["metadata"]["labels"]["version"] for pod in pods} == {"0"}


def test_huaweis_ascend_job_gets_its_table_as_a_file(cluster, real):
    if not real:
        pytest.skip("the stand-in writes no files")
    job = submit_sample(cluster, "acjob-910b-card-train", "910b-card")
    folder = f"user/mindx-dl/ranktable/{cluster.namespace}.{job['metadata']['name']}"
    file = cluster.sandbox.peers.root("ascend-operator") / folder / "hccl.json"
    pods = seated(cluster)

    def read():
        return yaml.safe_load(file.read_text()) if file.exists() else None

    assert_correct(cluster, rank_table(cluster, "", pods, read), pods)
