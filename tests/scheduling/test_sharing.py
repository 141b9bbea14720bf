"""The cycle with queues, time limits and preemptible gangs, and its estimates."""

import random
from dataclasses import replace

import pytest

from npu_cluster.store.schedule import Schedule, read_schedule, schedule_data
from npu_core.nodes import CORDON
from npu_core.options import Options
from npu_core.placement.planner import plan
from npu_core.scheduling import reasons, wording
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.forecast import forecast
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues.shares import RecentUse
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.scheduling.search_budget import FAILED_SEARCHES, SKIP_SECONDS
from npu_core.shapes import PodTerm, Taint
from npu_core.simulation.replay import Costs, replay
from npu_core.simulation.strategies import ours
from npu_core.simulation.traces import TraceJob
from npu_core.snapshot import Lifetime, Snapshot
from tests.placement.builders import shape
from tests.scheduling.snapshots import NOW, WHOLE, Site, waiting
from tests.scheduling.test_shares import NPU, queue
from tests.simulation.test_replay import nodes


class Teams(Site):
    """A gang's queue is the first letter of its name. Nodes are n0, n1 and so on."""

    def __init__(self, queues, residents, idle=0, fields=None, **policy):
        super().__init__(*(f"n{n}" for n in range(len(residents) + idle)), **policy)
        self.fields = {"queues": QueueTree(queues), "charged": {}}
        for n, name in enumerate(residents):
            self.run(f"{name}{n}", {f"n{n}": WHOLE}, **(fields or {}))

    def run(self, name, where, **fields):
        self.fields["charged"][f"ns/{name}"] = name[0]
        return super().run(name, where, resource=NPU, **fields)

    def forecast(self, *line):
        snapshot = Snapshot(dict(self.nodes), line, dict(self.running), **self.fields)
        found = forecast(snapshot, self.memory, self.policy, NOW)
        return {gang.removeprefix("ns/"): time - NOW for gang, time in found.starts.items()}


def asks(name, *shapes, limit=0, **fields):
    entry = waiting(name, *shapes or [8], **fields)
    return replace(entry, gang=replace(entry.gang, queue=name[0], time_limit=limit))


HALVES = [queue("a", deserved=16), queue("b", deserved=16)]
WEIGHTS = [queue("a"), queue("b")]
RECLAIMS = {
    "up to what it deserves": (Teams(HALVES, "aaaa"), 2),
    "a guarantee needs no switch": (Teams([queue("a"), queue("b", guarantee=8)], "aaaa"), 1),
    "not for weight alone": (Teams(WEIGHTS, "aaaa"), 0),
    "unless that is switched on": (Teams(WEIGHTS, "aaaa", reclaim=True), 2),
    "not from a queue that forbids it": (
        Teams([queue("a", reclaimable=False), HALVES[1]], "aaaa"),
        0,
    ),
    "not below the other's guarantee": (
        Teams([queue("a", guarantee=24), queue("b", deserved=32)], "aaaa"),
        1,
    ),
    "not work that has just begun": (Teams(HALVES, "aaaa", fields={"started": NOW - 5}), 0),
    "whatever its priority": (Teams(HALVES, "aaaa", fields={"priority": 99}), 2),
    "not once it has its share": (Teams(HALVES, "aabb"), 0),
}


@pytest.mark.parametrize(("site", "victims"), RECLAIMS.values(), ids=RECLAIMS)
def test_how_many_gangs_are_reclaimed_for_three_that_wait(site, victims):
    for _ in range(2):
        site.decide(asks("b-1"), asks("b-2"), asks("b-3"))
        assert [order.cause for order in site.memory.orders] == ["Reclaimed"] * victims


def test_the_cycle_asks_to_run_again_when_the_minimum_run_time_is_over():
    site = Teams(HALVES, "aaaa", fields={"started": NOW - 5})
    site.decide(asks("b-1"))
    assert site.decisions.due == NOW + 25


def test_reclaim_evicts_the_fewest_gangs():
    site = Teams([queue("a", deserved=0), queue("b", deserved=16)], "a", idle=1)
    site.run("a-x", {"n1": [0]}).run("a-y", {"n1": [4]})
    site.decide(asks("b-1"))
    assert site.victims == ["a0"]


def test_reclaim_starts_with_the_nearest_relatives():
    family = [queue(name, parent="p", deserved=16) for name in "ab"]
    site = Teams([queue("p", deserved=32), *family, queue("c", deserved=0)], "aaacc")
    site.decide(asks("b-1"))
    assert site.victims[0].startswith("a")


def test_reclaimed_chips_do_not_go_back_to_an_urgent_gang_of_the_borrower():
    site = Teams(HALVES, "aaaa", fields={"priority": 9})
    site.decide(asks("b-1"))
    site.end(site.victims[0])
    assert site.decide(asks("a-9", priority=9), asks("b-1")) == ["b-1"]


def test_priority_does_not_reach_into_another_queues_share():
    site = Teams(HALVES, "aabb")
    site.decide(asks("b-1", priority=9))
    assert [name[0] for name in site.victims] == ["b"]


def test_idle_nodes_are_dealt_out_by_weight_whatever_the_age():
    site = Teams([queue("a"), queue("b", weight=2)], "", idle=6)
    line = [asks(f"{name}-{n}", age=age) for name, age in (("a", 99), ("b", 9)) for n in range(6)]
    assert sorted(name[0] for name in site.decide(*line)) == list("aabbbb")


def test_a_queue_of_higher_priority_is_served_first():
    site = Teams([queue("a"), queue("b", priority=1)], "b", idle=1)
    assert site.decide(asks("a-1", age=99), asks("b-1", age=9)) == ["b-1"]


def test_above_their_shares_the_queue_that_has_used_less_lately_goes_first():
    site = Teams([queue(name, deserved=8) for name in "abc"], "ab", idle=1)
    stored = schedule_data(Schedule(Memory(recent=RecentUse(NOW, {NPU: {"a": 20.0}}))))
    site.memory = read_schedule({"data": stored}).memory
    assert site.decide(asks("a-1", age=99), asks("b-1", age=9)) == ["b-1"]
    assert site.memory.recent.current == {NPU: {"a": 8, "b": 16}}


CEILINGS = {
    "its room is kept": (8, {}, ["a0"]),
    "it returns under a ceiling that has fallen": (4, {}, ["a0"]),
    "a service's new pod is admitted anew": (4, {"purpose": "replacement"}, []),
    "what it does not need is free": (16, {}, ["a0", "a-new"]),
}


@pytest.mark.parametrize(("capability", "fields", "starts"), CEILINGS.values(), ids=CEILINGS)
def test_a_restarting_gang_counts_against_its_ceiling(capability, fields, starts):
    site = Teams([queue("a", capability=capability)], "a", idle=1).restart("a0", **fields)
    assert bool(site.decide(asks("a-new", age=999))) == ("a-new" in starts)
    assert site.decide(asks("a-new", age=999), asks("a0")) == starts


def test_a_gang_that_comes_back_goes_before_every_queue():
    site = Teams([queue("a"), queue("b", priority=9)], "a", idle=1).restart("a0", amount=16)
    assert site.decide(asks("b-1", priority=9), asks("a0", 8, 8)) == ["a0"]


def test_rounding_lets_a_queue_reclaim_but_never_two_in_turn():
    site = Teams([queue("a", deserved=16), queue("b", deserved=16)], "aaa", idle=1)
    site.nodes["n3"] = replace(site.nodes["n3"], free=0x7F, unhealthy=0x80)
    site.decide(asks("b-big", 8, 8))
    freed = [f"n{name[1:]}" for name in site.victims]
    assert len(freed) == 2
    for name in site.victims:
        site.end(name)
    site.memory = Memory()
    site.run("b-big", dict.fromkeys(freed, WHOLE))
    site.run("a-small", {"n3": range(6)})
    for chips in (2, 8):
        assert (site.decide(asks("a-again", chips)), site.victims) == ([], [])


def test_cordoned_nodes_add_nothing_to_the_shares():
    site = Teams(WEIGHTS, "aa", idle=2, reclaim=True)
    for name in ("n2", "n3"):
        site.nodes[name] = replace(site.nodes[name], taints=(Taint(CORDON),))
    site.decide(asks("b-1"))
    assert len(site.victims) == 1


def test_a_ceiling_of_cpu_holds_at_a_start_through_a_restart_and_by_preemption():
    capped = replace(queue("a"), capability={"cpu": 10_000})
    site, heavy = Teams([capped], "", idle=3), shape(8, cpu=6000)
    for each in site.nodes.values():
        each.room["cpu"] = 64_000
    assert site.decide(asks("a-1", heavy), asks("a-2", heavy)) == ["a-1"]
    assert wording.describe_wait(site.decisions.waits[0]) == (
        "Queue 'a' has a capability of 10 CPUs, and too many of them are in use for its 6."
    )
    site.run("a0", {"n0": WHOLE}, tenant={"shape": heavy}, host={"cpu": 6000})
    assert (site.decide(asks("a-1", heavy, priority=9)), site.victims) == ([], ["a0"])
    site.memory = Memory()
    site.restart("a0", host={"cpu": 6000})
    assert site.decide(asks("a-1", heavy, age=999)) == []
    assert site.decide(asks("a-1", heavy, age=999), asks("a0", heavy)) == ["a0"]


def test_a_guarantee_stays_idle():
    site = Teams([*WEIGHTS, queue("c", guarantee=8)], "a", idle=2)
    assert len(site.decide(asks("a-1"), asks("b-1"))) == 1
    assert "guarantees leave 16 NPUs" in wording.describe_wait(site.decisions.waits[0])


def test_at_its_ceiling_a_queue_preempts_its_own():
    site = Teams([queue("a", capability=8)], "a", idle=1)
    assert (site.decide(asks("a-1", priority=9)), site.victims) == ([], ["a0"])


@pytest.mark.parametrize(
    ("waited", "lifetime", "starts"),
    [
        (100, Lifetime.FINITE, ["a-small"]),
        (700, Lifetime.FINITE, []),
        (700, Lifetime.ENDLESS, ["a-small"]),
    ],
)
def test_small_gangs_do_not_starve_a_large_one_under_a_ceiling(waited, lifetime, starts):
    site = Teams([queue("a", capability=16)], "a", idle=3, fields={"lifetime": lifetime})
    assert site.decide(asks("a-big", 8, 8, age=waited), asks("a-small", age=9)) == starts


def test_a_gang_in_the_wrong_queue_keeps_nobody_waiting():
    site = Teams(WEIGHTS, "a", idle=1)
    assert site.decide(asks("x-typo", 8, 8, priority=9), asks("a-1")) == ["a-1"]
    assert isinstance(site.decisions.waits[0].reason, reasons.WrongQueue)
    assert (site.victims, site.reserved) == ([], {})


def test_a_budget_that_blocks_an_eviction_is_named_only_to_those_who_may_know():
    site = Teams(HALVES, "aaaa", fields={"budgets": {"theirs/web": 1}})
    site.decide(asks("b-1"))
    (wait,) = site.decisions.waits
    assert "Disruption budget theirs/web forbids" in wording.describe_wait(wait, private=False)
    assert "A disruption budget forbids" in wording.describe_wait(wait)


def test_a_gang_that_asks_to_be_dequeued_gathers_for_five_minutes():
    site, big = Teams([], "a", idle=1), asks("big", 8, 8, options=Options(dequeue=True))
    assert [site.decide(big, asks("small", age=9), at=at) for at in (0, 300)] == [[], ["small"]]


def test_a_loan_is_remembered_from_the_promise_of_chips_until_it_is_called_in():
    site, big, spot = Teams([], "a", idle=1), asks("big", 8, 8), asks("spot", age=9)
    assert site.decide(big, replace(spot, gang=replace(spot.gang, preemptible=True))) == ["spot"]
    bound = site.run("spot", {"n1": WHOLE}, preemptible=True, started=NOW).running.pop("ns/spot")
    site.decide(replace(big, vetted=False))
    site.running["ns/spot"] = bound
    site.decide(big)
    assert site.victims == []
    site.end("a0")
    site.decide(big)
    assert site.victims == ["spot"]


def test_a_crowd_of_gangs_that_are_costly_to_plan_rests_and_keeps_its_reasons():
    asked = []

    def planner(request, nodes, policy):
        asked.append(request.job)
        return plan(request, nodes, policy)

    site, lonely = (
        Teams([], "", idle=1, planner=planner),
        shape(1, anti_affinity=(PodTerm((), ()),)),
    )
    crowd = [asks(f"h{n}", lonely, lonely) for n in range(FAILED_SEARCHES)]
    site.decide(*crowd)
    before, asked[:] = [wait.reason for wait in site.decisions.waits], []
    assert site.decide(*crowd, asks("fine", 1, age=1), at=1) == ["fine"]
    assert (asked, [wait.reason for wait in site.decisions.waits]) == (["ns/fine"], before)
    site.decide(*crowd, at=SKIP_SECONDS)
    assert "ns/h0" in asked


def test_estimates_follow_limits_and_backfill():
    site = Teams([], "a", idle=1, fields={"ends": NOW + 1000})
    line = [
        asks("big", 8, 8, limit=500, age=99),
        asks("slow", limit=2000, age=90),
        asks("brief", limit=900, age=80),
        asks("open-ended", 8, 8, age=70),
        asks("last", age=60),
    ]
    assert site.forecast(*line) == {"brief": 0, "big": 1000, "slow": 1500, "open-ended": 3500}


def test_an_estimate_allows_for_the_victims_grace_period():
    assert Teams(HALVES, "aaaa").forecast(asks("b-1"), asks("a-1")) == {"b-1": 900}


@pytest.mark.parametrize("seed", range(6))
def test_on_random_traces(seed):
    """The quick cycle of the simulator decides as the explaining one, and keeps the rules."""
    chance = random.Random(seed)
    jobs = [
        TraceJob(
            submitted=n * 40,
            duration=chance.randint(10, 1500),
            npus=chance.choice([1, 2, 4, 8, 8, 16]),
            priority=chance.choice([0, 0, 0, 5]),
            time_limit=chance.choice([0, 300, 2000]),
            queue=chance.choice("abc"),
            preemptible=chance.random() < 0.3,
        )
        for n in range(20)
    ]
    teams = [queue("a", deserved=16), queue("b", capability=16), queue("c", guarantee=8)]
    policy = SchedulingPolicy(order=chance.choice(["age", "shortest"]), turn_seconds=200)
    strategy = ours(policy, QueueTree(teams if seed % 3 else ()))

    def check(cluster, now, arrived):
        listed = replace(cluster.snapshot, waiting=tuple(cluster.waiting))
        full = cycle(listed, cluster.memory, policy, now + 5)
        quick = cycle(cluster.snapshot, cluster.memory, policy, now + 5, explain=False)
        assert (full.starts, full.memory) == (quick.starts, quick.memory)
        assert len(full.starts) + len(full.waits) == len(cluster.waiting)
        assert read_schedule({"data": schedule_data(Schedule(full.memory))}).memory == full.memory
        used = dict.fromkeys("abc", 0)
        for running in cluster.running.values():
            used[running.gang.queue] += running.chips
        assert not seed % 3 or (used["b"] <= 16 and used["a"] + used["b"] <= 24)

    outcome = replay(jobs, [], nodes(4), strategy, Costs(100, 10, 10), check)
    assert all(run.finished for run in outcome.runs)
    assert outcome.evictions < 3 * len(jobs)
