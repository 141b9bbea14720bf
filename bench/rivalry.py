"""The same Volcano Jobs under npusched, under Huawei's scheduler, and under no scheduler at all.

All three use Volcano's real controller manager. The last is the floor: what the controller, the
API server and the nodes take by themselves.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from bench import standard, usage, workloads
from bench.rig import Rig
from bench.rows import Row, ratio_row
from bench.volcano_jobs import SCHEDULER, volcano_job
from bench.workloads import BLOCK_NODES
from npu_sandbox.client import Json, path_of
from npu_sandbox.peers import catalog

OURS, THEIRS, FLOOR = "npusched", "volcano", "floor"
PROCESSES = {
    OURS: ("extender", "operator", "kube-scheduler"),
    THEIRS: (catalog.HUAWEI_SCHEDULER,),
    FLOOR: (),
}
GANG = "gang on a quarter of the nodes, submitted to running"
FAULT = "chip fault to that gang running again"
BLOCKS = "super-pod gang, submitted to running"
SMALL = "one 1-chip job for each node, submitted to running"
QUEUE = "deep queue on a full cluster: room freed to next jobs running"
CPU, MEMORY = "CPU time of the scheduler's processes", "their memory"
LIMITS = {
    1024: {GANG: 0.45, FAULT: 0.6, SMALL: 0.7, CPU: 0.4, MEMORY: 1.0},
    5000: {MEMORY: 1.0},
}
# On a larger cluster only memory has a target, and the floor and the queue would add an hour.
FULL_UP_TO = 1024
STEP_PODS = 2000
# Where a target is below the floor, this is the share of their time above it that we aim at.
ABOVE_FLOOR = 1 / 3
# Its shipped configuration, but for what describes this cluster: no ClusterD runs on either side.
THEIR_SITE = {"super-pod-size": str(workloads.SUPER_POD_NODES), "useClusterInfoManager": "false"}
POD_GROUPS = ("scheduling.volcano.sh/v1beta1", "PodGroup")
JOBS = ("batch.volcano.sh/v1alpha1", "Job")


def is_possible() -> bool:
    return all(map(catalog.folder_of, ("volcano", catalog.HUAWEI_SCHEDULER)))


def measure(rig: Rig, runs: int) -> Iterator[Row]:
    if not is_possible():
        print("volcano was skipped: NPUSCHED_PEER_DIR lacks its programs", file=sys.stderr)
        return
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in range(runs):
        # Each side goes first in turn, so that a drift in the machine favours neither.
        rivals = (OURS, THEIRS) if run % 2 else (THEIRS, OURS)
        for side in (FLOOR, *rivals) if rig.nodes <= FULL_UP_TO else rivals:
            for name, figure in _Side(rig, side).run():
                found[name][side].append(figure)
                print(f"{time.strftime('%X')} {side}: {name}: {figure:.2f}", file=sys.stderr)
    rig.sandbox.peers.run(())
    rig.sandbox.processes.all["standins"].kill()
    for name, sides in found.items():
        yield from _rows(name, rig.nodes, sides)


def _rows(name: str, nodes: int, sides: dict[str, list[float]]) -> Iterator[Row]:
    limit, floor = LIMITS.get(nodes, {}).get(name), sides.get(FLOOR, [])
    row = ratio_row(f"against Volcano: {name}", nodes, limit, sides[OURS], sides[THEIRS])
    if name == MEMORY:
        row = replace(row, compared=row.compared.removesuffix("s") + "MiB")
    yield replace(row, detail=row.detail | {"floor": [round(each, 3) for each in floor]})
    if floor and limit and median(floor) > limit * median(sides[THEIRS]):
        ours, theirs = ([each - median(floor) for each in sides[side]] for side in (OURS, THEIRS))
        title = f"  that is below the floor, {median(floor):.2f} s; the time above it"
        yield ratio_row(title, nodes, ABOVE_FLOOR, ours, theirs)


class _Side:
    def __init__(self, rig: Rig, side: str) -> None:
        self._rig, self._side, self._api = rig, side, rig.sandbox.api
        nodes = sorted(node["metadata"]["name"] for node in self._api.items("/api/v1/nodes"))
        self._named = nodes if side == FLOOR else []
        self._cpu = 0.0

    def run(self) -> Iterator[tuple[str, float]]:
        rig, quarter = self._rig, self._rig.nodes // 4 // BLOCK_NODES * BLOCK_NODES
        self._take_over()
        admitting = self._side == FLOOR and rig.timeline.admit_pod_groups()
        self._clear(self._start([volcano_job("warm-up", 1, on=self._named)], 1)[0])
        self._cpu = 0.0

        namespace, seconds = self._start([volcano_job("gang", quarter, on=self._named)], quarter)
        yield GANG, seconds
        yield FAULT, self._restart(namespace, quarter)
        self._clear(namespace)
        if self._side != FLOOR:
            counted = self._cpu
            namespace, seconds = self._start([volcano_job("blocks", quarter, blocks=True)], quarter)
            yield BLOCKS, seconds
            self._clear(namespace)
            self._cpu = counted

        small = [
            volcano_job(f"small-{n}", 1, 1, on=self._named[n : n + 1]) for n in range(rig.nodes)
        ]
        namespace, seconds = self._start(small, rig.nodes)
        yield SMALL, seconds
        if self._side != FLOOR:
            yield CPU, self._cpu
            yield MEMORY, sum(usage.resident_mib(rig.pids()[p]) for p in PROCESSES[self._side])
        if admitting:
            admitting.cancel()
        self._stop_and_clear(namespace)

        if self._side != FLOOR and rig.nodes <= FULL_UP_TO:
            self._take_over()
            yield QUEUE, self._drain_queue()

    def _take_over(self) -> None:
        rig = self._rig
        rig.use()
        rig.sandbox.start_controllers({"volcano"})
        rig.timeline.create("", standard.volcano_queues())
        if self._side == OURS:
            rig.start_product(SCHEDULER)
        elif self._side == THEIRS:
            rig.sandbox.start_huawei_scheduler(THEIR_SITE)
        rig.sandbox.processes.all["standins"].kill()  # they would watch every pod for nothing

    def _start(self, jobs: Sequence[Json], pods: int) -> tuple[str, float]:
        rig = self._rig
        namespace, jobs = rig.prepare(jobs)
        rig.settle()
        used, began, seen = self._used(), time.monotonic(), rig.pods(namespace)
        rig.timeline.create(namespace, jobs)
        # In steps, so that a slow scheduler is waited for as long as it gets on.
        for step in (*range(STEP_PODS, pods, STEP_PODS), pods):
            rig.wait(lambda n=step: len(seen.running) >= n, f"{step} pods under {self._side}")
        self._cpu += self._used() - used
        return namespace, time.monotonic() - began

    def _restart(self, namespace: str, size: int) -> float:
        """With no scheduler nothing reads the fault, so the floor begins with the deletions."""
        rig, pods = self._rig, self._rig.pods(namespace)
        rig.settle()
        old, used, began = set(pods.running), self._used(), time.monotonic()
        if self._side == FLOOR:
            # Gracefully, or the new pods would reach their nodes before the chips are free.
            rig.timeline.delete_pods(namespace, grace=30)
        else:
            rig.sandbox.nodes.fault(max(pods.running.values()))
        rig.wait(lambda: len({*pods.running} - old) >= size, f"{self._side} to restart the gang")
        seconds = time.monotonic() - began
        self._cpu += self._used() - used
        rig.sandbox.nodes.heal()
        return seconds

    def _drain_queue(self) -> float:
        """A job that takes one block ends, with half as many jobs waiting as there are nodes."""
        rig, rest = self._rig, self._rig.nodes - BLOCK_NODES
        sizes = [min(64, rest - first) for first in range(0, rest, 64)]
        full, _ = self._start([volcano_job(f"full-{n}", s) for n, s in enumerate(sizes)], rest)
        leaving, _ = self._start([volcano_job("leaving", BLOCK_NODES)], BLOCK_NODES)
        line = rig.submit([volcano_job(f"queued-{n}", 1) for n in range(rig.nodes // 2)])
        groups = path_of(*POD_GROUPS, line)
        rig.wait(lambda: len(self._api.items(groups)) == rig.nodes // 2, "the queue to form")
        rig.settle(at_most=10)
        began = time.monotonic()
        self._api.delete(path_of(*JOBS, leaving))
        rig.timeline.delete_pods(leaving, grace=30)  # as the garbage collector would
        rig.wait(lambda: len(rig.pods(line).running) >= BLOCK_NODES, "queued jobs to run")
        seconds = time.monotonic() - began
        self._stop_and_clear(line, leaving, full)
        return seconds

    def _stop_and_clear(self, *namespaces: str) -> None:
        """Clearing is quicker with nobody watching."""
        self._rig.use()
        self._rig.sandbox.peers.run(())
        for namespace in namespaces:
            self._rig.clear(namespace)

    def _clear(self, namespace: str) -> None:
        """A job that is deleted while Volcano's controller syncs it can live on in its cache."""
        rig = self._rig
        rig.sandbox.processes.all["volcano"].kill()
        rig.clear(namespace)
        rig.sandbox.peers.run(rig.sandbox.peers.running | {"volcano"})

    def _used(self) -> float:
        pids = self._rig.pids()
        return sum(usage.cpu_seconds(pids[name]) for name in PROCESSES[self._side])
