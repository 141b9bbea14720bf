from dataclasses import replace

import pytest
from pydantic import ValidationError

from npu_cluster.settings.base import SettingsError
from npu_cluster.settings.placement import PlacementSettings
from npu_core.nodes import Reservation
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy, RebalancePolicy, Weigher
from npu_core.shapes import Group
from tests.placement.builders import (
    DEFAULT,
    ROOT,
    chips,
    cluster,
    hosts,
    job,
    node,
    planned,
    refused,
    shape,
    started,
)

THREE = cluster(*map(node, "abc"))
TWO = cluster(node("a", range(6)), node("b"))


def configured(**values):
    return PlacementSettings.model_validate(values).policy()


def one_by_one(group, count, nodes, policy=DEFAULT):
    where = ""
    for index in range(count):
        request = job(shape(1, group=group), name=f"ns/pod{index}")
        where += hosts(request, nodes, policy)[0]
        nodes = started(request, nodes, policy)
    return where, nodes


def test_soft_groups_spread_or_stack():
    assert one_by_one(Group("ns/g"), 5, THREE)[0] == "abcab"
    stacking = configured(weighers={"group": {"multiplier": -2}})
    assert one_by_one(Group("ns/g"), 3, THREE, stacking)[0] == "aaa"
    spreading = configured(weighers={"pack": {"multiplier": -1}})
    assert one_by_one(Group("ns/g", "soft-affinity"), 3, THREE, spreading)[0] == "aaa"


def test_members_of_one_request_see_each_other():
    assert sorted(hosts(job(*[shape(0, group=Group("ns/g"))] * 6), THREE)) == list("aabbcc")


@pytest.mark.parametrize("limit", [1, 2])
def test_a_hard_group_stops_at_its_limit(limit):
    group = Group("ns/g", "anti-affinity", limit)
    where, nodes = one_by_one(group, 2 * limit, TWO)
    assert where.count("a") == where.count("b")
    reason = refused(job(shape(1, group=group)), nodes).reason
    assert f"group 'ns/g' is at max-per-node {limit}" in reason


def test_a_move_counts_against_the_limit():
    hold = Reservation("ns/mover", "move", 9, {"a": 1}, groups={"a": ("ns/g",)})
    nodes = TWO | {"a": replace(TWO["a"], reservations=(hold,))}
    assert hosts(job(shape(1, group=Group("ns/g", "anti-affinity"))), nodes) == ["b"]


def test_members_must_agree():
    _, nodes = one_by_one(Group("ns/g", "anti-affinity"), 1, TWO)
    assert refused(job(shape(1, group=Group("ns/g"))), nodes).code == "group-conflict"


def test_load_ranks_and_missing_data_gets_the_median():
    nodes = cluster(node("a", load=0.7), node("b", load=0.2), node("c"))
    assert hosts(job(8, 8, 8), nodes) == ["b", "c", "a"]


def test_a_pressured_node_is_the_last_resort():
    nodes = cluster(node("a", range(4), labels={"npusched.io/pressure-memory": "true"}), node("b"))
    assert hosts(job(1), nodes) == ["b"]
    assert hosts(job(1), {"a": nodes["a"]}) == ["a"]


def test_reserved_npus_reduce_inventory():
    policy = configured(reserved={"npusPerNode": 1})
    assert "reserved.npusPerNode keeps 1 of the 8" in refused(job(8), THREE, policy).reason
    assert refused(job(4), cluster(node("a", range(4))), policy).code == "reserved"


def test_every_weigher_has_a_share():
    (placement,) = planned(job(4), THREE, configured(weighers={"load": {"multiplier": 0}}))
    built_in = {"pack": 0.5, "fit": 0.05, "group": 2, "affinity": 0, "load": 0, "pressure": 10}
    built_in["record"] = 2
    assert placement.shares == built_in


@pytest.mark.parametrize("answer", [lambda: 1 / 0, lambda: 2, lambda: None, lambda: float("nan")])
def test_a_faulty_weigher_is_skipped_and_reported(answer):
    weigher = Weigher("mine", 5, lambda node, request: answer() if node.name == "c" else 1)
    result = plan(job(1), THREE, PlacementPolicy(weighers=(weigher,)))
    assert result.placements[0].shares == {"mine": 0}
    assert "weigher mine was skipped" in result.warnings[0]


def test_the_example_weigher(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "weighers")
    policy = configured(weighers={"power": {"path": "cheap_power:weigh"}})
    assert policy.has_custom_weighers
    nodes = cluster(node("a"), node("b", labels={"example.com/tariff": "low"}))
    assert hosts(job(1), nodes, policy) == ["b"]


BAD_WEIGHERS = {
    "no_colon": ("", "weigh", "module:function"),
    "no_module": ("", "absent_module:weigh", "module absent_module was not found"),
    "no_function": ("def weigh(a, b): ...", "no_function:wiegh", "Use one of: weigh"),
    "signature": ("def weigh(a): ...", "signature:weigh", "a node and a request"),
    "coroutine": ("async def weigh(a, b): ...", "coroutine:weigh", "async"),
    "raising": ("1 / 0", "raising:weigh", "ZeroDivisionError"),
    "exiting": ("raise SystemExit(3)", "exiting:weigh", "SystemExit"),
    "dependent": ("import absent_library", "dependent:weigh", "imports absent_library"),
    "no_path": ("", "", "is not built in"),
}


@pytest.mark.parametrize("name", BAD_WEIGHERS)
def test_a_bad_weigher_names_setting_and_cause(name, tmp_path, monkeypatch):
    source, path, cause = BAD_WEIGHERS[name]
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SettingsError, match=rf"weighers\.mine.*{cause}"):
        configured(weighers={"mine": {"path": path}})


def test_no_settings_mean_the_defaults():
    assert PlacementSettings().policy() == PlacementPolicy()
    assert PlacementSettings().rebalance_policy() == RebalancePolicy()
    assert configured(tor={"nslbVersion": 2}).nslb_version == "2.0"


def test_a_kind_is_added_without_code():
    kind = {"name": "x6", "acceleratorType": "x6", "chips": 6, "layout": "ring", "groupSize": 3}
    policy, nodes = configured(hardware=[kind]), cluster(node("a", range(1, 6), 6, "x6"))
    assert chips(job(3), nodes, policy) == [(3, 4, 5)]
    assert "1-4 or 6" in refused(job(5), nodes, policy).reason
    with pytest.raises(ValidationError, match="must divide"):
        configured(hardware=[kind | {"groupSize": 4}])
