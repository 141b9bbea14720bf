"""The CPU time of a cycle as the cluster and its line grow, and of `npusched simulate`."""

import gc
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import queueing
from bench.rows import Row, ratio_row
from npu_cli.main import collect_seldom
from npu_core.placement.hardware.profiles import BUILT_IN
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.playback import Playback
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues.tree import EACH_KIND, Queue, QueueTree
from npu_core.simulation.hardware import Hardware
from npu_core.simulation.runs import Run
from npu_core.simulation.traces import TraceJob, window
from npu_core.snapshot import Snapshot

NODES, GANGS, QUEUES = 5000, 10_000, 100
SIZES = (1, 1, 2, 4, 8, 8, 16, 64)
REPLAYED_JOBS = 15_000
# The part of the nodes that is in use, and of the queues that use it.
CASES = {
    "every queue has its share": (1.0, 1.0),
    "half the queues reclaim": (1.0, 0.5),
    "a tenth of the nodes is idle": (0.9, 1.0),
}
POLICY = SchedulingPolicy()


def snapshot(scale: float, busy: float, using: float) -> Snapshot:
    nodes, gangs, queues = (round(count * scale) for count in (NODES, GANGS, QUEUES))
    hardware, chance = Hardware([(BUILT_IN[0], nodes)]), random.Random(0)
    tree = QueueTree(
        Queue(f"q{n}", deserved={EACH_KIND: nodes * 8 // queues}) for n in range(queues)
    )
    cluster = Playback(Snapshot(hardware.nodes, queues=tree), Memory(), POLICY)

    def join(index: int, npus: int, queue: int) -> None:
        job = TraceJob(index / 100, 0, npus, 0, chance.choice(queueing.LIMITS), f"q{queue}")
        cluster.join(Run.of(index, job, hardware.cut(npus), True).waiting(job.submitted))

    for index in range(residents := round(nodes * 2 * busy)):
        join(index, 4, index % round(queues * using))
    cluster.decide(0)
    for index in range(residents, residents + gangs):
        join(index, chance.choice(SIZES), index % queues)
    return replace(cluster.snapshot, waiting=tuple(cluster.waiting))


def _seconds(case: Snapshot) -> float:
    """On fresh copies of the nodes, so that no run gains from what an earlier one worked out."""
    case = replace(case, nodes={name: replace(node) for name, node in case.nodes.items()})
    gc.collect()  # or the garbage of the last run would be charged to this one
    started = time.process_time()
    cycle(case, Memory(), POLICY, 600)
    return time.process_time() - started


def rows(runs: int = 3) -> Iterator[Row]:
    collect_seldom()  # as the extender does
    for name, case in CASES.items():
        large, small = snapshot(1, *case), snapshot(0.1, *case)
        times = [(_seconds(large), _seconds(small)) for _ in range(runs)]
        measure = f"a cycle at ten times the size: {name}"
        yield ratio_row(measure, NODES, 12, *zip(*times, strict=True))
    if (queueing.TRACES / "itp_cluster07.csv").exists():
        yield _simulate()


def _simulate() -> Row:
    """The whole command, so with both baselines. The trace is repeated to make up the number."""
    jobs = queueing.jobs_of("itp_cluster07")
    end = window(jobs)
    jobs += [
        replace(job, submitted=job.submitted + end) for job in jobs[: REPLAYED_JOBS - len(jobs)]
    ]
    lines = (f"{job.submitted},{job.duration},{job.npus}\n" for job in jobs)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "jobs.csv").write_text("submit,duration,npus\n" + "".join(lines))
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        command = [sys.executable, "-m", "npu_cli", "simulate", path, "--nodes", "45"]
        subprocess.run(command, check=True, capture_output=True, timeout=600)
        wall, after = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    name = f"simulate {len(jobs):,} jobs under three strategies: CPU seconds"
    return Row(name, 45, cpu, 20, f"{wall:.1f} s on the clock")
