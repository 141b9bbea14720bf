"""What the ledger, `status`, `node` and the page say of users, bookings and utilisation."""

import asyncio
import csv
import io
from unittest import mock

import pytest
from aiohttp.test_utils import make_mocked_request
from rich.console import Console

from npu_cli.accounting.report import report
from npu_cli.accounting.trace import as_trace
from npu_cli.dashboard.pages import Pages
from npu_cli.dashboard.readings import Readings
from npu_cli.dashboard.rendering import render
from npu_cli.installation import load_cache
from npu_cli.views import node_view
from npu_cli.views.overview import overview
from npu_cli.views.source import source_of
from npu_cli.views.status_map import draw
from npu_cluster.prometheus import Prometheus
from npu_cluster.store.ledger.shelf import Shelf
from npu_core.ledger.entries import Run
from npu_operator.ledger.observer import Observer
from tests.system.daemons import Daemon
from tests.system.models.kubelet import USUAL
from tests.system.scripts import METERED
from tests.system.steps import Step
from tests.system.test_tenants import QUEUES, simulated

HOSTILE = "=<b>\x1b[31m"
FRAME = {"server": "", "problem": "", "absent_daemons": {}, "paused": "", "reading": None}


class Terminal(Daemon):
    """Follows the cluster as the commands and the dashboard do."""

    async def _run(self, api):
        self.cache = await load_cache(api, None)
        self._shelf = Shelf(api, "npusched")
        await self.cache.run()

    def status(self):
        view = overview(self.cache, source_of(self.cache))
        (console := Console(file=io.StringIO(), width=300)).print(draw(view, every_chip=True))
        return view, console.file.getvalue()

    def node(self, name):
        return node_view.view(self.cache, name, self.cache.clock.now())

    async def ledger(self):
        return await self._shelf.read(0, self.cache.clock.now())

    async def rows(self, by):
        view = report(ledger := await self.ledger(), 0, ledger.until, [by])
        return {row[by]: row for row in view["rows"]}

    async def page(self, kind, **match):
        pages = Pages(self.cache, Readings(self._shelf, self.cache.clock))
        page = await getattr(pages, kind)(make_mocked_request("GET", "/", match_info=match))
        return render(page.template, root="/", now=self.cache.clock.now(), **FRAME | page.values)


async def terminal_of(site):
    terminal = site._daemons["terminal"] = Terminal("terminal", site.server, {}, site._died)
    terminal.start()
    await asyncio.sleep(2)
    return terminal


@simulated(3, Step("job", "busy", queue="a", user="ann"), Step("job", "lazy", queue="b"))
async def test_utilisation_by_job_queue_and_user_is_unknown_without_readings(site):
    terminal = await terminal_of(site)
    assert terminal.status()[0]["utilisation"] is None
    terminal.cache.published.listeners.append((told := set()).add)
    site.steps.job("odd", chips=2, queue="a", user=HOSTILE)
    with mock.patch.object(Prometheus, "readings", site.facts.meters.readings):
        site.idle("lazy")
        metrics = METERED["metrics"] | {"maxAgeSeconds": 5}
        site.configure(metrics=metrics, queues=QUEUES | {"b": QUEUES["b"] | {"idleTimeout": 10}})
        await asyncio.sleep(30)
        view, text = terminal.status()
        assert "npusched-answers" in told and "npusched-utilisation" not in told
        now = {k: {r["name"]: r["utilisation"] for r in v} for k, v in view["utilisation"].items()}
        assert now["users"] == {"ann": 0.8, "b": 0, HOSTILE: 0.8}
        assert now["queues"] == {"a": 0.8, "b": 0}
        assert "b/lazy (queue b, user b): 0% on 8 chip(s), 8 unused, past its idleTimeout" in text
        [home] = site.steps.running("lazy")
        name = home["spec"]["nodeName"]
        assert [job["idle"] for job in terminal.node(name)["utilisation"]["jobs"]] == [True]
        for kind, match in [("jobs", {}), ("job", {"name": "b/lazy"}), ("node", {"name": name})]:
            assert "past its idleTimeout" in await terminal.page(kind, **match)
        page = await terminal.page("queues")
        assert "=&lt;b&gt;\\x1b[31m" in page and "\x1b" not in page + text

        site.lose_readings(999)
        await asyncio.sleep(60)
        view, text = terminal.status()
        assert {job["utilisation"] for job in view["utilisation"]["jobs"]} == {None}
        assert "unknown on 8 chip(s)" in text and "unused" not in text and "idleTimeout" not in text
    users = await terminal.rows("user")
    assert (users["ann"]["utilisation"], users["ann"]["unusedChipHours"]) == (0.8, 0)
    assert users["b"]["unusedChipHours"] * 3600 == pytest.approx(8 * 30, abs=8 * 5)
    assert users["b"]["chipHours"] * 3600 > 8 * 85
    assert HOSTILE not in str(site.status("b")[1]) and "ann" in str(site.status("a")[1])


@simulated(2, Step("reserve", "run", "a", 2, 30, 60), Step("pause"))
async def test_a_booking_is_shown_as_one_and_charged_for_its_period_only(site):
    terminal = await terminal_of(site)
    view, text = terminal.status()
    assert (view["holds"], view["chips"]["free"]) == ([], 16)
    assert "run: node-0, node-1, booked for queue a from" in text and "paused scheduling" in text
    assert "queue a; starts in" in await terminal.page("queues")
    site.steps.resume()
    await asyncio.sleep(30)
    site.steps.job("lent", queue="b", preemptible=True, run=20)
    await asyncio.sleep(30)
    node = terminal.node("node-0")
    assert {(chip["use"], *chip["jobs"]) for chip in node["chips"]} == {("booked",)}
    assert "for queue a from" in next(node_view.conditions(node))
    assert "Booked for queue" in await terminal.page("node", name="node-0")
    assert "2 node(s) for queue a" in await terminal.page("map")
    site.kill("extender")
    await asyncio.sleep(60)
    queues = await terminal.rows("queue")
    assert queues["a"]["bookedChipHours"] * 3600 == pytest.approx(16 * 60 - 8 * 20, abs=16 * 3)
    assert queues["a"]["idleChipHours"] == queues["a"]["bookedChipHours"]
    assert set(await terminal.rows("namespace")) == {"", "b"}
    assert terminal.status()[0]["bookings"] == []


@simulated(1, Step("reserve", "run", "a", 2, 30, 60))
async def test_a_booking_at_risk_says_so(site):
    terminal = await terminal_of(site)
    for text in (terminal.status()[1], await terminal.page("queues")):
        assert "At risk: " in text and "1 of" in text


@simulated(1, Step("job", "first", queue="a", run=10), Step("wait", 1))
async def test_a_trace_has_the_jobs_that_never_started_once_each(site):
    site.steps.job("late", queue="a", user="ann")
    site.steps.job("gone", 2, queue="a", user="bob", spares=1)
    site.steps.job("huge", 3, queue="b")
    await asyncio.sleep(20)
    site.steps.delete("gone")
    site.restart("operator", 1)
    await asyncio.sleep(40)
    ledger = await (await terminal_of(site)).ledger()
    rows = list(csv.DictReader(as_trace(ledger, 0, ledger.until).splitlines()))
    assert sorted(
        (r["job_id"], r["user"], r["num_npu"], r["spares"], r["started"]) for r in rows
    ) == [
        ("a/first", "a", "8", "0", "true"),
        ("a/gone", "bob", "16", "1", "false"),
        ("a/late", "ann", "8", "0", "true"),
        ("b/huge", "b", "24", "0", "false"),
    ]
    assert {row["hardware"] for row in rows} == {USUAL}


@simulated(3, Step("configure", queues={"a": {"deserved": {USUAL: 8}}}), Step("wait", 5))
async def test_a_loan_is_recorded_where_a_share_names_a_kind(site):
    site.steps.job("large", 3, queue="a")
    await asyncio.sleep(100)
    row = (await (await terminal_of(site)).rows("hardware"))[USUAL]
    assert row["borrowedChipHours"] == pytest.approx(row["chipHours"] * 2 / 3, rel=0.1)


@simulated(3, Step("job", "train", queue="a", faults="force"), Step("wait", 5))
async def test_a_restart_is_no_new_start_though_the_job_goes_before_the_ledger_hears(site):
    terminal, before = await terminal_of(site), site.steps.running("train")
    with mock.patch.object(Observer, "update"), mock.patch.object(Observer, "forget"):
        site.steps.fault("train")
        await asyncio.sleep(15)
        assert site.steps.running("train") not in ([], before)
        site.steps.delete("train")
        await asyncio.sleep(5)
    await asyncio.sleep(70)
    runs = [each for each in (await terminal.ledger()).entries if isinstance(each, Run)]
    assert sorted((run.number, run.chips) for run in runs) == [(0, 8), (1, 8)]
    assert len({run.submitted for run in runs}) == 1
