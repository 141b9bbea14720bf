"""Which nodes are kept as spares, who may use them, and who makes way for a returning gang."""

from dataclasses import replace

import pytest

from npu_core.goodput import TimeSpent, checkpoint_seconds
from npu_core.options import Options
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.snapshot import Lifetime
from tests.placement.builders import node
from tests.scheduling.snapshots import WHOLE, Site, gang, waiting
from tests.scheduling.test_shares import NPU, queue


def with_run(site, homes, spares=1, **options):
    big = replace(gang("big"), options=Options(spares=spares, **options), npu_pods=len(homes))
    site.run("big", dict.fromkeys(homes, WHOLE), gang=big, resource=NPU)
    site.fields["with_spares"] = {big.id: big}
    return site


def spares_of(site):
    kept = site.memory.spares["ns/big"]
    return sorted(kept.chips), kept.busy, site.memory.missing_spares.get("ns/big", 0)


def preemptible(name, *shapes):
    each = waiting(name, *shapes)
    return replace(each, gang=replace(each.gang, preemptible=True))


CHOICES = {
    "a free node": ({"2": [0]}, {}, (["3"], 0, 0)),
    "the node with the fewest jobs": ({"2": [0, 1], "3": [0]}, {}, (["3"], 1, 0)),
    "one that only borrowers use": ({"2": [0], "3": [0, 1]}, {"preemptible": True}, (["2"], 0, 0)),
    "none under a service": ({"2": [0], "3": [0]}, {"lifetime": Lifetime.ENDLESS}, ([], 0, 1)),
}


@pytest.mark.parametrize(("residents", "fields", "want"), CHOICES.values(), ids=CHOICES)
def test_the_choice_of_a_spare(residents, fields, want):
    site = with_run(Site(*"0123"), "01")
    for host, chips in residents.items():
        for chip in chips:
            site.run(f"small{host}{chip}", {host: [chip]}, **fields)
    site.decide()
    assert spares_of(site) == want


def test_each_domain_gets_its_own_and_no_more_than_it_has_nodes_there():
    racks = dict(zip("0123456", "aaabbbc", strict=True))
    site = Site(*(replace(node(name), labels={"rack": rack}) for name, rack in racks.items()))
    with_run(site, "03", spares=5, domain_label="rack").decide()
    assert spares_of(site) == (["1", "4"], 0, 0)


def test_a_broken_spare_is_replaced_before_a_waiting_gang_is_tried():
    site = with_run(Site(*"0123"), "01")
    site.decide()
    site.nodes["2"] = replace(site.nodes["2"], unhealthy=1, free=0xFE)
    assert site.decide(waiting("next", 8)) == []
    assert spares_of(site) == (["3"], 0, 0)


def test_only_a_preemptible_or_more_urgent_gang_uses_a_spare():
    site = with_run(Site(*"012"), "01")
    assert site.decide(waiting("plain", 1), preemptible("guest", 1)) == ["guest"]
    assert site.decide(waiting("urgent", 8, priority=1)) == ["urgent"]


def test_spares_stay_under_the_ceiling_and_end_with_their_gang():
    site = with_run(Site(*"0123"), "01", spares=2)
    site.fields |= {"queues": QueueTree([queue("default", capability=24)])}
    site.decide()
    assert spares_of(site) == (["2"], 0, 1)
    site.end("big")
    assert site.decide(waiting("next", 8, 8, 8)) == ["next"]
    assert not site.memory.spares


def test_a_returning_gang_takes_its_lent_spare_before_other_preemptible_work():
    site = with_run(Site(*"012"), "0")
    site.decide()
    site.run("borrower", {"1": WHOLE}, preemptible=True, created=1)
    site.run("other", {"2": WHOLE}, preemptible=True, created=2)
    site.restart("big")
    site.nodes["0"] = replace(site.nodes["0"], withheld="NodeD reports UnHealthy")
    site.decide(waiting("big", 8))
    assert [(order.gang, order.notice) for order in site.memory.orders] == [("ns/borrower", 10)]


def test_reclaim_stops_trials_before_a_notebook():
    site = Site("0", "1").run("notebook", {"0": WHOLE}, resource=NPU, loss=4.0, created=9)
    for chip in WHOLE:
        site.run(f"trial{chip}", {"1": [chip]}, resource=NPU, loss=0.25)
    tree = QueueTree([queue("a", deserved=8), queue("b", deserved=8)])
    site.fields = {"queues": tree, "charged": dict.fromkeys(site.running, "a")}
    taker = waiting("taker", 8)
    site.decide(replace(taker, gang=replace(taker.gang, queue="b")))
    assert site.victims == [f"trial{chip}" for chip in WHOLE]


def test_goodput_and_the_checkpoint_interval():
    spent = TimeSpent(running=90, stopping=1) + TimeSpent(waiting=4, starting=3, undone=2)
    assert (spent.goodput, TimeSpent().goodput) == (0.9, 1)
    # 100 chips fail every 30,000 s.
    assert round(checkpoint_seconds(100, 2, 6e6)) == 1897
    assert checkpoint_seconds(100, 0, 6e6) is None
