"""The chaos run's verdicts on services must be able to fail."""

import pytest

from bench.chaos.services import Fault, verdicts
from npu_sandbox.checker.invariants import Checker
from tests.checker.steps import pod, schedule

RUNNING = {"phase": "Running"}
# Six replicas, two to a node. Their budget lets one go.
REPLICAS = [(f"replicas/web-{n}", f"n{n // 2}", range(n % 2 * 4, n % 2 * 4 + 4)) for n in range(6)]
NAMES = [name for name, _, _ in REPLICAS]
CHIP = Fault("n0", "chip", (1,), start=55)


def goes(number):
    return pod(*REPLICAS[number], gone=True)


HISTORIES = {
    "the replica on the broken chip goes": ([goes(0)], [CHIP], (0, 0)),
    "and its neighbour": ([goes(0), goes(1)], [CHIP], (1, 0)),
    "whose node broke": ([goes(0), goes(1)], [Fault("n0", "node", (), 55)], (0, 0)),
    "long after the chip was healed": ([goes(0)], [Fault("n0", "chip", (1,), 1, 5)], (1, 0)),
    "one is preempted": ([schedule({"n0": 15}, NAMES[:1]), goes(0)], [], (0, 0)),
    "two are": ([schedule({"n0": 255}, NAMES[:2]), goes(0), goes(1)], [], (0, 2)),
    "one is, while another is down": ([goes(0), schedule({"n2": 15}, NAMES[4:5])], [CHIP], (0, 1)),
}


@pytest.mark.parametrize(("steps", "faults", "want"), HISTORIES.values(), ids=list(HISTORIES))
def test_pods_lost_needlessly_and_evictions_over_a_budget(steps, faults, want):
    checker = Checker()
    for number, step in enumerate([*(pod(*each, status=RUNNING) for each in REPLICAS), *steps]):
        step(checker, 10 * number)
    assert tuple(row.figure for row in verdicts(checker, faults, until=1000)) == want
