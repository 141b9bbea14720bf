"""A burst is worked through in batches, and a trickle at once."""

import asyncio

import pytest

from npu_cluster.clock import Clock
from npu_cluster.kube.bursts import BurstMeter
from npu_cluster.kube.watch import _without_superseded
from npu_operator import work_queue
from npu_operator.work_queue import WorkQueue


@pytest.mark.parametrize(("per_second", "bursting"), [(1, False), (15, False), (30, True)])
def test_a_steady_rate_is_a_burst_or_not(per_second, bursting):
    meter = BurstMeter()
    verdicts = [meter.note(1, 100 + n / per_second) for n in range(20 * per_second)]
    assert (verdicts[0], verdicts[-1]) == (False, bursting)
    assert not meter.note(1, 130)


def test_a_batch_keeps_each_last_version_and_every_deletion():
    def event(kind, uid, version):
        return {"type": kind, "object": {"metadata": {"uid": uid, "resourceVersion": version}}}

    script = ["ADDED a", "ADDED b", "MODIFIED a", "DELETED a", "ADDED c", "MODIFIED c"]
    events = [event(*line.split(), at) for at, line in enumerate(script)]
    events.append({"type": "ERROR", "object": {"code": 410}})
    assert _without_superseded(events) == [events[at] for at in (1, 2, 3, 5, 6)]


def test_a_batch_shows_that_a_pod_failed_before_it_was_deleted():
    versions = [("Running", {}), ("Failed", {}), ("Failed", {"deletionTimestamp": "now"})]
    events = [
        {"type": "MODIFIED", "object": {"metadata": {"uid": "a"} | meta, "phase": phase}}
        for phase, meta in versions
    ]
    assert _without_superseded(events) == events[1:]


def test_routine_work_in_a_burst_runs_once_and_urgent_work_does_not_wait(monkeypatch):
    monkeypatch.setattr(work_queue, "BATCH_SECONDS", 0.05)
    handled = []

    async def handle(key):
        handled.append(key)
        return None, 0

    async def burst():
        queue = WorkQueue(handle, print, Clock())
        for key in [*map(str, range(100)), "99", "99"]:
            queue.add_routine(key)
        queue.add("fault")
        while len(handled) < 101:
            await asyncio.sleep(0.01)
        await queue.close()

    asyncio.run(burst())
    assert sorted(handled) == sorted([*map(str, range(100)), "fault"])
    assert handled.index("0") < handled.index("fault") < handled.index("99")
