"""Traces and clusters with several kinds of hardware, and queues' terms."""

import json

import pytest

from npu_cli.traces import read_jobs
from tests.simulation.test_command import invoke

A3, B = "a3-super-pod", "910b-module-x8"
HEADER = "submission_time,duration,num_npu,hardware,queue,user,time_limit,started\n"
BOTH = "a3=1,910b=2"


@pytest.fixture
def simulated(tmp_path):
    """Returns the JSON, or else the error."""

    def run(rows, nodes="", *options, settings="{}"):
        (trace := tmp_path / "trace.csv").write_text(HEADER + rows.replace(" ", "\n"))
        (config := tmp_path / "settings.yaml").write_text(settings)
        done = invoke(trace, "--nodes", nodes, "--config", config, "-o", "json", *options)
        return done.output if done.exit_code else json.loads(done.stdout)

    return run


def kinds(result, strategy="npusched"):
    """The chip-hours and the longest wait on each kind."""
    each = result["strategies"][strategy]["hardware"].items()
    return {name: (kind["chip_hours_used"], kind["max_hours"]) for name, kind in each}


TWO_ON_B = "0,3600,16,910b 0,3600,16,910B 7200,0,1,a3"
PLACES = {
    "each job waits for its own kind": (TWO_ON_B, [BOTH], {A3: (0, 0), B: (32, 1)}, None),
    "more of that kind ends the wait": (TWO_ON_B, ["a3=1,910b=4"], {A3: (0, 0), B: (32, 0)}, None),
    "so does another kind, if jobs may move": (
        TWO_ON_B,
        [BOTH, "--any-hardware"],
        {A3: (16, 0), B: (16, 0)},
        "3 job(s) may use any kind",
    ),
    "an absent kind": (TWO_ON_B, ["a3=2"], {A3: (32, 0)}, f"2 job(s) are for '{B}', which"),
    "no column": ("0,3600,16 0,3600,16", [BOTH], {A3: (16, 0), B: (16, 0)}, f"1 on {B}"),
    "by default the cluster has the trace's kinds": (
        "0,3600,8,910b 0,3600,3,a3",
        [],
        {A3: (4, 0), B: (8, 0)},
        None,
    ),
    "a job that never started and cannot": (
        "0,3600,8,910b 0,,999,910b,,,,false",
        [],
        {B: (8, 0)},
        "are left out",
    ),
}


@pytest.mark.parametrize(("rows", "options", "want", "note"), PLACES.values(), ids=list(PLACES))
def test_each_job_is_sized_for_a_kind_and_any_guess_is_stated(simulated, rows, options, want, note):
    result = simulated(rows, *options)
    assert kinds(result) == kinds(result, "first-fit") == want
    assert [note in each for each in result["notes"]] == [True] * bool(note)


POOL = "pools: {lab: {nodeSelector: {room: lab}}}\n"
TWO = "0,3600,8,,q,ann 0,3600,8,,q,ann 7200,0,1,a3,q,bob"
TERMS = {
    "a capability on one kind": (
        TWO.replace(",,", ",910b,"),
        BOTH,
        f"queues: {{q: {{capability: {{{B}: 8}}}}}}",
        {A3: (0, 0), B: (16, 1)},
    ),
    "a queue in a pool": (
        TWO.replace("a3", ""),
        "a3=2,910b=1:lab,910b=3",
        POOL + "queues: {q: {pools: [lab]}}",
        {A3: (0, 0), B: (16, 1)},
    ),
    "one user's cap": (TWO, "a3=2", "queues: {q: {perUser: 8}}", {A3: (16, 1)}),
    "jobs without a user share none": (
        TWO.replace("ann", ""),
        "a3=2",
        "queues: {q: {perUser: 8}}",
        {A3: (16, 0)},
    ),
}


@pytest.mark.parametrize(("rows", "nodes", "settings", "want"), TERMS.values(), ids=list(TERMS))
def test_queues_terms_take_effect(simulated, rows, nodes, settings, want):
    assert kinds(simulated(rows, nodes, settings=settings)) == want


def test_a_default_time_limit_lets_a_short_job_pass(simulated):
    def wait(terms):
        rows = "0,7200,8,,q,,2h 10,60,16,,q 3600,60,8,,q"
        result = simulated(rows, "2", settings=f"queues: {{q: {terms}}}")
        return result["strategies"]["npusched"]["waits"]["one node"]["max_hours"]

    assert wait("{defaultTimeLimit: 5m}") == 0 < wait("{}")


@pytest.mark.parametrize(
    ("rows", "nodes", "words"),
    [
        ("0,1,8,a3,q", BOTH, "confined to lab, where there is no a3-super-pod"),
        ("0,1,8,310p", BOTH, "Add nodes that have 'huawei.com/Ascend310P'"),
        ("0,1,24,910b", BOTH, f"Use --nodes {B}=3 or more"),
        ("0,1,8", "a3=1:attic", "'attic' is no pool. The settings of --config define: lab"),
        ("0,,99,,,,,false", "1", "none of the trace's jobs would ever start"),
        ("0,,8", "1", "duration is empty"),
    ],
)
def test_what_cannot_be_replayed_is_named(simulated, rows, nodes, words):
    assert words in simulated(rows, nodes, settings=POOL + "queues: {q: {pools: [lab]}}")


def test_a_job_that_never_started_gets_the_usual_duration_within_its_limit(tmp_path):
    rows = "0,100,8\n0,300,8\n0,,8,,,,,false\n0,,8,,,,60,FALSE\n0,900,8,,,,,false\n"
    (trace := tmp_path / "trace.csv").write_text(HEADER + rows)
    assert [job.duration for job in read_jobs(trace)] == [100, 300, 300, 60, 900]
