"""How fast a fault is answered, and how fast the job is back, on a cluster full of jobs."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from statistics import median

import orjson

from bench import bare_loop, workloads
from bench.rig import Rig
from bench.rows import Row, ratio_row
from bench.workloads import BLOCK_NODES, NODE_CHIPS, OURS
from npu_sandbox import manifests
from npu_sandbox.client import Json

FAULTS_PER_RUN = 5
REPLICAS = 100


class _Reports:
    """When each node's device plugin first reported a fault."""

    def __init__(self) -> None:
        self.faulty: dict[str, float] = {}

    def forget(self) -> None:
        self.faulty = {}

    def changed(self, report: Json) -> None:
        now, node = time.monotonic(), report["metadata"]["name"].partition("info-")[2]
        lists = orjson.loads(report["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
        if lists["huawei.com/Ascend910-Unhealthy"]:
            self.faulty.setdefault(node, now)


def measure(rig: Rig, runs: int) -> Iterator[Row]:
    rig.use(OURS)
    reports = _Reports()
    following = rig.timeline.follow(bare_loop.REPORTS, reports.changed)
    yield _replica(rig, reports, runs)
    # StatefulSets, because their first restart action is a deletion, as the baseline's is.
    job = [workloads.gang(BLOCK_NODES, kind="StatefulSet")]
    jobs = [rig.submit(job) for _ in range(rig.nodes // BLOCK_NODES)]
    yield _reaction(rig, reports, jobs, runs)
    size = min(64, rig.nodes // 16 * BLOCK_NODES)
    for _ in range(size // BLOCK_NODES + 1):  # room for the job, and a spare block
        rig.clear(jobs.pop())
    yield _return(rig, size, runs)
    following.cancel()
    rig.use()
    for namespace in jobs:
        rig.clear(namespace)


def _replica(rig: Rig, reports: _Reports, runs: int) -> Row:
    """Against the first start of the median replica, from the service's first pod."""
    meta = {"name": "serve", "labels": {"fault-scheduling": "force"}}
    pod = manifests.template(NODE_CHIPS // 4, scheduler=OURS)

    def run() -> tuple[float, float]:
        started = rig.start([manifests.replicated("Deployment", meta, REPLICAS, pod)], REPLICAS)
        pods = rig.pods(started.namespace)
        first = median(pods.bound.values()) - min(pods.created.values())
        [(full, _)] = Counter(pods.running.values()).most_common(1)
        reports.forget()
        rig.sandbox.nodes.fault(full)
        rig.wait(lambda: full in reports.faulty and len(pods.bound) > REPLICAS, "a new replica")
        again = max(pods.bound.values()) - reports.faulty[full]
        rig.clear(started.namespace)
        rig.sandbox.nodes.heal()
        return again, first

    again, first = zip(*(run() for _ in range(runs)), strict=True)
    return ratio_row(f"fault to 1 of {REPLICAS} replicas bound again", rig.nodes, 2, again, first)


def _all_running(rig: Rig, jobs: list[str]) -> None:
    rig.wait(lambda: all(len(rig.pods(j).running) == BLOCK_NODES for j in jobs), "all jobs to run")
    rig.settle()


def _reaction(rig: Rig, reports: _Reports, jobs: list[str], runs: int) -> Row:
    command = [sys.executable, "-m", "bench.bare_loop", rig.sandbox.kubeconfig]
    loop = rig.sandbox.processes.define("bare-loop", command)
    loop.probe = loop.tail
    samples = min(FAULTS_PER_RUN, len(jobs) // (2 * runs)) or 1
    victims = iter(jobs * 2 * runs)

    def react(namespace: str, restarts: bool) -> float:
        pods = rig.pods(namespace)
        old, node = set(pods.running), min(pods.running.values())
        reports.forget()
        rig.sandbox.nodes.fault(node)
        rig.wait(lambda: node in reports.faulty and old & {*pods.leaving}, "a restart")
        seconds = min(pods.leaving[uid] for uid in old & {*pods.leaving}) - reports.faulty[node]
        rig.sandbox.nodes.heal(node)
        if restarts:
            rig.wait(lambda: len({*pods.running} - old) == BLOCK_NODES, "the job to return")
        rig.settle()
        return seconds

    ours, bare = [], []
    _all_running(rig, jobs)
    for _ in range(runs):
        ours.append(median(react(next(victims), restarts=True) for _ in range(samples)))
        rig.use()
        loop.log.write_text("")
        loop.start()
        rig.settle()
        bare.append(median(react(next(victims), restarts=False) for _ in range(samples)))
        loop.kill()
        rig.use(OURS)
        _all_running(rig, jobs)
    return ratio_row("fault published to first restart action", rig.nodes, 5, ours, bare)


def _return(rig: Rig, size: int, runs: int) -> Row:
    def run() -> tuple[float, float, int]:
        # New daemons keep no chips for erased pods, which would delay the first start.
        rig.use()
        rig.use(OURS)
        first = rig.start([workloads.gang(size)], size)
        pods = rig.pods(first.namespace)
        old = dict(pods.running)
        rig.sandbox.nodes.fault(min(old.values()))
        rig.wait(lambda: len({*pods.running} - old.keys()) == size, "the job to return")
        again = max(pods.bound.values()) - max(pods.gone[uid] for uid in old)
        rig.settle()
        writes = rig.writes().total()
        rig.clear(first.namespace)
        rig.sandbox.nodes.heal()
        return again, first.seconds, writes

    again, first, writes = zip(*(run() for _ in range(runs)), strict=True)
    name = f"last old pod gone to {size}-pod job bound again"
    return ratio_row(name, rig.nodes, 2, again, first, writes_per_restart=writes)
