"""What is read from a pod's spec, and from a Node."""

import json

import pytest

from npu_cluster.cache.hyper_nodes import HyperNodeIndex
from npu_cluster.decode.machines import read_machine
from npu_cluster.decode.shapes import read_shape, resized
from npu_cluster.settings import Settings
from npu_core.placement.policy import Topology
from npu_core.shapes import HostPort, Taint

NPU = "huawei.com/npu"


def shape_of(**spec):
    return read_shape(spec, "ns", {"app": "web"}, {NPU})[0]


def asking(cpu, **fields):
    return {"name": "main", "resources": {"requests": {"cpu": cpu}}, **fields}


RESIZES = {
    "shrunk": ("20", "20", "20", None, 20),
    "still shrinking": ("20", "150", "20", None, 150),
    "growing": ("150", "20", "20", "Deferred", 150),
    "cannot grow": ("150", "20", "20", "Infeasible", 20),
}


@pytest.mark.parametrize(
    ("asked", "actual", "allocated", "pending", "want"), RESIZES.values(), ids=list(RESIZES)
)
def test_a_resized_pod_counts_as_kube_scheduler_counts_it(asked, actual, allocated, pending, want):
    status = {
        "containerStatuses": [asking(actual, allocatedResources={"cpu": allocated})],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": pending}]
        if pending
        else [],
    }
    pod = {"metadata": {"generation": 2}, "spec": {"containers": [asking(asked)]}, "status": status}
    assert dict(resized(shape_of(containers=[asking("99")]), pod).requests)["cpu"] == want * 1000


POD_LEVEL = {
    "replace the containers' sum": ({"requests": {"cpu": "8"}}, [asking("1")], 9),
    "a limit alone is the request": ({"limits": {"cpu": "8"}}, [{"name": "main"}], 9),
    "unless a container asks": ({"limits": {"cpu": "8"}}, [asking("1")], 2),
}


@pytest.mark.parametrize(
    ("resources", "containers", "want"), POD_LEVEL.values(), ids=list(POD_LEVEL)
)
def test_pod_level_resources(resources, containers, want):
    shape = shape_of(resources=resources, containers=containers, overhead={"cpu": "1"})
    assert dict(shape.requests)["cpu"] == want * 1000


@pytest.mark.parametrize(
    ("asked", "pending", "want"), [(2, None, 64), (99, "Infeasible", 64), (99, "Deferred", 99)]
)
def test_a_pod_that_is_resized_as_a_whole(asked, pending, want):
    spec = {"containers": [{"name": "main"}], "resources": {"requests": {"cpu": asked}}}
    status = {"resources": {"requests": {"cpu": "64"}}, "allocatedResources": {"cpu": "2"}}
    status["conditions"] = [{"type": "PodResizePending", "reason": pending}]
    pod = {"metadata": {"generation": 2}, "spec": spec, "status": status}
    assert dict(resized(shape_of(**spec), pod).requests)["cpu"] == want * 1000


@pytest.mark.parametrize(
    ("operator", "tolerated"),
    [("Gt", {"950"}), ("Lt", {"85"}), ("Equal", {"900"}), ("Later", set())],
)
def test_tolerations_compare_numbers(operator, tolerated):
    (one,) = shape_of(
        tolerations=[{"key": "sla", "operator": operator, "value": "900"}]
    ).tolerations
    assert {v for v in ("85", "900", "950", "high") if one.tolerates(Taint("sla", v))} == tolerated


def test_host_ports():
    ports = [{"containerPort": 1, "hostPort": 80, "hostIP": "0.0.0.0"}, {"containerPort": 2}]
    assert shape_of(containers=[{"ports": ports}]).host_ports == (HostPort(80),)
    assert shape_of(containers=[{"ports": ports[1:]}], hostNetwork=True).host_ports == (
        HostPort(2),
    )
    assert not shape_of(initContainers=[{"ports": ports}]).host_ports


def test_only_spread_that_binds_is_kept():
    constraint = {
        "topologyKey": "zone",
        "maxSkew": 2,
        "labelSelector": {},
        "matchLabelKeys": ["app"],
    }
    both = [constraint | {"whenUnsatisfiable": how} for how in ("ScheduleAnyway", "DoNotSchedule")]
    (spread,) = shape_of(topologySpreadConstraints=both).spread
    assert spread.max_skew == 2
    assert spread.term.matches("ns", {"app": "web"})
    assert not spread.term.matches("ns", {"app": "db"})
    assert not spread.term.matches("other", {"app": "web"})


def machine(infos="", name="n", **labels):
    labels["node.kubernetes.io/npu.chip.name"] = "Ascend950PR"
    text = infos if isinstance(infos, str) else json.dumps(infos)
    meta = {"name": name, "labels": labels, "annotations": {"baseDeviceInfos": text}}
    return read_machine({"metadata": meta, "status": {"allocatable": {NPU: "2"}}}, {NPU})


def test_chip_ids_translate_both_ways():
    found = machine({"npu-8": {"DeviceID": 1}, "npu-9": {"DeviceID": 0}})
    assert (found.logical(1 << 8), found.physical(1), found.lacks_logical_ids) == (
        [1],
        1 << 9,
        False,
    )


@pytest.mark.parametrize(
    "infos",
    [
        "",
        "{",
        "[]",
        {"npu-8": {"DeviceID": 0}, "npu-9": {}},
        {"npu-8": {"DeviceID": 0}, "npu-9": {"DeviceID": 0}},
    ],
)
def test_a_950_node_needs_a_logical_id_for_each_chip(infos):
    assert machine(infos).lacks_logical_ids


def test_a_cycle_of_hyper_nodes_ends():
    index = HyperNodeIndex(lambda: None)
    for name, tier, members in (("leaf", 1, ("n", "top")), ("top", 2, ("", "leaf"))):
        pairs = zip(("Node", "HyperNode"), members, strict=True)
        chosen = [
            {"type": kind, "selector": {"exactMatch": {"name": each}}} for kind, each in pairs
        ]
        index.learn({"metadata": {"name": name}, "spec": {"tier": tier, "members": chosen}})
    assert [each.name for each in index.path(machine())] == ["leaf", "top"]
    index.learn({"metadata": {"name": "top"}})
    assert [each.name for each in index.path(machine())] == ["leaf"]


def test_topologies_take_huaweis_form():
    levels = {"level2": {"label": "spine"}, "level1": {"label": "pod", "reservedNode": 1}}
    for given in ({"default": levels}, json.dumps({"default": levels})):
        policy = Settings.model_validate({"topologies": given}).policy()
        assert policy.topologies == {"default": Topology(("pod", "spine"), 1)}
    with pytest.raises(ValueError, match="tree 'default' has 'level2': use level1"):
        Settings.model_validate({"topologies": {"default": {"level2": {"label": "spine"}}}})
