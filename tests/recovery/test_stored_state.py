"""The stored format."""

import json
from pathlib import Path

import pytest

from npu_cluster.store import gang_state
from npu_cluster.store.documents import StateError
from npu_cluster.store.gang_state import read_state, state_config_map
from npu_cluster.store.quarantine import barred_by, quarantine_data, read_records
from npu_cluster.store.schedule import read_schedule, schedule_data
from npu_core.health import Barred
from npu_core.huawei.wire import MAX_CONFIG_MAP_BYTES, size_of
from npu_core.recovery.quarantine import Chip, QuarantineRecord
from tests.recovery.world import START, World, broken, preferences

FIXTURES = {path.stem: path for path in sorted(Path(__file__).parent.glob("stored_by_*/*.json"))}
# Keys that a release no longer needs. What they meant is tested below.
MIGRATED = {"orders", "victims", "victims_gone", "created", "expected", "reason"}


def stored(text):
    return {"metadata": {"namespace": "npusched", "name": "job-x"}, "data": {"state.json": text}}


def written(name):
    """What a release wrote. The name of the fixture's folder gives its commit."""
    return json.loads(FIXTURES[name].read_text())


def contains(new, old):
    """Whether every key of the old document is still there, with its value."""
    if isinstance(old, dict):
        return all(key in MIGRATED or contains(new[key], value) for key, value in old.items())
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
        "waiting-for-a-spare",
        "drain-stopping",
        "kubectl-drain",
        "packed",
    ],
)
def test_state_of_an_earlier_release_is_written_back_whole(name):
    old = written(name)
    new = state_config_map(read_state(old), "npusched")
    assert (new["metadata"], new["data"].keys()) == (old["metadata"], old["data"].keys())
    assert contains(*(json.loads(each["data"]["state.json"]) for each in (new, old)))


def test_state_of_the_first_release_keeps_its_meaning():
    state = read_state(written("second-crash"))
    assert (state.gang_id, state.total, state.charged, state.remaining(9)) == ("ml/bert", 2, 2, 0)
    assert (preferences(state).layout, preferences(state).avoid, state.not_before) == (
        {0: "n0"},
        {"n1"},
        START + 10,
    )
    assert (state.incident.deadline, len(state.incident.targets)) == (START + 910, 2)
    assert len(read_state(written("packed")).incident.members) == 1300


def test_the_quarantine_of_the_first_release_is_written_back_whole():
    old = written("quarantine")
    assert quarantine_data(read_records(old)) == old["data"]
    assert barred_by(read_records(old)) == {
        "n0": Barred(0, {3: START + 621}),
        "n1": Barred(START + 600),
    }


# Name: the reservation's purpose and amount, and the incident's cause and targets.
UNDER_WAY = {
    "preempting": ("preemption", 16, None, []),
    "moving": ("move", 16, "Rebalanced", ["pod1", "pod2"]),
    "rolling-back": ("waiting", 0, "RolledBack", ["pod1"]),
    "drain-ordered": ("move", 16, "Drained", ["pod1", "pod2"]),
    "drain-stopping": ("move", 16, "Drained", ["pod1", "pod2"]),
    "waiting-for-a-spare": ("recovery", 16, "CardUnhealthy", ["pod3", "pod4"]),
    "kubectl-drain": ("recovery", 16, None, []),
}


@pytest.mark.parametrize(("name", "want"), UNDER_WAY.items(), ids=list(UNDER_WAY))
def test_what_an_earlier_release_had_begun_goes_on(name, want):
    state = read_state(written(name))
    kept, incident = state.reservation, state.incident
    cause, targets = (incident.cause, sorted(incident.targets)) if incident else (None, [])
    assert (kept.purpose, kept.amount, cause, targets) == want
    assert state.displaced == (name == "kubectl-drain")
    assert read_state(state_config_map(state, "npusched")) == state


def test_a_drain_that_was_ordered_before_the_upgrade_stops_its_pods():
    world = World(2, fault_scheduling="grace")
    world.state = read_state(written("drain-ordered"))
    assert world.deleted() == {0: False, 1: False}
    assert preferences(world.state).layout == {0: "n0", 1: "n2"}


def test_a_schedule_in_the_middle_of_a_reclaim_is_written_back_whole():
    old = written("schedule")
    schedule = read_schedule(old)
    assert [(each.gang, each.beneficiary) for each in schedule.memory.orders] == [
        ("ns/a0", "ns/b-1")
    ]
    new = schedule_data(schedule)
    assert contains(*(json.loads(data["schedule.json"]) for data in (new, old["data"])))
    assert read_schedule({"data": new}) == schedule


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
    assert barred_by(read_records({"data": data})) == {"z": Barred(0, {3: START})}
