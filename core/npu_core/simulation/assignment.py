"""Gives each job of a trace the kind of hardware that it is sized for, and runs on.

This is settled before the replay, so that every strategy gets the same jobs.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from npu_core.placement.filters.queues import outside_pools
from npu_core.scheduling.queues.terms import under_queue
from npu_core.scheduling.queues.tree import QueueTree, chips_in
from npu_core.simulation.hardware import Hardware
from npu_core.simulation.runs import NAMESPACE
from npu_core.simulation.traces import TraceJob
from npu_core.workloads import Gang


def assigned(jobs: Sequence[TraceJob], hardware: Hardware, tree: QueueTree) -> list[TraceJob]:
    """The jobs, in order of submission, each with one of the cluster's kinds as its `hardware`.

    A job keeps its own kind if the cluster has it. Any other takes, of the kinds that it could
    run on, the one that would be least loaded with it if no job ever waited. If there is none, it
    gets the kind that comes nearest, or else no kind.
    """
    choices = cache(partial(_choices, hardware, tree))
    load: dict[str, int] = defaultdict(int)
    ends: list[tuple[float, str, int]] = []
    found = []
    for job in jobs:
        while ends and ends[0][0] <= job.submitted:
            _, kind, npus = heapq.heappop(ends)
            load[kind] -= npus
        kind = job.hardware
        if kind not in hardware.kinds:
            chips = choices(job.npus, job.resource, job.queue)
            kind = min(chips, key=lambda k: (load[k] + job.npus) / chips[k], default="")
        load[kind] += job.npus
        heapq.heappush(ends, (job.submitted + job.duration, kind, job.npus))
        found.append(replace(job, hardware=kind))
    return found


def _choices(
    hardware: Hardware, tree: QueueTree, npus: int, resource: str, queue: str
) -> dict[str, int]:
    """The kinds for such a job, each with the chips there that its queue may use."""
    options = under_queue(Gang("", NAMESPACE, "", "", queue=queue), tree).options
    chips: dict[str, int] = defaultdict(int)
    for node in hardware.nodes.values():
        chips[node.kind] += 0 if outside_pools(options, node) else node.chips.bit_count()
    for each in tree.above(tree.resolve(queue, NAMESPACE)):
        for kind, count in chips.items():
            most = chips_in(each.capability, kind)
            chips[kind] = count if most is None else min(count, most)
    kinds = [name for name, kind in hardware.kinds.items() if resource in ("", kind.resource)]
    fitting = [k for k in kinds if (cut := hardware.cut(npus, k)) and cut.chips <= chips[k]]
    if not fitting:
        return dict.fromkeys(sorted(kinds, key=lambda kind: -chips[kind])[:1], 1)
    # A job that names no resource is not spread over training chips and inference chips.
    first = hardware.kinds[fitting[0]].resource
    return {kind: chips[kind] for kind in fitting if hardware.kinds[kind].resource == first}
