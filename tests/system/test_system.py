"""Every scenario, and a sample of the seeds that `make soak` runs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.system.catalog import SCENARIOS
from tests.system.scripts import script_of
from tests.system.shrinking import shrink
from tests.system.steps import Script, Step

SEEDS_PER_TEST = 20
TESTS = 4


def play(*names):
    """In a process of its own, which fixes the hash seed."""
    command = [sys.executable, "-m", "tests.system", "--json", "--jobs=1", *names]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert results, done.stderr
    return results


def failures(results):
    """`python -m tests.system NAME --shrink` tells the story of each."""
    return {each["name"]: each["violation"] for each in results if each["violation"]}


@pytest.mark.parametrize("part", range(TESTS))
def test_scenarios(part):
    results = play(*(names := list(SCENARIOS)[part::TESTS]))
    assert (failures(results), len(results)) == ({}, len(names))


@pytest.mark.parametrize("first", range(0, TESTS * SEEDS_PER_TEST, SEEDS_PER_TEST))
def test_seeds(first):
    results = play(f"{first}:{first + SEEDS_PER_TEST}")
    assert (failures(results), len(results)) == ({}, SEEDS_PER_TEST)
    happened = {what for each in results for what in each["counts"]}
    assert {"Rescheduling", "Recovered", "Preempting"} <= happened


def test_the_sampled_seeds_disturb_jobs_in_every_way():
    scripts = map(script_of, range(TESTS * SEEDS_PER_TEST))
    steps = {step.name for script in scripts for step in script.steps}
    assert {"fault", "crash", "drain", "move", "rollout", "reserve", "refuse_bindings"} <= steps


def test_a_seed_replays_exactly():
    first, other, again = (each["story"] for each in play("7", "8", "7"))
    assert first == again == play("7")[0]["story"] != other


def test_a_failure_shrinks_to_the_steps_that_it_needs():
    jobs = [Step("job", f"j{number}", faults="grace") for number in range(3)]
    never = Step("expect", "running", j1=0)
    script = Script(3, [*jobs, Step("wait", 2), Step("fault", "j0"), never])
    assert shrink(script).steps == [Step("job", "j1"), Step("wait", 2), never]
