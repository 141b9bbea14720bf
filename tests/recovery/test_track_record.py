"""What counts against a node, and the check that it then owes."""

import math
from dataclasses import replace

import pytest

from npu_cluster.settings import SettingsError, check_settings
from npu_cluster.store.quarantine import quarantine_data, read_records
from npu_core.health import (
    SLOW_NETWORK_CODES,
    SLOW_NODE_CODES,
    ChipFault,
    Devices,
    Health,
    NodeFault,
)
from npu_core.recovery.node_check import ALL_CHIPS
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.quarantine import (
    QuarantineRecord,
    blame,
    checked,
    forgiven,
    lifted,
    observe,
    observe_node,
)
from npu_core.recovery.track_record import AVOIDED, DAY, FAULT, marked, score

RULES, CHECKS = RecoveryPolicy(), RecoveryPolicy(checks_nodes=True)


def after(*states, policy=RULES):
    """The node takes on each state 10 s after the last."""
    record = QuarantineRecord()
    for step, down in enumerate(states, 1):
        record = forgiven(observe_node(record, down, 10 * step, policy), 10 * step, policy)
    return record


FLAP = ("fault", "")


@pytest.mark.parametrize(
    ("states", "until", "held"),
    [
        (FLAP * 2, 0, False),
        ((*FLAP * 2, "fault"), 0, True),
        (FLAP * 3, 660, False),
        (FLAP * 4, 1280, False),
        ((*FLAP * 2, "fault", "outage"), 0, False),
        (("fault", "outage", "") * 5, 0, False),
        (("maintenance", "fault", "") * 5, 0, False),
    ],
)
def test_only_a_nodes_own_faults_close_it(states, until, held):
    barred = after(*states).barred
    assert (barred.node_until, barred.held) == (until, held)
    assert not after(*states, policy=replace(RULES, node_faults=0)).barred.node_until


@pytest.mark.parametrize(("down", "owes"), [("fault", 1), ("maintenance", 1), ("outage", 0)])
def test_a_node_is_withheld_from_its_fault_until_its_check(down, owes):
    assert after(down, policy=CHECKS).held == owes
    assert after(down, "", policy=CHECKS).check.chips == ALL_CHIPS * owes
    assert not forgiven(after(down, "", policy=CHECKS), 30, RULES).barred.untested


def test_a_quarantine_for_crashes_ends_in_a_check():
    record = QuarantineRecord()
    for job in "abc":
        record = blame(record, job, 100, CHECKS, may_bar=True)
    assert lifted(record, None).barred.untested == ALL_CHIPS


def test_a_pass_covers_neither_a_later_fault_nor_a_chip_that_was_left_out():
    record = observe(after(*FLAP, policy=CHECKS), 8, 30, CHECKS)
    assert checked(record, 20, "", 0, 40, CHECKS) == record
    assert checked(record, 30, "", 8, 40, CHECKS).check.chips == 8


def test_a_failed_check_is_tried_again_later_each_time_and_survives_storage():
    record = checked(after(*FLAP, policy=CHECKS), 20, "it failed", 0, 100, CHECKS)
    record = checked(record, 100, "it failed", 0, 800, CHECKS)
    assert (record.check.retry, record.check.chips) == (2000, ALL_CHIPS)
    assert lifted(record, None).check == replace(record.check, retry=0)
    assert read_records({"data": quarantine_data({"n": record})}) == {"n": record}


def test_marks_fade_and_only_faults_add_up():
    marks = ()
    for hour in range(12):
        marks = marked(marked(marks, FAULT, hour * 3600), AVOIDED, hour * 3600)
    assert [mark.cause for mark in marks] == [FAULT] * 8 + [AVOIDED]
    found = [score([0], days * DAY) for days in (0, 1, 10, 100, 180)]
    assert found == [(8, DAY), (4, 7 * DAY), (2, 30 * DAY), (1, 180 * DAY), (0, math.inf)]


def test_slow_codes_are_found_among_others():
    slow = Health(devices=Devices(faults=(ChipFault(0, fault_code="80E01801,110001010"),)))
    assert (slow.reports(SLOW_NODE_CODES), slow.reports(SLOW_NETWORK_CODES)) == (True, False)
    assert Health(node_faults=(NodeFault("NotHandle", "200001011"),)).reports(SLOW_NETWORK_CODES)


MAIN = {"name": "test", "image": "diagnose"}


@pytest.mark.parametrize(
    ("template", "says"),
    [
        ({"containers": [MAIN]}, "needs spec.containers"),
        ({"spec": {"containers": [MAIN], "nodeName": "a"}}, "chooses the node"),
        ({"spec": {"containers": [MAIN | {"resources": "8"}]}}, "should be mappings"),
        (
            {"spec": {"containers": [MAIN | {"resources": {"limits": {"huawei.com/npu": 8}}}]}},
            "adds",
        ),
    ],
)
def test_a_bad_template_is_refused(template, says):
    with pytest.raises(SettingsError, match=f"nodeCheck.template .*{says}"):
        check_settings({"nodeCheck": {"template": template}}, "file")
