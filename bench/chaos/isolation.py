"""Times a well-behaved tenant's starts and recoveries, without and then with the unruly one."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bench import usage
from bench.chaos.jobs import Job
from bench.rows import Row, ratio_row
from bench.timeline import Timeline
from npu_sandbox.client import path_of
from npu_sandbox.errors import SandboxError
from npu_sandbox.sandbox import Sandbox

DAEMONS = ("extender", "operator")
WAIT_SECONDS = 120
# Long enough for the chips of force-deleted pods to be listed free again.
REST_SECONDS = 1.5


@dataclass(frozen=True)
class Timings:
    starts: list[float]
    recoveries: list[float]
    memory: dict[str, float]  # MiB


def probe(sandbox: Sandbox, timeline: Timeline, name: str, runs: int) -> Timings:
    starts, recoveries = zip(
        *(_run(sandbox, timeline, f"{name}-{n}") for n in range(runs)), strict=True
    )
    pids = {daemon: sandbox.product.daemons[daemon].pid for daemon in DAEMONS}
    memory = {daemon: usage.resident_mib(pid) for daemon, pid in pids.items() if pid}
    return Timings(list(starts), list(recoveries), memory)


def compare(quiet: Timings, beside: Timings, nodes: int) -> list[Row]:
    rows = [
        ratio_row("start beside the unruly tenant", nodes, 2, beside.starts, quiet.starts),
        ratio_row("recovery beside it", nodes, 2, beside.recoveries, quiet.recoveries),
    ]
    for daemon, before in quiet.memory.items():
        after = beside.memory.get(daemon, float("inf"))
        compared = f"{after:.0f} / {before:.0f} MiB"
        rows.append(Row(f"{daemon}'s memory beside it", nodes, after / before, 1.5, compared))
    return rows


def _run(sandbox: Sandbox, timeline: Timeline, name: str) -> tuple[float, float]:
    job = Job(name, "Job", "a3", size=4, chips=16, block=2, recovery="force", seconds=3600)
    sandbox.api.ensure_namespace(name)
    pods = timeline.pods[name]
    start = _timed(
        lambda: timeline.create(name, job.manifests()),
        lambda: len(pods.running) == job.size,
        f"{name} to start",
    )
    time.sleep(REST_SECONDS)
    first = dict(pods.running)
    node = min(first.values())
    recovery = _timed(
        lambda: sandbox.nodes.fault(node, "chip", 0),
        lambda: len(dict(pods.running).keys() - first.keys()) == job.size,
        f"{name} to recover",
    )
    sandbox.nodes.heal(node)
    _timed(
        lambda: sandbox.api.delete(path_of("batch/v1", "Job", name)),
        lambda: not pods.present,
        f"{name} to go",
    )
    time.sleep(REST_SECONDS)
    return start, recovery


def _timed(act: Callable[[], object], done: Callable[[], object], what: str) -> float:
    began = time.monotonic()
    act()
    while not done():
        if time.monotonic() > began + WAIT_SECONDS:
            raise SandboxError(f"waited {WAIT_SECONDS} s for {what}")
        time.sleep(0.005)
    return time.monotonic() - began
