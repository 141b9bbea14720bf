"""The statuses and the bill, through quiet hours, meddling, failovers and outages."""

import asyncio

import pytest

from npu_cluster.store.ledger import layout, wire
from npu_cluster.store.status import NAME, read_status
from npu_core.ledger.accounts import add_up
from npu_core.ledger.entries import Run, Span, Use, latest
from tests.system.cluster import SimulatedCluster
from tests.system.daemons import OperatorDaemon
from tests.system.models.api_server import key_of
from tests.system.steps import Script, Step
from tests.system.virtual_time import EPOCH, VirtualLoop, now, virtual_clocks

QUEUES = {"a": {"deserved": 8}, "b": {"deserved": 8, "namespaces": ["b"]}}


class Site(SimulatedCluster):
    def __init__(self, nodes, *steps):
        settings = {"queues": QUEUES, "queue": {"minRunSeconds": 1, "reclaim": True}}
        super().__init__(Script(nodes, list(steps), settings))
        self.server, self.steps = self._server, self._steps
        self._daemons["standby"] = OperatorDaemon("standby", self.server, settings, self._died)

    def stored(self, namespace):
        return self.server.find("configmaps", (namespace, NAME))

    def status(self, namespace):
        return read_status(self.stored(namespace))

    def writes(self):
        return sum(key_of(each.item)[1] == NAME for each in self.server.history["configmaps"])

    def ledger(self):
        head, tail = wire.read_head(self.server.get("configmaps", ("npusched", wire.HEAD_NAME)))
        items = (self.server.get("configmaps", ("npusched", page.name)) for page in head.pages)
        return head, latest(
            [*(e for i in items for e in wire.unpack("", wire.packed_in(i))), *tail]
        )


def simulated(nodes, *steps):
    """Runs a coroutine on a cluster that has taken these steps."""

    def decorate(body):
        async def play():
            site = Site(nodes, *steps)
            try:
                await site.play()
                await body(site)
                assert not site.facts.failure.done(), site.facts.failure.result()
            finally:
                await site.close()

        def test():
            loop = VirtualLoop()
            try:
                with virtual_clocks(loop):
                    loop.run_until_complete(play())
            finally:
                loop.close()

        return test

    return decorate


@simulated(
    2,
    Step("job", "lent1", queue="a", faults="grace"),
    Step("job", "lent2", queue="a", faults="grace"),
    Step("wait", 5),
    Step("job", "claim1", queue="b"),
    Step("job", "claim2", 2, queue="b"),
    Step("wait", 30),
)
async def test_a_status_tells_of_a_reclaim_without_names_and_then_costs_nothing(site):
    status, ledger = site.status("a")
    [evicted] = [job for job in status.jobs if job.state == "waiting"]
    assert any("evicted for a job of queue 'b'" in note.text for note in evicted.story)
    used = {q.name: sum(kind["used"] for kind in q.resources.values()) for q in status.queues}
    assert used == {"a": 8, "default": 0}
    assert [each.name for each in site.status("b")[0].waiting] == ["claim2"]
    assert "Reclaimed" in site.stored("a")["data"]["overview.txt"]

    site.steps.delete(evicted.name)
    site.steps.delete("claim2")
    await asyncio.sleep(30)
    writes, (_, ledger) = site.writes(), site.status("b")
    await asyncio.sleep(310)  # past the ledger's heartbeat
    assert site.writes() == writes
    used = add_up(ledger, 0, EPOCH + now(), ()).total().used
    assert used == pytest.approx(8 * (now() - 7), abs=8 * 10)


@simulated(1, Step("job", "mine1", queue="a"), Step("wait", 20))
async def test_what_a_tenant_does_to_its_status_is_undone(site):
    truth, _ = site.status("a")
    site.server.patch("configmaps", site.stored("a"), {"data": {"status.json": "{}", "x": "y"}})
    await asyncio.sleep(7)
    assert site.status("a")[0] == truth and "x" not in site.stored("a")["data"]
    site.server.delete("configmaps", ("a", NAME))
    site.server.create("configmaps", {"metadata": {"namespace": "jobless", "name": NAME}})
    await asyncio.sleep(7)
    assert site.status("a")[0] == truth and not site.stored("jobless")

    # A job may name a queue that is not for its namespace.
    site.steps.job("nosy1", queue="a")
    site.steps.relabel("nosy1", "b")
    await asyncio.sleep(10)
    status, _ = site.status("a")
    assert {job.queue for job in status.jobs} == {"a", "b"}
    assert "b" not in [queue.name for queue in status.queues]


@simulated(2, Step("wait", 5))
async def test_a_busy_namespace_costs_few_writes(site):
    for number in range(24):
        site.steps.job(f"short{number}", chips=1, queue="a", run=2)
        await asyncio.sleep(0.5)
    await asyncio.sleep(15)
    assert 3 <= site.writes() <= 5
    assert sum(isinstance(entry, Run) for entry in site.status("a")[1].entries) == 24


@simulated(2, Step("job", "old1", queue="a"), Step("wait", 5), Step("start", "standby"))
async def test_a_failover_loses_nothing_that_the_standby_saw(site):
    await asyncio.sleep(65)  # the standby has asked what it may forget
    site.steps.job("stored1", queue="b")
    await asyncio.sleep(4)
    site.steps.delete("stored1")
    await asyncio.sleep(4)
    with pytest.MonkeyPatch.context() as patch:  # the leader archives what has ended
        patch.setattr(layout, "needs_checkpoint", lambda head, _: not head.archive)
        site.steps.job("last1", chips=1, queue="b")
        await asyncio.sleep(3)
    assert site.ledger()[0].archive
    site.kill("operator")
    died = EPOCH + now()
    site.steps.job("unseen1", chips=4, queue="b", priority="high")
    site.steps.delete("old1")
    await asyncio.sleep(5)
    site.steps.delete("unseen1")
    site.fault("node-0", "chip", 7)
    await asyncio.sleep(5)
    site.heal("node-0")
    await asyncio.sleep(30)

    head, entries = site.ledger()
    runs = [entry for entry in entries if isinstance(entry, Run)]
    assert sorted(run.name for run in runs) == ["last1", "old1", "stored1", "unseen1"]
    old, unseen = (next(r for r in runs if r.name == name) for name in ("old1", "unseen1"))
    assert (unseen.queue, unseen.priority, unseen.chips) == ("b", 100, 4)
    assert (old.end - died, unseen.end - died) == pytest.approx((0, 5), abs=2)
    spans = [entry for entry in entries if isinstance(entry, Span)]
    assert [span.ids for span in spans if span.use is Use.FAULT and span.end] == [(7,)]
    assert not head.gaps and not any(span.estimated for span in spans)
    assert sum(isinstance(entry, Run) for entry in site.status("b")[1].entries) == 3


@simulated(1, Step("job", "mine1", queue="a"), Step("wait", 30))
async def test_a_time_without_an_operator_is_recorded(site):
    site.kill("operator")
    died = EPOCH + now()
    await asyncio.sleep(100)
    site.start("operator")
    await asyncio.sleep(40)
    [gap] = site.ledger()[0].gaps
    assert gap == pytest.approx((died, died + 100), abs=2)
    assert site.status("a")[1].gaps == (gap,)


@simulated(1, Step("job", "secret1", queue="a"), Step("wait", 20), Step("delete", "secret1"))
async def test_a_namespace_that_is_made_again_has_no_history(site):
    def remembered():
        return {entry.name for entry in site.status("a")[1].entries if isinstance(entry, Run)}

    await asyncio.sleep(20)
    assert remembered() == {"secret1"}
    site.server.create("namespaces", {"metadata": {"name": "a", "labels": {"name": "a"}}})
    site.steps.job("new1", queue="a")
    await asyncio.sleep(20)
    assert remembered() == {"new1"}
    site.kill("operator")
    site.start("operator")
    await asyncio.sleep(80)
    assert remembered() == {"new1"}
