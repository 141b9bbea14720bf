"""Invariant 1, judged by samples of the live containers."""

from pathlib import Path

import orjson
import pytest

from npu_sandbox.checker.containers import Container, ContainerMonitor, Sightings
from npu_sandbox.real.node import Node


def container(pod, chips, node="n0"):
    return Container(f"id-{pod}", node, "ns", pod, f"uid-{pod}", frozenset(chips), Path("/none"))


OLD, NEW = container("old", {0, 1}), container("new", {1, 2})


def judge(*samples):
    sightings = Sightings()
    for number, live in enumerate(samples):
        sightings.add(live, number / 2)
    return [str(each) for each in sightings.violations()]


def test_an_overlap_names_the_chips_the_pods_and_its_length():
    assert judge([OLD], [OLD, NEW], [NEW, OLD], [OLD, NEW], [NEW]) == [
        "invariant 1: chips [1] of n0 were in the containers of both new and old for 1.0 s"
    ]


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param([[OLD], [OLD], [NEW], [NEW]], id="one after the other"),
        pytest.param([[OLD], [OLD, NEW], [NEW]], id="a handover during one sample"),
        pytest.param([[OLD, container("new", {2})]] * 3, id="other chips"),
        pytest.param([[OLD, container("new", {1}, "n1")]] * 3, id="another node"),
    ],
)
def test_these_are_no_overlap(samples):
    assert judge(*samples) == []


def test_only_live_unprivileged_containers_with_chips_count(tmp_path):
    node = Node("n0", 0, "910b", -1, -1, tmp_path, {"pids": tmp_path / "pids"})
    for name, devices, processes in [
        ("trainer", ["davinci3", "davinci12", "davinci_manager"], "41\n"),
        ("ended", ["davinci3"], ""),
        ("plugin", ["davinci3", "kmsg"], "42\n"),
        ("web", [], "43\n"),
    ]:
        bundle = node.root / "run/containerd/io.containerd.runtime.v2.task/k8s.io" / name
        linux = {"devices": [{"path": f"/dev/{d}"} for d in devices], "cgroupsPath": f"/{name}"}
        notes = {f"io.kubernetes.cri.sandbox-{key}": name for key in ("namespace", "name", "uid")}
        bundle.mkdir(parents=True)
        (bundle / "config.json").write_bytes(orjson.dumps({"linux": linux, "annotations": notes}))
        (tmp_path / "pids" / name).mkdir(parents=True)
        (tmp_path / "pids" / name / "cgroup.procs").write_text(processes)
    monitor = ContainerMonitor(lambda: [node])
    try:
        assert [(each.pod, each.chips) for each in monitor.live()] == [("trainer", {3, 12})]
    finally:
        monitor.close()
