"""From readings to the ledger's sums. What has no reading is unknown, and never unused."""

from dataclasses import astuple, replace

import pytest

from npu_core.ledger.accounts import add_up
from npu_core.ledger.entries import Ledger, Usage
from npu_core.ledger.extracts import Extracts
from npu_core.ledger.utilisation import Holding, Measure, Meter, measure
from npu_core.nodes import SOFT_SHARE_LABEL, Node, Tenant
from npu_core.shapes import DYNAMIC_VNPU, Shape

NPU = "huawei.com/Ascend910"
POD = Tenant("p", "team/a", Shape(NPU, 2), chips=0b11)
NODE = Node("n0", NPU, 0xFF, tenants=(POD,), kind="910b")
HOLDING = Holding("team/a", "910b")
READINGS = {
    "both chips": (NODE, {0: 50, 1: 0, 2: 90}, [(2, 2, 0.5, 1)]),
    "one chip has no reading": (NODE, {0: 50}, [(2, 1, 0.5, 0)]),
    "none has": (NODE, {}, [(2, 0, 0, 0)]),
    "the pod is newer than the reading": (
        replace(NODE, tenants=(replace(POD, started=11),)),
        {0: 0, 1: 0},
        [(2, 0, 0, 0)],
    ),
    "a slice": (replace(NODE, tenants=(replace(POD, shape=Shape(DYNAMIC_VNPU, 2)),)), {0: 0}, []),
    "a soft share": (replace(NODE, labels={SOFT_SHARE_LABEL: "true"}), {0: 0}, []),
}


@pytest.mark.parametrize(("node", "percents", "want"), READINGS.values(), ids=list(READINGS))
def test_one_reading(node, percents, want):
    assert [astuple(each) for each in measure([node], {"n0": percents}, 10).values()] == want


def test_an_entry_leaves_out_the_time_without_readings_and_ends_with_its_holding():
    meter = Meter()
    for second, chips in enumerate([Measure(2, 2, 1, 1), Measure(2), Measure(2, 2, 0, 2)]):
        meter.add({HOLDING: chips}, second, second + 1, lambda _: ("q", "ann"))
    assert meter.take(every=False) == []
    meter.add({}, 3, 4, lambda _: ("", ""))
    assert meter.take(every=False) == [Usage(*HOLDING, "q", "ann", 0, 3, 4, 1, 3)]
    assert meter.take(every=True) == []


def test_an_extract_keeps_its_own_users_through_a_summary_and_names_no_others(monkeypatch):
    monkeypatch.setattr("npu_core.ledger.extracts.MOST_ENDED", 4)
    whose = [("team/a", "ann"), ("team/b", ""), ("other/c", "cy")]
    entries = [Usage(g, "910b", "q", u, n, n + 1, 8, 2, 4) for g, u in whose for n in range(1, 11)]
    extracts = Extracts(0, 0)
    extracts.add(entries)
    own = extracts.of("team").ledger()
    assert own.detailed_since > 1 and "cy" not in str(own) and "other" not in str(own)
    for ledger in (own, Ledger(entries[:20], 0, 0, 0)):
        sums = add_up(ledger, 0, 99, ["user"]).accounts
        unused = {account.user: amounts.unused for account, amounts in sums.items()}
        assert unused == pytest.approx({"ann": 40, "team": 40}, abs=0.1)
