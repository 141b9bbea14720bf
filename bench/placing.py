"""How fast pods are placed, and with how many writes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bench import workloads
from bench.rig import Rig, Start
from bench.rows import Row, ratio_row
from bench.workloads import OURS, PLAIN
from npu_sandbox.client import Json

# By form, then nodes.
LIMITS = {
    "gang": {1024: 1.2, 5000: 1.5},
    "pods": {1024: 1.2, 5000: 1.5},
    "deployment": {1024: 1.5, 5000: 1.5},
}
WORTH_ITS_RISK = 0.9  # a shortcut must save a tenth of the time
ONLY_OVERTAKING = {"claims": {"bindDirectlyFromNodes": 10**9}}
NO_SHORTCUT = {"claims": {"bindDirectlyFromNodes": 0}}


def _workload(form: str, nodes: int, scheduler: str) -> tuple[str, list[Json], int]:
    """Clusters below 1,024 nodes get fewer pods."""
    if form == "gang":
        size = min(512, nodes // 16 * workloads.BLOCK_NODES)
        return f"{size}-pod sp-block gang", [workloads.gang(size, scheduler)], size
    count = min(2000, nodes)
    if form == "pods":
        return f"{count} bare 1-chip pods", workloads.bare_pods(count, scheduler), count
    return f"{count} 1-chip pods of a Deployment", [workloads.deployment(count, scheduler)], count


def against_plain(rig: Rig, forms: Sequence[str], runs: int) -> Iterator[Row]:
    starts: dict[tuple[str, str], list[Start]] = defaultdict(list)
    for run in range(runs):
        # Each side goes first in turn, so that a drift in the machine favours neither.
        for scheduler in (OURS, PLAIN) if run % 2 else (PLAIN, OURS):
            rig.use(scheduler)
            for form in forms:
                start = rig.start(*_workload(form, rig.nodes, scheduler)[1:])
                starts[form, scheduler].append(start)
                if form == forms[-1]:
                    rig.use()  # clearing is quicker with nobody watching
                rig.clear(start.namespace)
    for form in forms:
        ours, plain = starts[form, OURS], starts[form, PLAIN]
        name, _, count = _workload(form, rig.nodes, OURS)
        yield ratio_row(
            name,
            rig.nodes,
            LIMITS[form].get(rig.nodes),
            [start.until_running for start in ours],
            [start.until_running for start in plain],
            bound_ours=[round(start.seconds, 2) for start in ours],
            bound_baseline=[round(start.seconds, 2) for start in plain],
            cpu_ours=[start.cpu for start in ours],
            cpu_baseline=[start.cpu for start in plain],
        )
        most = max((start.writes for start in ours), key=lambda writes: writes.total())
        compared = f"{most.total()} / {count} pods"
        yield Row(
            f"writes per pod: {name}", rig.nodes, most.total() / count, 1.1, compared, {**most}
        )


def _small_gang(rig: Rig) -> Start:
    size = min(64, rig.nodes // 16 * workloads.BLOCK_NODES)
    started = rig.start([workloads.gang(size)], size)
    rig.clear(started.namespace)
    return started


def _unfit_pods(rig: Rig) -> int:
    return min(3000, rig.nodes * 3)


def _small_gang_beside_unfit(rig: Rig) -> Start:
    count = _unfit_pods(rig)
    unfit = rig.pods(namespace := rig.submit(workloads.unfit(count)))
    rig.wait(lambda: len(unfit.refused) == count, f"{count} pods to be refused")
    # Once its first back-off is over, a refused pod competes with new ones.
    time.sleep(2)
    started = _small_gang(rig)
    rig.clear(namespace)
    return started


def beside_unfit(rig: Rig, runs: int) -> Iterator[Row]:
    """A job's start beside pods that cannot fit, against its start without them."""
    rig.use(OURS)
    pairs = [(_small_gang(rig), _small_gang_beside_unfit(rig)) for _ in range(runs)]
    yield ratio_row(
        f"a job beside {_unfit_pods(rig)} unfit pods",
        rig.nodes,
        1.5,
        [beside.seconds for _, beside in pairs],
        [alone.seconds for alone, _ in pairs],
        cpu_ours=[beside.cpu for _, beside in pairs],
        cpu_baseline=[alone.cpu for alone, _ in pairs],
    )


def direct_binding(rig: Rig, runs: int) -> Iterator[Row]:
    """The time with it, against the time without it."""
    times: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for run in range(runs):
        for direct in (True, False) if run % 2 else (False, True):
            rig.use(OURS, settings=None if direct else ONLY_OVERTAKING)
            for form in ("gang", "pods"):
                start = rig.start(*_workload(form, rig.nodes, OURS)[1:])
                times[form, direct].append(start.until_running)
                if form == "pods":
                    rig.use()
                rig.clear(start.namespace)
    for form in ("gang", "pods"):
        name = f"direct binding: {_workload(form, rig.nodes, OURS)[0]}"
        yield ratio_row(name, rig.nodes, WORTH_ITS_RISK, times[form, True], times[form, False])


def overtaking(rig: Rig, runs: int) -> Iterator[Row]:
    """Likewise. Direct binding is off on both sides, as no setting ends overtaking alone."""
    times: dict[bool, list[float]] = defaultdict(list)
    for run in range(runs):
        for overtakes in (True, False) if run % 2 else (False, True):
            rig.use(OURS, settings=ONLY_OVERTAKING if overtakes else NO_SHORTCUT)
            times[overtakes].append(_small_gang_beside_unfit(rig).seconds)
    name = f"overtaking: a job beside {_unfit_pods(rig)} unfit pods"
    yield ratio_row(name, rig.nodes, WORTH_ITS_RISK, times[True], times[False])
