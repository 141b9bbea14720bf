import pytest

from npu_core.load import Reading, judge_pressure, node_load, pressure_levels
from npu_core.nodes import Node, Tenant
from npu_core.shapes import Shape


def test_load_is_the_mean_of_each_chips_greater_use():
    assert node_load([Reading(10, 70), Reading(30, None), Reading()]) == pytest.approx(0.5)
    assert node_load([Reading(celsius=50)]) is None


def test_a_full_chip_is_pressure_only_if_free_or_shared():
    def level(template):
        tenant = Tenant("p", "j", Shape("huawei.com/npu-core", 2), 0b1, template)
        readings = {0: Reading(memory=99), 1: Reading(memory=5)}
        return pressure_levels(Node("n", tenants=(tenant,)), readings)["memory"]

    assert (level(""), level("vir02")) == (5, 99)


# Name -> level, labelled, at the limit since; then the same two afterwards. Now is 1000.
CASES = {
    "just reached": (85, False, None, (False, 1000)),
    "long enough": (90, False, 700, (True, 700)),
    "a dip starts the wait again": (84, False, 701, (False, None)),
    "stays within ten": (76, True, 0, (True, None)),
    "clears ten lower": (75, True, 0, (False, None)),
    "clears without data": (None, True, 0, (False, None)),
}


@pytest.mark.parametrize(("level", "labelled", "since", "want"), CASES.values(), ids=list(CASES))
def test_pressure(level, labelled, since, want):
    assert judge_pressure(level, 85, labelled, since, now=1000, wait=300) == want
