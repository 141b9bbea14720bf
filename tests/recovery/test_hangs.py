"""What counts as a hang, and what recovery makes of one."""

from dataclasses import replace

import pytest

from npu_core.health import ChipFault, Devices, Health
from npu_core.load import Reading
from npu_core.recovery import hangs
from npu_core.recovery.hangs import Sign
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.step import step
from tests.recovery.world import HEALTHY, NPU, World, broken

TIMEOUT = "npusched.io/hang-timeout"


def reporting(chips=range(8), **health):
    faults = tuple(ChipFault(chip, fault_code="80E18005,200001002") for chip in chips)
    return Health(devices=Devices(NPU, faults=faults), **health)


def using(percent, memory=50.0):
    return dict.fromkeys(range(8), Reading(percent, memory))


def on_both(first, second=None):
    return {"n0": first, "n1": first if second is None else second}


BUSY, UNUSED = {"readings": on_both(using(60))}, {"readings": on_both(using(0))}
REPORTED = {"health": on_both(reporting())}
TRAINED = (10, BUSY)

# Name: phases, each of so many minutes; and the sign that holds at the end.
COURSES = {
    "unused after training": ([TRAINED, (16, UNUSED)], Sign.UNUSED),
    "a long checkpoint": ([TRAINED, (14, UNUSED)], None),
    "two checkpoints": ([TRAINED, (14, UNUSED), (1, BUSY), (14, UNUSED)], None),
    "a start-up of hours": ([(300, UNUSED)], None),
    "readings of the chips' last user": ([(3, BUSY), (60, UNUSED)], None),
    "a short warm-up": ([(5, UNUSED), (0.5, BUSY), (60, UNUSED)], None),
    "light work": ([TRAINED, (60, {"readings": on_both(using(2))})], None),
    "one node works": ([TRAINED, (60, {"readings": on_both(using(0), using(9))})], None),
    "one node has no data": ([TRAINED, (60, {"readings": on_both(using(0), {})})], None),
    "no data": ([TRAINED, (60, {})], None),
    "a gap in the data": ([TRAINED, (14, UNUSED), (0.5, {}), (14, UNUSED)], None),
    "the operator was blind": ([TRAINED, (1, UNUSED), (30, None), (1, UNUSED)], None),
    "memory changes": ([TRAINED, (9, UNUSED), (9, {"readings": on_both(using(0, 51))})], None),
    "reported after training": ([TRAINED, (0.5, REPORTED)], Sign.REPORTED),
    "reported without Prometheus": ([(31, REPORTED)], Sign.REPORTED),
    "reported in start-up": ([(29, REPORTED)], None),
    "reported, but at work": ([(60, REPORTED | BUSY)], None),
    "one chip saves": ([(60, {"health": on_both(reporting(), reporting(range(1, 8)))})], None),
    "a stale report": ([(60, {"health": on_both(reporting(problem="stale"))})], None),
    "the plugin is away": ([(60, {"health": on_both(reporting(has_capacity=False))})], None),
    "the node is not ready": ([(60, {"health": on_both(reporting(ready=False))})], None),
}


def progress_after(gang, phases):
    progress, now = None, 1000.0
    for minutes, seen in phases:
        health, readings = (
            (seen or {}).get("health", on_both(HEALTHY)),
            (seen or {}).get("readings"),
        )
        activity = hangs.activity_of(gang, health.get, readings or {})
        for _ in range(int(minutes * 6)):
            now += 10
            if seen is not None:
                attempt = hangs.attempt_of(gang)
                progress = hangs.observe(progress, attempt, activity, now, RecoveryPolicy(), 180)
    return progress


@pytest.mark.parametrize(("phases", "sign"), COURSES.values(), ids=COURSES)
def test_what_counts_as_a_hang(phases, sign):
    assert progress_after(World(2).gang, phases).hung == sign


def test_the_timeout_counts_from_the_first_quiet_look_and_never_cuts_the_judgement_short():
    gang = World(2, **{TIMEOUT: "1m"}).gang
    assert hangs.restart_time(gang, progress_after(gang, [TRAINED, (14, UNUSED)])) is None
    assert hangs.restart_time(gang, progress_after(gang, [TRAINED, (1, REPORTED)])) == 1670


def test_a_new_pod_or_container_is_a_new_attempt_and_a_starting_one_is_none():
    world = World(2)
    hung = progress_after(world.gang, [(31, REPORTED)])
    world.change(0, restarts=1)
    attempt, quiet = hangs.attempt_of(world.gang), hangs.Activity(reported=True)
    assert not hangs.observe(hung, attempt, quiet, hung.seen + 5, world.rules, 180).hung
    for phase in ("Pending", "Succeeded"):
        world.change(0, phase=phase)
        assert not hangs.attempt_of(world.gang)


@pytest.mark.parametrize(
    ("labels", "why"),
    [
        ({}, f"it lacks {TIMEOUT}"),
        ({TIMEOUT: "soon"}, f"it lacks {TIMEOUT}"),
        ({TIMEOUT: "5m", "fault_retry_times": 0}, "it lacks fault-retry-times"),
        ({TIMEOUT: "5m", "fault_scheduling": "off"}, "it lacks fault-scheduling"),
        ({TIMEOUT: "5m", "jobID": "given"}, "only training jobs"),
        ({TIMEOUT: "5m", "ProcessRecoverStrategy": "x"}, "its PodGroup's annotation"),
    ],
)
def test_who_is_not_restarted(labels, why):
    assert hangs.why_not_restarted(World(2, **labels).gang).startswith(why)


def test_a_hang_blames_no_node_and_its_retry_returns_if_a_chip_proves_broken():
    world = World(2, pod_rescheduling="on", **{TIMEOUT: "5m"})
    state = step(None, replace(world.situation, hung=True), world.now, world.rules).state
    assert (state.charged, len(state.incident.targets), state.records[0].culprits) == (1, 2, ())
    assert (state.reservation.avoid, state.reservation.layout) == ((), {0: "n0", 1: "n1"})
    assert step(state, replace(world.situation, hung=True), world.now, world.rules).state == state

    world.state, world.health["n1"] = state, broken()
    after = world.decide().state
    assert (after.charged, [record.cause for record in after.records]) == (0, ["CardUnhealthy"])


def test_the_brake_holds_a_hang_back():
    world = World(2, **{TIMEOUT: "5m"})
    situation = replace(world.situation, hung=True, braked=True)
    assert not step(None, situation, world.now, world.rules).state.incident
