"""Huawei's own job files, unchanged, and the hardware that they do not cover."""

import json
from pathlib import Path

import pytest
import yaml

SAMPLES = Path(__file__).parents[2] / "shared" / "samples" / "jobs"

# File -> the hardware it is written for, and how many pods it makes.
JOBS = {
    "deploy-310-infer": ("310", 1),
    "deploy-310p-soc-infer": ("310p-soc", 1),
    "deploy-910-train": ("910", 1),
    "job-310-infer": ("310", 1),
    "vcjob-310p-dynamic-infer": ("310p-dynamic", 1),
    "vcjob-910b8-infer": ("910b", 1),
    "vcjob-910-card-train": ("910-card", 1),
    "vcjob-910b16-train": ("910b-16", 1),
    "vcjob-910-pangu-train": ("910", 2),
    "acjob-310p-duo-infer": ("310p-duo", 1),
    "acjob-910b-card-train": ("910b-card", 2),
    "acjob-910-mindspore-train": ("910", 3),
    "acjob-superpod-pytorch-train": ("a3", 2),
    "acjob-superpod-single-train": ("a3", 1),
    "acjob-910b8-llama2-train": ("910b", 2),
    "acjob-910b16-tensorflow-train": ("910b-16", 2),
    "acjob-910b8-mindie-infer": ("910b", 2),
}


def selectors(value):
    """The node labels that a manifest asks for, which an administrator would have set."""
    if isinstance(value, dict):
        found = dict(value.get("nodeSelector") or {})
        return found | selectors(list(value.values()))
    parts = value if isinstance(value, list) else []
    return {key: text for part in parts for key, text in selectors(part).items()}


def running(cluster):
    return [pod for pod in cluster.pods() if pod["status"]["phase"] == "Running"]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs ../shared")
@pytest.mark.parametrize("name", JOBS)
def test_huaweis_sample_is_placed(cluster, name):
    assert {path.stem for path in SAMPLES.glob("*.yaml")} == set(JOBS)
    (hardware, size), path = JOBS[name], SAMPLES / f"{name}.yaml"
    cluster.standins()
    # One sample names no scheduler at all.
    cluster.configure(scheduler_names=("volcano", "default-scheduler"))
    labels = selectors(list(yaml.safe_load_all(path.read_text())))
    cluster.add_nodes(2, hardware, labels=labels, super_pod_size=2 if hardware == "a3" else None)
    cluster.apply(path)
    cluster.wait(lambda: len(running(cluster)) == size, f"{size} pods to run")
    assert all("npusched.io/format" in pod["metadata"]["annotations"] for pod in cluster.pods())
    groups = f"/apis/scheduling.volcano.sh/v1beta1/namespaces/{cluster.namespace}/podgroups"
    cluster.wait(lambda: all(g["status"]["phase"] == "Running" for g in cluster.api.items(groups)))


def test_dynamic_vnpus_share_a_chip(cluster):
    cluster.add_nodes(1, "310p-dynamic")
    labels = {"ring-controller.atlas": "ascend-310P"}
    for number, cores in enumerate((4, 2, 8)):
        cluster.pod(f"slice-{number}", cores, labels, resource="huawei.com/npu-core")
        cluster.wait(lambda count=number + 1: len(running(cluster)) == count, "the slice")
    cuts = [pod["metadata"]["annotations"]["huawei.com/npu-core"] for pod in cluster.pods()]
    assert cuts == ["0-vir04_3c", "0-vir02_1c", "1"]


def test_static_vnpus_are_left_to_the_kubelet(cluster):
    cluster.add_nodes(1, "310p-static")
    cluster.pod("slice", 1, resource="huawei.com/Ascend310P-4c")
    (pod,) = cluster.wait(lambda: running(cluster), "the slice")
    assert "predicate-time" not in pod["metadata"]["annotations"]

    def billed():
        done = cluster.cli("report", "--by", "node", "-o", "json", check=False)
        rows = json.loads(done.stdout)["rows"] if done.stdout else ()
        return [row for row in rows if row["node"] == pod["spec"]["nodeName"] and row["chipHours"]]

    [row] = cluster.wait(billed, "the ledger to count the slice")
    assert row["hardware"] and row["freeChipHours"] > row["chipHours"] > 0


def test_a_kind_added_in_the_settings_is_placed_by_its_rules(cluster):
    kind = {"name": "trios", "chips": 6, "acceleratorType": "trios", "layout": "ring"}
    cluster.configure({"hardware": [kind | {"groupSize": 3, "sizes": [1, 3, 6]}]})
    (node,) = cluster.add_nodes(1, chips=6, labels={"accelerator-type": "trios"})
    cluster.nodes.fault(node, "chip", 1)
    cluster.pod("trio", 3)
    assert list(cluster.running("trio")[0].chips) == [3, 4, 5]
    cluster.pod("pair", 2)
    cluster.wait(lambda: "1, 3 or 6" in cluster.refusals("pair"), "the valid sizes")
