import hashlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_cluster.cache.clusterd import ECHO_SECONDS, RESHUFFLE_SECONDS
from npu_cluster.cache.health import HealthIndex
from npu_cluster.decode.objects import timestamp
from npu_cluster.settings import HealthSettings
from npu_core.huawei.nodes import fault_reasons
from npu_core.recovery.judging import judge
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.situation import NodeView
from tests.cluster.objects import NPU, new_cache, pod

NOW = 1_800_000_000


def index():
    return HealthIndex(HealthSettings(), {NPU}, lambda _: None, lambda _: None)


def info(free="Ascend910-0", updated=NOW, **lists):
    named = {NPU: free} | {f"{NPU}-{suffix}": text for suffix, text in lists.items()}
    return {"DeviceList": dict(sorted(named.items())), "UpdateTime": updated}


def signed(inner, key="DeviceInfo", **outer):
    code = hashlib.sha256(json.dumps(inner, separators=(",", ":")).encode()).hexdigest()
    return json.dumps({key: inner, "CheckCode": code, **outer})


def config_map(name, namespace="kube-system", **data):
    return {"metadata": {"name": name, "namespace": namespace}, "data": data}


def report(text, **data):
    return config_map("mindx-dl-deviceinfo-n1", DeviceInfoCfg=text, **data)


def shard(name, entries):
    return config_map(name, "mindx-dl", **{name: json.dumps(entries) if entries else ""})


def test_a_full_report():
    faults = json.dumps([{"npu_name": "Ascend910-1", "fault_handling": "SubHealthFault", "new": 1}])
    inner = info(
        "Ascend910-1,Ascend910-10", Unhealthy="Ascend910-3", NetworkUnhealthy="", Fault=faults
    )
    health = index()
    switch = json.dumps({"FaultCode": None, "FaultLevel": "Separate", "NodeStatus": ""})
    health.apply(
        report("\ufeff" + signed(inner, SuperPodID=0, RackID=4), SwitchInfoCfg=switch), NOW
    )
    devices = health.devices("n1")
    assert (devices.free, devices.unhealthy, devices.sub_healthy) == (0b10000000010, 0b1000, 0b10)
    assert (devices.super_pod, devices.network_unhealthy) == (0, 0)
    assert (health.status("switch", "n1").verdict, health.problem("n1")) == ("UnHealthy", None)


def test_chips_coming_into_use_are_no_news_about_health():
    heard = []
    health = HealthIndex(
        HealthSettings(), {NPU}, lambda _: heard.append("health"), lambda _: heard.append("use")
    )
    for inner in (info(), info(""), info(""), info("Ascend910-0", Unhealthy="Ascend910-1")):
        health.apply(report(signed(inner)), NOW)
    assert heard == ["health", "use", "health"]


PROBLEMS = {
    "not JSON": ("{", "Invalid JSON"),
    "not an object": ("[]", "unreadable DeviceInfoCfg in ConfigMap kube-system/"),
    "tampered": (signed(info()).replace("Ascend910-0", "Ascend910-1"), "CheckCode"),
    "starting": (signed({"DeviceList": {}, "UpdateTime": NOW}), "may be starting"),
    "a bad chip": (signed(info("first")), "'first' is not a chip name"),
    "from a backup": (signed(info(updated=NOW - 2 * 86_400)), "over 1800 s old"),
    "empty": ("", "no device data"),
}


@pytest.mark.parametrize(("text", "problem"), PROBLEMS.values(), ids=list(PROBLEMS))
def test_bad_reports_name_the_cause(text, problem):
    health = index()
    health.apply(report(text), NOW)
    assert problem in health.problem("n1")


def test_data_goes_stale_by_itself_but_not_at_the_slowest_refresh():
    health = index()
    health.apply(report(signed(info())), NOW)
    health.tick(NOW + 600)
    assert not health.problem("n1")
    health.tick(NOW + 1801)
    assert health.problem("n1")


@pytest.mark.parametrize("skew", [-8 * 3600, -130, 8 * 3600])
def test_age_does_not_depend_on_the_nodes_clock(skew):
    health = index()
    health.apply(report(signed(info(updated=NOW + skew))), NOW)
    health.tick(NOW + 1799)
    assert not health.problem("n1")
    health.tick(NOW + 1801)
    assert "over 1800 s old" in health.problem("n1")
    health.apply(report(signed(info(updated=NOW + 1802 + skew))), NOW + 1802)
    assert not health.problem("n1")


def test_a_report_from_before_we_started_is_as_old_as_the_api_server_says():
    health, item = index(), report(signed(info()))
    item["metadata"]["managedFields"] = [{"time": timestamp(NOW - age)} for age in (9000, 1801)]
    health.apply(item, NOW)
    assert "over 1800 s old" in health.problem("n1")


def own(**lists):
    return report(signed(info(**lists)))


def copy(**lists):
    return shard("cluster-info-device-0", {"mindx-dl-deviceinfo-n1": info(**lists)})


BROKEN = {"free": "", "Unhealthy": "Ascend910-0"}
GONE = config_map("cluster-info-device-0", "mindx-dl")
LATER = 100 + ECHO_SECONDS + 1
# What is seen at which second, when we look, and whether chip 0 is then unhealthy.
SOURCES = {
    "no ClusterD": ({0: own(**BROKEN)}, 0, True),
    "ClusterD comes and adds a fault": ({0: own(), 100: copy(**BROKEN)}, LATER, True),
    "ClusterD is waited for": ({0: own(), 1: copy(), 100: own(**BROKEN)}, 105, False),
    "ClusterD hides a fault that it repairs": (
        {0: own(), 1: copy(), 100: own(**BROKEN, updated=NOW + 100), 102: copy(updated=NOW + 100)},
        LATER,
        False,
    ),
    "its copy arrives before the original": (
        {0: own(), 1: copy(), 99: copy(updated=NOW + 99), 100: own(**BROKEN, updated=NOW + 99)},
        LATER,
        False,
    ),
    "a quiet ClusterD skips refreshes": (
        {0: own(), 1: copy(**BROKEN), 1700: own(updated=NOW + 1700)},
        3000,
        True,
    ),
    "we start beside a quiet ClusterD": ({0: copy(**BROKEN), 1: own(updated=NOW + 900)}, 60, True),
    "we start beside what an old one left": (
        {0: own(**BROKEN, updated=NOW + 900), 1: copy()},
        60,
        True,
    ),
    "ClusterD stops": ({0: own(), 1: copy(), 100: own(**BROKEN, updated=NOW + 100)}, LATER, True),
    "ClusterD stops and returns": (
        {0: own(), 1: copy(), 100: own(**BROKEN, updated=NOW + 100), 200: copy(updated=NOW + 100)},
        200,
        False,
    ),
    "its ConfigMaps are deleted": ({0: own(), 1: copy(**BROKEN), 100: GONE}, 100, False),
    "only ClusterD's old copy": ({0: copy(**BROKEN, updated=NOW - 1900)}, 3000, True),
}


@pytest.mark.parametrize(("seen", "end", "broken"), SOURCES.values(), ids=list(SOURCES))
def test_clusterd_is_preferred_while_it_runs(seen, end, broken):
    health = index()
    for second in range(int(end) + 1):
        if second in seen:
            health.apply(seen[second], NOW + second)
        health.tick(NOW + second)
    assert (bool(health.devices("n1").unhealthy), health.problem("n1")) == (broken, None)


def test_noded_is_heard_when_clusterd_has_stopped():
    health, key = index(), "mindx-dl-nodeinfo-n1"
    health.apply(shard("cluster-info-node-0", {key: {"NodeStatus": "Healthy"}}), NOW)
    text = signed({"NodeStatus": "UnHealthy"}, "NodeInfo")
    health.apply(config_map(key, "mindx-dl", NodeInfo=text), NOW + 100)
    assert health.status("node", "n1").verdict == "Healthy"
    health.tick(NOW + LATER)
    assert health.status("node", "n1").verdict == "UnHealthy"


def test_a_node_stays_known_while_clusterd_moves_it_between_shards():
    health, key = index(), "mindx-dl-deviceinfo-n1"
    health.apply(shard("cluster-info-device-0", {key: info()}), NOW)
    health.apply(shard("cluster-info-device-0", {}), NOW)
    health.tick(NOW + 5)
    assert health.devices("n1").free == 1
    health.apply(shard("cluster-info-device-1", {key: info("Ascend910-1", NOW + 5)}), NOW + 5)
    health.apply(shard("cluster-info-device-2", {key: info("Ascend910-2")}), NOW + 5)
    health.tick(NOW + 60)
    assert health.devices("n1").free == 2


def test_noded_data_that_disappears_means_healthy():
    health = index()
    health.apply(
        shard("cluster-info-node-cm", {"mindx-dl-nodeinfo-n1": {"NodeStatus": "UnHealthy"}}), NOW
    )
    assert health.status("node", "n1").verdict == "UnHealthy"
    health.apply(shard("cluster-info-node-cm", {}), NOW)
    health.tick(NOW + RESHUFFLE_SECONDS + 1)
    assert health.status("node", "n1").verdict == "Healthy"


KEYS = st.sampled_from(
    ["DeviceInfo", "DeviceList", "UpdateTime", "SuperPodID", NPU, f"{NPU}-Fault"]
)
LEAVES = st.none() | st.integers() | st.floats() | st.text(max_size=8) | st.just("Ascend910-1")
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner)
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(VALUES)
def test_any_report_is_either_read_or_refused_with_a_reason(value):
    health = index()
    health.apply(report(json.dumps({"DeviceInfo": value})), NOW)
    assert health.devices("n1") or health.problem("n1")


def reasons_for(*config_maps):
    """The record's detail, and each published level and code, for a pod on chip 0 of n1."""
    cache = new_cache()
    cache.inventory.learn_node({"metadata": {"name": "n1"}, "status": {"allocatable": {NPU: "8"}}})
    cache.learn_pod(pod("p", 1, "Running", {"nodeName": "n1"}, annotations={NPU: "Ascend910-0"}))
    for each in config_maps:
        cache.reports.apply(each, NOW)
    (gang,), view = cache.gangs.values(), NodeView(cache.health("n1"))
    member = judge(gang.pods[0], gang, view, NOW, RecoveryPolicy())
    return member.detail, [(r["fault_level"], r["fault_code"]) for r in fault_reasons(member, view)]


def test_the_codes_of_noded_and_the_switch_are_in_a_restarts_reasons():
    switch = {"FaultCode": ["0x1", "0x2"], "FaultLevel": "NotHandle", "NodeStatus": "Healthy"}
    faults = [{"FaultCode": ["2C000031"], "FaultLevel": "SeparateFault"}, 7, {"FaultCode": 3}]
    noded = signed({"FaultDevList": faults, "NodeStatus": "UnHealthy"}, "NodeInfo")
    detail, published = reasons_for(
        report(signed(info()), SwitchInfoCfg=json.dumps(switch)),
        config_map("mindx-dl-nodeinfo-n1", "mindx-dl", NodeInfo=noded),
    )
    assert detail == "NodeD reports UnHealthy (0x1,0x2,2C000031)"
    assert published[1:] == [("NotHandle", "0x1,0x2"), ("SeparateFault", "2C000031")]


@pytest.mark.parametrize("code", ["020001003", "020001004", "120001002", "120001003"])
def test_a_chip_that_clusterd_isolates_is_faulty_whatever_the_code(code):
    fault = {"npu_name": "Ascend910-0", "fault_level": "SeparateNPU", "fault_code": code}
    entry = info("", Unhealthy="Ascend910-0", Fault=json.dumps([fault]))
    found = reasons_for(shard("cluster-info-device-0", {"mindx-dl-deviceinfo-n1": entry}))
    assert found == (f"Ascend910-0 ({code})", [("SeparateNPU", code)])
