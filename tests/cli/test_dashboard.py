"""The dashboard's parts that need neither a cluster nor a browser."""

import asyncio
from types import SimpleNamespace

import pytest

from npu_cli.accounting.periods import ChoiceError, rfc3339
from npu_cli.dashboard import readings
from npu_cli.dashboard.past import Past
from npu_cli.dashboard.period import Period, fields_of
from npu_cli.dashboard.rendering import prose, without_paths
from npu_cli.views.status_map import trouble
from npu_cluster.kube.api import ApiError
from npu_core.ledger.book import Book
from npu_core.ledger.entries import Ledger
from tests.ledger.entries import stay

NOW = 1.8e9


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("2026-11-01", "2026-11-01T00:00:00Z"),
        ("2026-11-01 08:00", "2026-11-01T08:00:00Z"),
        ("2026-11-01T08:00+08:00", "2026-11-01T00:00:00Z"),
        ("2026-11-01T08:00 08:00", "2026-11-01T00:00:00Z"),
        ("2026-11-01 08:00:00 0800", "2026-11-01T00:00:00Z"),
        ("2026-11-01T08:00-01:00", "2026-11-01T09:00:00Z"),
    ],
)
def test_both_ends_of_a_period_may_have_a_time_zone(given, meant):
    assert rfc3339(Period.read(fields_of({"since": given}), NOW).since) == meant
    assert rfc3339(Period.read(fields_of({"since": "400d", "until": given}), NOW).until) == meant


@pytest.mark.parametrize("query", [{"since": "1d", "until": "2d"}, {"since": "2099-01-01"}])
def test_a_period_must_begin_before_it_ends(query):
    with pytest.raises(ChoiceError, match="must begin before"):
        Period.read(fields_of(query), NOW)


def test_sentences_are_set_for_a_page_and_stay_text():
    assert prose("At 2026-11-01T08:00:00Z run `undrain <b>`.\x1b") == (
        r"At <time>2026-11-01 08:00:00 UTC</time> run <code>undrain &lt;b&gt;</code>.\x1b"
    )
    error = "pods: GET /api/v1/pods: timeout to https://127.0.0.1:6443/api/v1/pods?watch=1"
    assert without_paths(error) == "pods: timeout to https://127.0.0.1:6443"


@pytest.mark.parametrize(
    ("node", "said"),
    [
        ({}, None),
        ({"withheld": "cordoned"}, "cordoned"),
        ({"withheld": "cordoned", "remarks": ["drained"]}, "drained"),
        ({"withheld": "not Ready", "chips": {"0": "faulty"}}, "not Ready, 1 faulty"),
        ({"impaired": {"0": "link down", "1": "sub-healthy"}}, "1 link down, 1 sub-healthy"),
    ],
)
def test_every_trouble_of_a_node_is_named(node, said):
    assert trouble({"withheld": "", "chips": {}, "impaired": {}, "remarks": []} | node) == said


def test_each_run_has_its_own_nodes():
    book = Book()
    book.record([stay("a", 10, 20, node="n0"), stay("b", 10, 19, node="n1")])
    book.record([stay("c", 20, 0, node="n2")])
    runs = Past(book.entries.values()).runs(["team/a"])
    assert [(run.start, nodes) for run, nodes in runs] == [(20, ["n2"]), (10, ["n0", "n1"])]


def test_a_reading_says_when_it_is_old_and_a_stall_does_not_make_it_last(monkeypatch):
    clock, replies = SimpleNamespace(now=lambda: NOW), asyncio.Queue()

    async def read(since, now):
        if isinstance(reply := await replies.get(), ApiError):
            raise reply
        return Ledger([], reply, 0, now)

    kept = readings.Readings(SimpleNamespace(read=read, problems=[]), clock)

    async def look(after, reply=None):
        clock.now = lambda: NOW + after
        monkeypatch.setattr(readings, "WAIT_SECONDS", 60 if reply else 0.001)
        if reply:
            replies.put_nowait(reply)
        found = await kept.latest("key", 0, lambda ledger: ledger.since)
        return found.value, found.as_of - NOW, found.problem

    async def story():
        assert await look(0, 1) == (1, 0, "")
        assert await look(60) == (1, 0, readings.UNDER_WAY)
        assert await look(120, 2) == (2, 60, "")
        assert await look(121, ApiError(403, "no")) == (2, 60, "The ledger cannot be read: no")
        assert await look(122, 3) == (3, 122, "")

    asyncio.run(story())
