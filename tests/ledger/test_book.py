"""How events become entries, and entries sums."""

from dataclasses import replace

import pytest

from npu_core.health import Devices, Health
from npu_core.ledger.accounts import Account, add_up
from npu_core.ledger.book import Book
from npu_core.ledger.entries import Interruption, Ledger, Run, Span, Use, latest
from npu_core.ledger.levels import chips_held, chips_installed, levels
from npu_core.nodes import Node, Reservation, Tenant, booked
from npu_core.orders import PREEMPTED
from npu_core.recovery.state import CARD_UNHEALTHY, Record
from npu_core.shapes import DYNAMIC_VNPU, Shape
from npu_core.workloads import Pod
from tests.ledger.entries import ledger_of, level, of_kind, stay, total

RUNS = {
    "pods that overlap are one run": (
        [stay("a", 10, 20), stay("b", 11, 25, node="n1", outcome="failed")],
        [(0, 10, 25, 4, "failed")],
    ),
    "a restart is a second run": (
        [stay("b", 20), stay("a", 10, 20, outcome="stopped")],
        [(0, 10, 20, 2, "stopped"), (1, 20, 0, 2, "")],
    ),
    "also if its pods start before the old ones have ended": (
        [stay("a", 10, 22, outcome="stopped")._replace(leaving=19), stay("b", 20, node="n1")],
        [(0, 10, 20, 2, "stopped"), (1, 20, 0, 2, "")],
    ),
    "a pod and its replacement count once in the size": (
        [stay("a", 10), stay("b", 10, node="n1")._replace(leaving=20), stay("c", 22, node="n2")],
        [(0, 10, 0, 4, "")],
    ),
    "one replaced pod is no second run": (
        [stay("a", 10), stay("b", 10, 20, node="n1", outcome=""), stay("c", 22, node="n2")],
        [(0, 10, 0, 4, "")],
    ),
    "a name that is used again is a new job": (
        [stay("a", 10, 20), stay("b", 40, 50, submitted=30)],
        [(0, 10, 20, 2, "succeeded"), (0, 40, 50, 2, "succeeded")],
    ),
    "a restart that is heard of after the job's deletion is no new job": (
        [stay("a", 10, 20), stay("b", 21, 22, submitted=21)._replace(orphaned=True)],
        [(0, 10, 20, 2, "succeeded"), (1, 21, 22, 2, "succeeded")],
    ),
    "a pod that ends at once still ends": ([stay("a", 10, 10)], [(0, 10, 10, 2, "succeeded")]),
}


@pytest.mark.parametrize(("stays", "want"), RUNS.values(), ids=list(RUNS))
def test_runs(stays, want):
    book = Book()
    book.record(stays)
    assert [(r.number, r.start, r.end, r.chips, r.outcome) for r in of_kind(book, Run)] == want
    successor = Book(book.entries.values())
    successor.catch_up(stays, 60, 70)
    assert not successor.unsaved and not successor.begun


OUTAGES = {  # the pod was last seen at 100, and it is now 200
    "still running": ([stay("a", 10)], 0, False),
    "finished, and still there to say when": ([stay("a", 10, 130)], 130, False),
    "finished, by a clock that is behind": ([stay("a", 10, 70)], 100, False),
    "deleted": ([], 150, True),
    "deleted, and its chips taken": ([stay("b", 120, gang="other/b", ids=(1,))], 110, True),
    "deleted, and other chips taken": ([stay("b", 120, gang="other/b", ids=(2,))], 150, True),
    "deleted, and replaced": ([stay("b", 140, node="n1")], 120, True),
}


@pytest.mark.parametrize(("found", "end", "estimated"), OUTAGES.values(), ids=list(OUTAGES))
def test_what_happened_while_no_operator_ran(found, end, estimated):
    before = Book()
    before.record([stay("a", 10)])
    book = Book(before.entries.values())
    book.catch_up(found, 100, 200)
    span, run = of_kind(book, Span)[0], of_kind(book, Run)[0]
    assert (span.end, span.estimated, run.end) == (end, estimated, end)


@pytest.mark.parametrize(("cause", "lost"), [(CARD_UNHEALTHY, 2 * (5 + 3)), (PREEMPTED, 0)])
def test_only_a_fault_makes_pods_time_lost(cause, lost):
    book = Book()
    book.record([stay("a", 10, 55), stay("b", 60, 100)])
    book.set_incidents("team/a", [Record(cause, 50)], 51)
    book.set_incidents("team/a", [Record(cause, 50, running=63, outcome="running again")], 64)
    sums = total(book, 100)
    assert (sums.used, sums.lost) == (2 * 85 - lost, lost)
    assert (sums.interruptions, sums.interrupted, sums.starts, sums.waited) == (1, 2 * 13, 1, 9)


def test_an_incident_ends_with_the_next_or_with_its_job():
    book = Book()
    book.record([stay("a", 10)])
    first = Record(CARD_UNHEALTHY, 20, outcome="stopped again before it ran")
    book.set_incidents("team/a", [Record(CARD_UNHEALTHY, 30), first], 35)
    book.set_incidents("team/a", [], 40)
    assert [(each.start, each.end) for each in of_kind(book, Interruption)] == [(20, 30), (30, 40)]
    assert not book.interrupted


def test_a_queues_loan_is_shared_among_its_jobs():
    book = Book()
    book.record([stay("a", 10, ids=(0,)), stay("b", 10, gang="team/b", ids=(1, 2, 3))])
    book.record([stay("c", 10, gang="team/c", node="n1", queue="other")])
    book.set_levels("", [level(Use.BORROWED, 2, node="", queue="q")], 10)
    book.set_levels("", [], 20)
    accounts = add_up(ledger_of(book, 30), 0, 30, ["job"]).accounts
    borrowed = {account.job: amounts.borrowed for account, amounts in accounts.items()}
    assert borrowed == {"team/a": 5, "team/b": 15, "team/c": 0}
    assert Account("other", "team", job="team/c", user="team") in accounts


def test_a_loan_of_one_kind_goes_to_the_jobs_on_it_and_no_chip_is_borrowed_twice():
    uses = [Span(Use.BOUND, 0, 10, 4, "n", kind, "team/a", "q", kind) for kind in ("a3", "910b")]
    loans = [Span(Use.BORROWED, 0, 10, n, "", kind, "", "q") for kind, n in (("a3", 4), ("", 1))]
    accounts = add_up(Ledger(latest([*uses, *loans]), 0, 0, 10), 0, 10, ["hardware"]).accounts
    assert {key.hardware: each.borrowed for key, each in accounts.items()} == {"a3": 40, "910b": 10}


def test_only_what_is_saved_and_out_of_sight_is_forgotten():
    book = Book()
    book.record([stay("a", 10, 20), stay("b", 30, 40), stay("c", 10, gang="team/c", node="n1")])
    everything = set(book.entries)
    book.retire((), ())
    assert set(book.entries) == everything
    book.unsaved.clear()
    book.retire({("n0", "b")}, {"team/a"})
    assert [span.pod for span in of_kind(book, Span)] == ["c", "b"]
    assert [(run.gang, run.number) for run in of_kind(book, Run)] == [("team/c", 0), ("team/a", 1)]
    book.retire((), ())
    assert {entry.gang for entry in book.entries.values()} == {"team/c"}


NODE = Node("n0", chips=0xFF, tenants=(Tenant("p", "team/a", Shape(), chips=0b11),))
HELD = (
    Reservation("team/b", "recovery", 9, {"n0": 0x0F}),
    Reservation("team/c", "waiting", 9, {"n0": 0x3F}),
)
LEVELS = {
    "a faulty chip under a pod is the pod's": (
        replace(NODE, unhealthy=0b110),
        Health(devices=Devices(unhealthy=0b110)),
        [(Use.FAULT, 0), (Use.FAULT, 0), (Use.BROKEN, 1)],
    ),
    "a quarantined chip is broken, but no new fault": (
        replace(NODE, unhealthy=0b100),
        Health(),
        [(Use.BROKEN, 1)],
    ),
    "a node that is down keeps nothing for anyone": (
        replace(NODE, reservations=HELD),
        Health(ready=False),
        [(Use.FAULT, 0), (Use.BROKEN, 6)],
    ),
    "a booking gets what is neither lent nor held": (
        replace(NODE, reservations=(booked("run", "q", {"n0": 0xFF}, 1, 9, 5), HELD[0])),
        Health(),
        [(Use.RECOVERY, 2), (Use.BOOKED, 4)],
    ),
    "but nothing before its period": (
        replace(NODE, reservations=(booked("run", "q", {"n0": 0xFF}, 6, 9, 5),)),
        Health(),
        [],
    ),
    "nor on a node that its queue cannot use": (
        replace(NODE, reservations=(booked("run", "q", {"n0": 0xFF}, 1, 9, 5),), withheld="stale"),
        Health(),
        [(Use.CLOSED, 6)],
    ),
    "a planned drain": (
        replace(NODE, reservations=(booked("", "", {"n0": 0xFF}, 6, 9, 5),)),
        Health(),
        [(Use.RESERVED, 6)],
    ),
    "holds that overlap count once": (
        replace(NODE, reservations=HELD, withheld="its device data is stale"),
        Health(),
        [(Use.RECOVERY, 2), (Use.RESERVED, 2), (Use.CLOSED, 2)],
    ),
}


@pytest.mark.parametrize(("node", "health", "want"), LEVELS.values(), ids=list(LEVELS))
def test_each_chip_has_one_use(node, health, want):
    found = [(span.use, span.chips) for span in levels(node, health, "910b", lambda _: ("q", ""))]
    assert found == [(Use.CAPACITY, 8), *want]


NPU, P310 = "huawei.com/Ascend910", "huawei.com/Ascend310P"
SOFT = {"huawei.com/scheduler.chip1softsharedev.enable": "true"}
HELD_CHIPS = {
    "whole chips": (Shape(NPU, 2), NODE, 2),
    "a slice": (Shape(DYNAMIC_VNPU, 2), replace(NODE, labels={"servertype": "Ascend310P-8"}), 0.25),
    "a soft share": (Shape(NPU, 30), replace(NODE, labels=SOFT), 0.3),
    "a static vNPU": (Shape(requests=((f"{P310}-2c.1cpu", 1),)), NODE, 0.25),
    "static vNPUs of a chip whose cores only its label tells": (
        Shape(requests=((f"{NPU}-8c", 1), (f"{NPU}-4c", 1), ("cpu", 4000))),
        replace(NODE, labels={"servertype": "Ascend910-30"}),
        0.4,
    ),
    "no NPU": (Shape(requests=(("cpu", 4000),)), NODE, 0),
    "more than the node has": (Shape(NPU, 10**18), NODE, 8),
    "on a node that does not exist": (Shape(NPU, 8), None, 0),
}


@pytest.mark.parametrize(("shape", "node", "want"), HELD_CHIPS.values(), ids=list(HELD_CHIPS))
def test_chips_held(shape, node, want):
    assert chips_held(Pod("p", "p", "team", shape), node) == want


def test_chips_that_are_cut_into_static_vnpus_have_one_use_too():
    node = Node("n0", tenants=(Tenant("p", "team/a", Shape(requests=((f"{P310}-4c", 1),))),))
    installed = chips_installed(node, 0, {f"{P310}-4c": 4, f"{P310}-2c": 8, "cpu": 96_000})
    found = levels(
        replace(node, withheld="stale"), Health(), "310p", lambda _: ("q", ""), installed
    )
    assert [(span.use, span.chips) for span in found] == [(Use.CAPACITY, 4), (Use.CLOSED, 3.5)]
