"""Who starts, who makes way and who is waited for."""

from dataclasses import replace

import pytest

from npu_core.scheduling import reasons, wording
from npu_core.scheduling.disruption import Budget, Budgets
from npu_core.scheduling.search_budget import FAILED_SEARCHES
from npu_core.shapes import Shape
from npu_core.snapshot import Lifetime, Snapshot, Transaction
from tests.placement.builders import node, shape
from tests.scheduling.snapshots import NOW, WHOLE, Site, gang, waiting

A2, A2_X16 = "module-910b-8", "module-910b-16"


def full(*names, **fields):
    site = Site(*names)
    for name in names:
        site.run(f"on-{name}", {name: WHOLE}, **fields)
    return site


def on(kind, chips=8):
    return shape(chips, selector=(("accelerator-type", kind),))


def test_gangs_start_by_priority_then_age_and_later_ones_may_pass():
    line = [
        waiting("young", 8, age=1),
        waiting("old", 8, age=30),
        waiting("urgent", 8, priority=5, age=0),
        waiting("too-big", 8, 8, 8, age=40),
    ]
    assert Site("a", "b").decide(*line) == ["urgent", "old"]


def test_each_waiting_gang_knows_how_many_want_its_hardware_first():
    site = Site(node("a", [], kind=A2), node("b", [], chips=16, kind=A2_X16))
    names = {"first": A2, "elsewhere": A2_X16, "second": A2, "third": A2}
    line = [waiting(name, on(kind), age=90 - i) for i, (name, kind) in enumerate(names.items())]
    site.decide(waiting("invalid", on(A2, 9), age=99), *line)
    assert [wait.ahead for wait in site.decisions.waits] == [0, 0, 0, 1, 2]
    assert wording.describe_wait(site.decisions.waits[-1]).endswith("Two jobs are ahead of it.")


HELD_BACK = {
    "kube-scheduler refuses a pod everywhere": {
        "cannot_start": reasons.RefusedByScheduler("p", "no claim")
    },
    "it lacks pods": {"cannot_start": reasons.Incomplete(1, 2)},
    "it is invalid": {"cannot_start": reasons.Invalid("bad label")},
    "kube-scheduler may refuse the freed nodes": {"vetted": False},
}


@pytest.mark.parametrize("fields", HELD_BACK.values(), ids=list(HELD_BACK))
def test_nothing_is_evicted_or_kept_for_a_gang_that_something_else_stops(fields):
    site = Site("a", "b").run("old", {"a": WHOLE})
    urgent = waiting("urgent", 8, 8, priority=9)
    site.decide(urgent)
    assert site.victims == ["old"]
    assert site.decide(replace(urgent, **fields), waiting("small", 8)) == ["small"]
    assert (site.victims, site.reserved) == ([], {})


def test_one_chip_costs_one_replica_of_the_lowest_priority():
    site = Site("a")
    for chip in WHOLE:
        site.run(f"replica-{chip}", {"a": [chip]}, priority=0 if chip == 5 else 1)
    site.decide(waiting("urgent", 1, priority=9))
    assert site.victims == ["replica-5"]


def test_a_pod_without_npus_makes_way_when_it_is_cpu_that_is_short():
    site = Site("a").run("trainer", {"a": [0]})
    site.run("hog", {"a": []}, tenant={"shape": Shape(requests=(("cpu", 60),))})
    site.decide(waiting("urgent", shape(1, cpu=32), priority=9))
    assert site.victims == ["hog"]


@pytest.mark.parametrize("fields", [{"evictable": False}, {"priority": 9}, {"budgets": {"b": 1}}])
def test_some_gangs_are_never_victims(fields):
    site = full("a", **fields)
    site.decide(waiting("urgent", 8, priority=9))
    assert site.victims == []


def test_two_preemptions_in_one_cycle_share_one_disruption_budget():
    site = full("a", "b", budgets={"ns/pdb": 1})
    site.fields["budgets"] = Budgets([Budget("ns/pdb", (), 1)])
    site.decide(waiting("one", 8, priority=9), waiting("two", 8, priority=9))
    assert len(site.victims) == 1


def test_what_one_victim_frees_serves_two_gangs_without_a_second_victim():
    site = Site("a", "b", "c", "d").run("x", {"a": WHOLE, "b": WHOLE})
    site.run("y", {"c": WHOLE, "d": WHOLE})
    line = waiting("one", 8, priority=9), waiting("two", 8, priority=9)
    for _ in range(2):
        site.decide(*line)
        assert (len(site.victims), len(site.reserved)) == (1, 2)


def test_freed_nodes_go_to_the_beneficiary_and_not_to_an_older_gang():
    site = Site("a", "b").run("x", {"a": WHOLE}).run("y", {"b": WHOLE})
    urgent = waiting("urgent", 8, 8, priority=9)
    older = waiting("older", 8, priority=9, age=900, may_preempt=False)
    site.decide(urgent)
    site.end("x")
    assert (site.decide(urgent, older), site.victims) == ([], ["y"])
    site.end("y")
    assert (site.decide(urgent, older), list(site.reserved)) == (["urgent"], ["older"])


def test_the_beneficiary_starts_as_soon_as_it_fits_anywhere():
    site = Site("a", "b").run("victim", {"a": WHOLE}).run("peer", {"b": WHOLE}, priority=9)
    urgent = waiting("urgent", 8, priority=9)
    site.decide(urgent)
    site.end("peer")
    assert (site.decide(urgent), site.victims, site.reserved) == (["urgent"], [], {})


def test_a_gang_keeps_what_it_has_gathered_behind_a_batch_job():
    site = Site("a", "b", "c").run("long", {"a": WHOLE})
    line = waiting("big", 8, 8, 8), waiting("small", 8, age=50)
    for at in (0, 601, 86_400):
        assert (site.decide(*line, at=at), site.reserved) == ([], {"big": ["a", "b", "c"]})
    site.end("long")
    assert site.decide(*line, at=86_401) == ["big"]


@pytest.mark.parametrize(
    ("lifetime", "lasts"), [(Lifetime.UNKNOWN, 600), (Lifetime.FINITE, 7 * 86_400)]
)
def test_every_reservation_ends_and_is_followed_by_a_pause(lifetime, lasts):
    site = Site("a", "b").run("resident", {"a": WHOLE}, lifetime=lifetime)
    line = waiting("big", 8, 8), waiting("next", 8, 8, age=60), waiting("small", 8, age=50)
    assert site.decide(*line) == site.decide(*line, at=lasts - 1) == []
    assert site.decisions.due == NOW + lasts
    assert (site.decide(*line, at=lasts), site.reserved) == (["small"], {})
    site.decide(*line, at=lasts + 60)
    assert list(site.reserved) == ["big"]


def test_progress_keeps_a_reservation_alive_behind_bare_pods():
    site, big = full("a", "b", lifetime=Lifetime.UNKNOWN), waiting("big", 8, 8)
    site.decide(big)
    site.end("on-a")
    site.decide(big, at=500)
    assert site.decide(big, waiting("small", 8, age=1), at=1000) == []


WILL_NOT_COME_FREE = {
    "a service runs there": lambda: Site("a", "b").run(
        "s", {"a": WHOLE}, lifetime=Lifetime.ENDLESS
    ),
    "a chip is broken": lambda: Site(node("a", range(7), unhealthy=0x80), "b"),
    "it is withheld": lambda: Site(node("a", withheld="NodeD reports UnHealthy"), "b"),
    "an unknown process has a chip": lambda: Site(node("a", range(7)), "b"),
}


@pytest.mark.parametrize("build", WILL_NOT_COME_FREE.values(), ids=list(WILL_NOT_COME_FREE))
def test_nothing_is_gathered_towards_a_node_that_will_not_come_free(build):
    site = build()
    assert site.decide(waiting("big", 8, 8), waiting("small", 8, age=1)) == ["small"]
    assert site.reserved == {}


def test_one_gang_gathers_from_each_kind_of_hardware():
    wide = [node(name, chips=16, kind=A2_X16) for name in "xy"]
    site = Site(node("a", kind=A2), node("b", kind=A2), *wide)
    site.run("p", {"a": WHOLE}).run("q", {"x": range(16)})
    site.decide(
        waiting("huge", *[on(A2)] * 3, age=400),
        waiting("first", on(A2), on(A2), age=300),
        waiting("second", on(A2), on(A2), age=200),
        waiting("other", on(A2_X16, 16), on(A2_X16, 16)),
    )
    assert site.reserved == {"first": ["a", "b"], "other": ["x", "y"]}


def test_a_reservation_does_not_bar_a_gang_that_is_ahead():
    site, big = Site("a", "b").run("long", {"a": WHOLE}), waiting("big", 8, 8)
    site.decide(big)
    assert site.decide(big, waiting("older", 8, age=500)) == ["older"]


def test_a_complete_gang_takes_the_chips_of_incomplete_ones_after_a_moment():
    site = full("a", "b")
    site.running, site.fields["tentative"] = {}, {"ns/on-a", "ns/on-b"}
    assert (site.decide(waiting("ready", 8, age=0)), site.decisions.due) == ([], NOW + 1)
    assert site.decide(waiting("ready", 8, age=0), at=1) == ["ready"]
    assert len(site.decisions.starts[0].displaces) == 1


def test_gangs_that_search_in_vain_leave_the_next_cycle_to_the_others():
    site = full("a")
    hopeless = [waiting(f"h{n}", shape(8, cpu=100 + n), priority=9) for n in range(FAILED_SEARCHES)]
    line = *hopeless, waiting("urgent", 8, priority=5)
    site.decide(*line)
    assert (site.victims, site.decisions.due) == ([], NOW)
    for _ in range(2):
        site.decide(*line)
    assert site.victims == ["on-a"]


def test_a_preemption_names_only_victims_of_its_own_namespace():
    foreign = replace(gang("secret"), namespace="other")
    text = wording.preempting(gang("urgent"), [gang("mine"), foreign])
    assert text == "Stopping 2 jobs of lower priority: ns/mine, ..."


def test_a_restart_leaves_a_waiting_gang_what_it_has_gathered():
    site = Site("a", "b").run("long", {"a": WHOLE})
    line = waiting("big", 8, 8), waiting("small", 8, age=50)
    site.decide(*line)
    assert (site.restart("long").decide(*line), site.reserved) == ([], {"big": ["a", "b"]})


@pytest.mark.parametrize(("priority", "victims"), [(0, []), (9, ["away"])])
def test_a_restarting_gang_loses_its_chips_only_as_a_running_one_would(priority, victims):
    site = Site("a").run("away", {"a": WHOLE}).restart("away")
    for _ in range(2):
        assert (site.decide(waiting("other", 8, priority=priority)), site.victims) == ([], victims)


def test_a_transaction_rolls_back():
    site = Site("a", "b").run("old", {"a": WHOLE})
    site.decide(waiting("new", 8))
    (start,), transaction = site.decisions.starts, Transaction(Snapshot(site.nodes))
    with transaction.what_if():
        transaction.assume(start.request, start.plan)
        transaction.evict({"ns/old@a"})
        assert not transaction.nodes["b"].free and transaction.nodes["a"].tenants[0].terminating
    assert transaction.nodes == site.nodes
