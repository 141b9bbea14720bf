"""The stored format."""

from pathlib import Path

import pytest

from npu_cluster.store import job_state
from npu_cluster.store.job_state import StateError, read_quarantine, read_state, state_config_map
from npu_core.health import Barred
from npu_core.huawei.wire import MAX_CONFIG_MAP_BYTES, size_of
from npu_core.recovery.quarantine import Chip, QuarantineRecord
from tests.recovery.world import START, World, broken


def stored(text):
    return {"metadata": {"namespace": "npusched", "name": "job-x"}, "data": {"state.json": text}}


def test_state_of_version_1_stays_readable():
    state = read_state(stored(Path(__file__).with_name("state_v1.json").read_text()))
    assert (state.job_id, state.total, state.charged, state.remaining(9)) == ("ml/bert", 1, 1, 1)
    assert (state.hold.layout, state.hold.avoid) == ({0: "n0"}, ("n1",))
    assert (state.incident.deadline, len(state.incident.targets)) == (START + 900, 2)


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
    assert job_state.HOLD_LABEL in state_config_map(world.state, "ns")["metadata"]["labels"]
    world.run()
    assert job_state.HOLD_LABEL not in state_config_map(world.state, "ns")["metadata"]["labels"]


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
    data = job_state.quarantine_data(records | {"z": QuarantineRecord({3: Chip(until=START)})})
    assert size_of(data) < MAX_CONFIG_MAP_BYTES
    assert read_quarantine({"data": data}) == {"z": Barred(0, {3: START})}
