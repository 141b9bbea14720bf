"""The clock follows the API server's, and never steps after it has been set."""

import time
from itertools import pairwise
from types import SimpleNamespace

import pytest

from npu_cluster.clock import Clock

SERVER = 1_800_000_000


@pytest.fixture
def machine(monkeypatch):
    clocks = SimpleNamespace(wall=SERVER + 0.25, monotonic=50.0)
    monkeypatch.setattr(time, "time", lambda: clocks.wall)
    monkeypatch.setattr(time, "monotonic", lambda: clocks.monotonic)
    return clocks


@pytest.mark.parametrize(("error", "want"), [(0, 0.25), (300, 0.5), (-7200, 0.5)])
def test_the_first_answer_sets_it_unless_it_is_right_already(machine, error, want):
    machine.wall += error
    clock = Clock()
    clock.follow(SERVER)
    assert clock.now() == SERVER + want


@pytest.mark.parametrize("step", [300, -300])
def test_a_step_of_either_clock_is_only_closed_in_on(machine, step):
    clock, readings = Clock(), []
    clock.follow(SERVER)
    machine.wall -= step
    for second in range(10, 7000, 10):
        machine.monotonic += 10
        clock.follow(SERVER + second + step)
        readings.append(clock.now())
    assert all(9.4 < after - before < 10.6 for before, after in pairwise(readings))
    assert abs(clock.now() - (SERVER + second + step)) < 2
