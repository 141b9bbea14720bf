"""The daemons keep nothing of jobs that have gone, but for records whose size has a bound."""

import asyncio
import gc
from collections import Counter, deque

from tests.system.test_tenants import simulated

PRODUCT = ("npu_core", "npu_cluster", "npu_extender", "npu_operator")
BOUNDED = {
    "Book.entries",  # until the ledger's next checkpoint
    "Book._runs",
    "Extract._details",  # by MOST_ENDED
    "Recorder._sent",  # by REMEMBERED
    "WritableShelf._tail",  # by TAIL_BYTES
}


def sizes():
    """How many items the collections in each attribute of the product's objects have."""
    gc.collect()
    found = Counter()
    for each in gc.get_objects():
        if str(type(each).__module__).startswith(PRODUCT):
            for name, value in getattr(each, "__dict__", {}).items():
                if isinstance(value, dict | set | list | deque):
                    found[f"{type(each).__name__}.{name}"] += len(value)
    return found


async def come_and_go(steps, number):
    """A gang and a replica that crash, a job that ends, and a gang that never starts."""
    gang, service, short, large = names = [f"{stem}{number}" for stem in ("g", "s", "j", "l")]
    steps.job(gang, 2, queue="a", faults="grace", retries=2)
    steps.service(service, 2, chips=2, queue="b", faults="force", retries=1)
    steps.job(short, chips=1, queue="b")
    steps.job(large, 5, queue="a")
    await asyncio.sleep(8)
    assert [len(steps.running(name)) for name in names] == [2, 2, 1, 0]
    steps.crash(gang)
    steps.crash(service)
    steps.finish(short)
    await asyncio.sleep(10)
    for name in names:
        steps.delete(name)
    await asyncio.sleep(400)


@simulated(4)
async def test_nothing_grows_with_every_job(site):
    counts = []
    for number in range(4):
        await come_and_go(site.steps, number)
        counts.append(sizes())
    *_, first, second, third = counts
    growing = {name for name in third if first[name] < second[name] < third[name]}
    assert "Book.entries" in growing  # so the count sees the daemons
    assert growing <= BOUNDED
