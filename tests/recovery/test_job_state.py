"""The stored format."""

import json
from pathlib import Path

import pytest

from npu_cluster.store import gang_state
from npu_cluster.store.gang_state import StateError, read_state, state_config_map
from npu_cluster.store.quarantine import quarantine_data, read_barred, read_records
from npu_core.health import Barred
from npu_core.huawei.wire import MAX_CONFIG_MAP_BYTES, size_of
from npu_core.recovery.quarantine import Chip, QuarantineRecord
from tests.recovery.world import START, World, broken

FIXTURES = Path(__file__).with_name("stored_by_965afd3")


def stored(text):
    return {"metadata": {"namespace": "npusched", "name": "job-x"}, "data": {"state.json": text}}


def written_by_965afd3(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def contains(new, old):
    """Whether every key of the old document is still there, with its value."""
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@pytest.mark.parametrize(
    "name",
    [
        "second-crash",
        "widened-to-block",
        "graceful-exit",
        "spent",
        "shrunk",
        "preempting",
        "moving",
        "packed",
    ],
)
def test_state_of_the_first_release_is_written_back_whole(name):
    old = written_by_965afd3(name)
    new = state_config_map(read_state(old), "npusched")
    assert (new["metadata"], new["data"].keys()) == (old["metadata"], old["data"].keys())
    assert contains(*(json.loads(each["data"]["state.json"]) for each in (new, old)))


def test_state_of_the_first_release_keeps_its_meaning():
    state = read_state(written_by_965afd3("second-crash"))
    assert (state.gang_id, state.total, state.charged, state.remaining(9)) == ("ml/bert", 2, 2, 0)
    assert (state.layout, state.avoid, state.not_before) == ({0: "n0"}, {"n1"}, START + 10)
    assert (state.incident.deadline, len(state.incident.targets)) == (START + 910, 2)
    assert len(read_state(written_by_965afd3("packed")).incident.members) == 1300


def test_the_quarantine_of_the_first_release_is_written_back_whole():
    old = written_by_965afd3("quarantine")
    assert quarantine_data(read_records(old)) == old["data"]
    assert read_barred(old) == {"n0": Barred(0, {3: START + 621}), "n1": Barred(START + 600)}


ORDERS = {
    "preempting": [("ml/low", "Preempted", "ml/bert")],
    "preempted-victims-gone": [],
    "moving": [("ml/bert", "Rebalanced", "")],
    "rolling-back": [("ml/bert", "RolledBack", "")],
}


@pytest.mark.parametrize(("name", "want"), ORDERS.items(), ids=list(ORDERS))
def test_the_victims_of_the_first_releases_holds_become_orders(name, want):
    state = read_state(written_by_965afd3(name))
    assert [(order.gang, order.cause, order.beneficiary) for order in state.orders] == want
    assert state.reservation
    assert read_state(state_config_map(state, "npusched")) == state


DAMAGE = {
    "{": "not JSON",
    "[]": "not a JSON object",
    '{"version":2,"job_id":"a/b"}': "version 2",
    '{"version":1}': "job_id",
    '{"version":1,"job_id":"a/b","charged":"many"}': "charged",
}


@pytest.mark.parametrize(("text", "cause"), DAMAGE.items())
def test_damage_is_named(text, cause):
    with pytest.raises(StateError, match=f"npusched/job-x.*{cause}"):
        read_state(stored(text))


def test_the_hold_label_is_there_exactly_while_the_hold_is():
    world = World()
    world.health["n1"] = broken()
    world.operate()
    assert gang_state.HOLD_LABEL in state_config_map(world.state, "ns")["metadata"]["labels"]
    world.run()
    assert gang_state.HOLD_LABEL not in state_config_map(world.state, "ns")["metadata"]["labels"]


def test_the_incident_of_a_huge_gang_fits():
    world = World(size=8000)
    world.health["n1"] = broken()
    state = world.decide().state
    config_map = state_config_map(state, "ns")
    assert size_of(config_map["data"]) < MAX_CONFIG_MAP_BYTES / 2
    assert read_state(config_map) == state


def test_an_overfull_quarantine_keeps_what_is_barred():
    suspect = QuarantineRecord(dict.fromkeys(range(16), Chip((START,), down=True)))
    records = {f"n{number}": suspect for number in range(2000)}
    data = quarantine_data(records | {"z": QuarantineRecord({3: Chip(until=START)})})
    assert size_of(data) < MAX_CONFIG_MAP_BYTES
    assert read_barred({"data": data}) == {"z": Barred(0, {3: START})}
