"""Short ways to write what the ledger is told."""

from npu_core.ledger.accounts import add_up
from npu_core.ledger.book import Stay
from npu_core.ledger.entries import Ledger, Run, Span, Use


def stay(pod, start, end=0.0, gang="team/a", node="n0", ids=(0, 1), outcome="succeeded", **run):
    run = {"queue": "q", "submitted": 1.0} | run
    span = Span(Use.BOUND, start, end, len(ids), node, "910b", gang, run["queue"], pod, ids)
    name = gang.partition("/")[2]
    return Stay(span, Run(gang, name, resource="huawei.com/Ascend910", **run), outcome)


def level(use, chips, node="n0", gang="", queue="", ids=()):
    return Span(use, 0.0, 0.0, chips, node, "910b" if node else "", gang, queue, ids=ids)


def ledger_of(book, until):
    return Ledger(list(book.entries.values()), 0.0, 0.0, until)


def total(book, until):
    return add_up(ledger_of(book, until), 0, until, ()).total()


def of_kind(book, kind):
    return sorted((e for e in book.entries.values() if isinstance(e, kind)), key=lambda e: e.start)
