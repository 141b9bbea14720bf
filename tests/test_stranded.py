"""The chaos run's last check must be able to fail."""

import pytest

from bench.chaos.jobs import Job
from bench.chaos.stranded import census, fits

IDLE, BUSY = set(range(16)), set()
BLOCKS = Job("train", "Job", "a3", size=4, chips=16, block=2)
PAIRS = Job("serve", "Deployment", "910", size=3, chips=2)
ROOM = {
    "two blocks in one super-pod": (BLOCKS, [IDLE] * 4, True),
    "enough nodes, but for one block": (BLOCKS, [IDLE, IDLE, IDLE, BUSY, IDLE], False),
    "a pair within a ring": (PAIRS, [{0, 3}], True),
    "a pair across rings": (PAIRS, [{3, 4}], False),
}


@pytest.mark.parametrize(("job", "free", "want"), ROOM.values(), ids=list(ROOM))
def test_fits(job, free, want):
    assert fits(job, job.size, free) == want


class Listing:
    def __init__(self, pods):
        self._pods = pods

    def items(self, path, **_):
        return self._pods if path == "/api/v1/pods" else []

    def find(self, path):
        return None


WAITING = {"metadata": {"namespace": "train"}, "spec": {}, "status": {"phase": "Pending"}}
STRANDED = {
    "it waits beside free nodes": ([WAITING] * 4, 4, ["train"]),
    "it was left with no pods": ([], 4, ["train"]),
    "there is no room": ([WAITING] * 4, 3, []),
}


@pytest.mark.parametrize(("pods", "nodes", "want"), STRANDED.values(), ids=list(STRANDED))
def test_stranded(pods, nodes, want):
    pools = {"a3": [f"node-{index}" for index in range(nodes)]}
    assert census(Listing(pods), {"train": BLOCKS}, pools).stranded == want
