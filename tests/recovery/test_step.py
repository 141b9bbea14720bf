"""Incidents from start to finish."""

from dataclasses import replace

import pytest

from npu_core.huawei.jobs import retries_to_publish
from npu_core.nodes import Reservation
from npu_core.recovery import situation as do
from npu_core.recovery.state import GangState
from npu_core.recovery.step import after_gang
from tests.recovery.world import A3, HEALTHY, NPU, START, World, broken, not_ready, sub_healthy


def crash(world, *ranks):
    for rank in ranks:
        world.change(rank, phase="Failed")


def test_a_healthy_job_needs_no_state_and_no_timer():
    world = World()
    assert world.decide() == do.Decision(GangState.of(world.gang))


def test_healthy_nodes_are_held_until_the_job_is_back():
    world = World()
    world.health["n1"] = broken()
    world.run(room=False)
    chips = {"n0": 0xFF, "n1": 0b1000, "n2": 0xFF, "n3": 0xFF}
    layout = {0: "n0", 2: "n2", 3: "n3"}
    want = Reservation("ml/bert", "recovery", START + 600, chips, layout=layout, avoid=("n1",))
    assert world.state.reservation == replace(want, since=START, resource=NPU, amount=32)
    assert do.NameRanks((11,), START) in world.done
    world.run(seconds=7)
    record = world.state.records[0]
    assert (world.state.reservation, world.state.incident) == (None, None)
    assert (record.deleted, record.placed, record.running) == (START, START + 7, START + 7)


def test_the_hold_ends_though_the_job_never_fits_and_its_timeline_goes_on():
    world = World(spare=0)
    world.health["n1"] = broken()
    world.run()
    world.run(seconds=600)
    assert (world.state.reservation, world.state.incident) == (None, None)
    world.health["n1"] = HEALTHY
    world.run(seconds=100)
    assert (world.state.total, world.state.records[0].running) == (1, START + 700)


def test_a_job_is_suspended_first_and_resumed_last():
    world = World(suspends=True, fault_scheduling="grace")
    crash(world, 1)
    assert world.operate().actions == (do.Suspend(),)
    assert world.operate().actions == ()
    world.control()
    assert world.deleted() == {1: False}
    world.terminate()
    assert world.operate().actions == (do.Resume(),)


def test_a_users_suspension_is_never_undone():
    world = World(suspends=True)
    world.health["n1"] = broken()
    world.operate(writes=1)
    world.suspended = True
    world.run()
    assert world.suspended
    assert (world.state.reservation, world.state.records[0].outcome) == (
        None,
        "suspended by its owner",
    )


def test_our_suspension_ends_even_if_the_state_is_lost():
    world = World(suspends=True)
    world.suspended = world.marked = True
    world.run()
    assert not world.suspended


@pytest.mark.parametrize("labels", [{"fault_scheduling": "grace"}, {}], ids=["grace", "graceExit"])
def test_every_graceful_deletion_has_a_deadline(labels):
    world = World(**labels)
    world.health["n1"] = broken() if labels else sub_healthy()
    world.operate()
    world.now += 899
    assert world.deleted() == {}
    assert world.decide().due == START + 900
    world.now += 1
    assert world.deleted() == dict.fromkeys(range(4), True)


@pytest.mark.parametrize("suspends", [True, False])
def test_a_deletion_that_was_cut_off_halfway_is_repeated(suspends):
    world = World(1, suspends=suspends, fault_scheduling="grace")
    crash(world, 0)
    world.operate(writes=1)
    world.change(0, terminating=True)
    assert world.deleted() == {0: False}


def test_a_pod_that_outlasts_force_does_not_strand_the_job():
    world = World(suspends=True)
    world.health["n1"] = not_ready(60)
    stuck = replace(world.pod(1), terminating=True)
    for seconds in (0, 0, 0, 1200, 0, 0):
        world.pods[stuck.uid] = stuck
        world.run(1, seconds)
    assert (world.suspended, world.state.total) == (False, 1)
    assert "PodsStuck" in world.reasons


def test_the_agent_is_told_before_a_graceful_exit_and_again_after():
    world = World()
    world.health["n1"] = sub_healthy()
    world.run()
    assert (world.done[0], world.done[-1]) == (do.GracefulExit(True), do.GracefulExit(False))


def test_pods_that_fail_while_being_stopped_cost_nothing():
    world = World(suspends=True)
    world.health["n1"] = sub_healthy()
    world.operate(writes=1)
    crash(world, 0, 2)
    world.run()
    assert (world.state.total, world.state.charged) == (1, 0)


def test_one_charge_however_many_pods_fail_and_it_is_published_late():
    world = World(fault_retry_times=1)
    crash(world, 1, 2)
    world.operate(writes=1)
    assert retries_to_publish(world.gang, world.state) == 1
    world.run()
    assert (world.state.charged, retries_to_publish(world.gang, world.state)) == (1, 0)


def test_a_crash_is_refunded_when_its_chip_turns_out_to_be_broken():
    world = World()
    crash(world, 1)
    world.operate(writes=1)
    world.health["n1"] = broken()
    world.run()
    state = world.state
    assert (state.total, state.charged, state.records[0].cause) == (1, 0, "CardUnhealthy")


def test_a_pod_that_the_kubelet_rejects_costs_nothing():
    world = World()
    world.change(1, phase="Failed", reason="UnexpectedAdmissionError")
    world.run()
    assert (world.state.total, world.state.charged) == (1, 0)


def test_a_spent_budget_stops_the_job_and_raising_the_label_does_not_refill_it():
    world = World(fault_retry_times=1)
    crash(world, 1)
    world.run()
    world.labels["fault-retry-times"] = "5"
    crash(world, 2)
    world.run()
    assert [pod.phase for pod in world.pods.values()] == ["Failed"]
    assert (world.state.total, world.state.charged, world.state.reservation) == (1, 1, None)
    assert world.reasons.count("RetriesExhausted") == 1


def test_hardware_restarts_go_on_after_the_budget_is_spent():
    world = World(fault_retry_times=-1)
    world.health["n1"] = broken()
    assert len(world.deleted()) == 4


def test_a_recreated_job_starts_afresh():
    world = World()
    crash(world, 1)
    world.run()
    world.recreate()
    assert world.decide().state == GangState.of(world.gang)


def test_a_crash_loop_backs_off_until_the_job_has_been_stable():
    world, pauses = World(fault_retry_times=9), []
    for ran in (1, 1, 1, 1, 600):
        world.now += ran
        crash(world, 1)
        world.run()
        pause = world.state.not_before - world.now if world.state.incident else 0
        pauses.append(pause)
        world.run(seconds=pause)
    assert pauses == [0, 5, 10, 20, 0]


def test_one_pod_falls_back_to_its_block_and_then_the_job_for_one_charge():
    world = World(pod_rescheduling="on", sp_block=32, shape=A3, fault_retry_times=1)
    crash(world, 3)
    waiting = []
    for seconds in (0, 5, 1, 5, 1):
        world.run(seconds=seconds, room=False)
        waiting.append({pod.task_index for pod in world.pods.values() if pod.waiting})
    assert waiting == [{3}, {3}, {2, 3}, {2, 3}, {0, 1, 2, 3}]
    assert (world.state.total, world.state.charged, world.state.records[0].scope) == (1, 1, "job")


def test_a_block_of_one_pod_still_falls_back_to_the_job():
    world = World(pod_rescheduling="on", sp_block=16, shape=A3)
    crash(world, 3)
    for seconds in (0, 6, 6):
        world.run(seconds=seconds, room=False)
    assert all(pod.waiting for pod in world.pods.values())


def test_process_level_recovery_falls_back_only_once_paused():
    world = World(pod_rescheduling="on", process_recover_enable="on")
    crash(world, 3)
    world.run(room=False)
    world.run(seconds=60, room=False)
    assert world.state.incident.scope == "pods"
    world.labels["process-recover-enable"] = "pause"
    assert len(world.deleted()) == 3


def test_a_second_fault_joins_the_incident():
    world = World(pod_rescheduling="on")
    world.health["n1"] = broken()
    world.run(room=False)
    world.health["n2"] = broken()
    assert world.deleted() == {2: True}
    assert (world.state.total, world.state.reservation.avoid) == (1, ("n1", "n2"))


def test_the_brake_delays_a_restart():
    world = World()
    world.health["n1"], world.braked = broken(), True
    assert (world.deleted(), world.reasons) == ({}, ["RestartPaused"])
    world.braked = False
    assert len(world.deleted()) == 4


def test_turning_fault_scheduling_off_spares_the_remaining_pods():
    world = World()
    world.health["n1"] = broken()
    world.operate(writes=2)
    world.labels["fault-scheduling"] = "off"
    assert (world.deleted(), world.state.reservation) == ({}, None)


def test_preemption_stops_any_job_without_charge_record_or_hold():
    world = World(suspends=True, fault_scheduling="off")
    world.evicted = {world.pod(2).uid: "Preempted"}
    world.run(room=False)
    state = world.state
    assert all(pod.waiting for pod in world.pods.values())
    assert (state.total, state.charged, state.reservation, state.incident) == (0, 0, None, None)
    assert [record.cause for record in state.records] == ["Preempted"]


def test_an_eviction_never_takes_the_last_life():
    world = World()
    world.evicted, world.eviction_would_fail_job = dict.fromkeys(world.pods, "Reclaimed"), True
    assert (world.deleted(), world.reasons) == ({}, ["EvictionRefused"])


def test_a_gang_that_is_evicted_while_it_waits_gives_up_its_reservation():
    world = World(spare=0)
    world.health["n1"] = broken()
    world.run()
    world.revoked = True
    world.run()
    assert (world.state.reservation, world.state.incident, world.state.total) == (None, None, 1)
    assert world.reasons[-1] == "HoldRevoked"


def test_a_move_is_recorded_and_starts_the_cool_down():
    world = World()
    world.evicted = dict.fromkeys(world.pods, "Rebalanced")
    world.run()
    assert (world.state.last_move, world.state.records[0].outcome) == (START, "running again")


def test_only_bare_pods_leave_their_record_behind_and_not_for_ever():
    world = World()
    world.health["n1"] = broken()
    world.operate()
    assert after_gang(world.state, START, world.rules) == (None, None)
    kept, until = after_gang(replace(world.state, owner=None), START, world.rules)
    assert (kept.total, kept.reservation, kept.incident) == (1, None, None)
    assert after_gang(kept, until, world.rules) == (None, None)
