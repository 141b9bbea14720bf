"""What people are told of a start, an eviction, and the way to a start."""

from dataclasses import replace

import pytest

from npu_cluster.decode.pods import read_pod
from npu_core.placement.explain.advice import smallest_change
from npu_core.scheduling import notes
from npu_core.scheduling.forecast import forecast
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.queues.accounts import accounts_of
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.snapshot import Snapshot
from tests.cluster.objects import pod
from tests.scheduling.snapshots import NOW, WHOLE, Site, waiting
from tests.scheduling.test_shares import NPU, queue


def in_queue(each, name, namespace="ns"):
    return replace(each, gang=replace(each.gang, queue=name, namespace=namespace))


def borrowing_site():
    """Queue `a` has both nodes, and `b` deserves one."""
    site = Site("0", "1")
    for node in "01":
        site.run(f"a{node}", {node: WHOLE}, resource=NPU, created=int(node))
    tree = QueueTree([queue("a", deserved=8), queue("b", deserved=8)])
    site.fields = {"queues": tree, "charged": {"ns/a0": "a", "ns/a1": "a"}}
    return site


def test_an_evicted_job_learns_the_queue_and_the_rule_but_not_a_strangers_name():
    site, taker = borrowing_site(), in_queue(waiting("secret", 8), "b", "other")
    accounts = accounts_of(Snapshot(dict(site.nodes), [taker], site.running, **site.fields))
    site.decide(taker)
    (order,) = site.memory.orders
    note = notes.eviction_note(order, site.running[order.gang], taker, accounts, NOW)
    assert note.text == (
        "It was evicted for a job of queue 'b': queue 'b' reclaimed its NPUs. That queue used "
        "0 NPUs of its share of 8, and queue 'a' 16 NPUs of its share of 8."
    )
    assert "other/secret" in note.detail


def test_a_forecast_names_the_victims_of_a_reclaim_that_is_not_yet_allowed():
    site, taker = borrowing_site(), in_queue(waiting("b0", 8), "b")
    brief = replace(read_pod(pod("p"), {NPU}), grace=20)
    for name, each in site.running.items():
        site.running[name] = replace(each, started=NOW - 15, gang=replace(each.gang, pods=(brief,)))
    snapshot = Snapshot(site.nodes, [taker], site.running, **site.fields)
    found = forecast(snapshot, Memory(), site.policy, NOW)
    assert [(order.gang, order.cause) for order in found.evictions] == [("ns/a1", "Reclaimed")]
    assert found.starts["ns/b0"] == NOW + 15 + 20  # the rest of its minimum run, then its grace


@pytest.mark.parametrize(
    ("younger", "rule"),
    [
        (waiting("young", 4, priority=5, age=0), "priority 5 goes before 0"),
        (waiting("young", 1, age=0), "the job that started fitted where the other did not"),
    ],
)
def test_the_rule_by_which_one_job_passed_another(younger, rule):
    site = Site("0", preemption=False).run("resident", {"0": range(4)})
    assert site.decide(waiting("old", 8, age=1), younger) == ["young"]
    (start,), (wait,) = site.decisions.starts, site.decisions.waits
    assert notes.rule_for_passing(start, wait, QueueTree(), site.memory) == rule


def test_moving_a_small_pod_is_advised_before_a_repair():
    site = Site("0", "1", "2").run("notebook", {"0": [0]}).run("half", {"1": range(4)})
    site.nodes["2"] = replace(site.nodes["2"], withheld="NodeD reports UnHealthy")
    advice = smallest_change(waiting("big", 8).request, site.nodes, site.policy.placement)
    assert advice.startswith("Move ")
    assert advice.endswith("off 0, with `npusched move`.")
