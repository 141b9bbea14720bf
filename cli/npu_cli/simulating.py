"""Sets up a simulation from what the user gave, and runs it on every core."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

from rich.console import Console
from rich.progress import track

from npu_cli.common import fail
from npu_core.options import quoted
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.policy import PlacementPolicy
from npu_core.simulation.comparison import Result, Summary, measure, summarise
from npu_core.simulation.hardware import DEFAULT_KIND, SHORT_NAMES, Hardware
from npu_core.simulation.replay import Costs
from npu_core.simulation.strategies import Strategy
from npu_core.simulation.traces import Fault, TraceJob, nodes_for, window

MOST_NODES = 10_000

_work: list[Callable[[], Result]] = []  # in a worker process, the runs that it may be asked for


def with_known_kinds(jobs: Sequence[TraceJob], policy: PlacementPolicy) -> list[TraceJob]:
    """Each job's hardware by its full name, and with its resource. Other names stay as they are."""
    kinds = {name: _kind(name, policy) for name in {job.hardware for job in jobs}}
    return [
        replace(job, hardware=kind.name, resource=kind.resource)
        if (kind := kinds[job.hardware])
        else job
        for job in jobs
    ]


def hardware_for(
    given: Sequence[str], jobs: Sequence[TraceJob], policy: PlacementPolicy
) -> Hardware:
    """Each of `given` is `a3=64`, `a3=64:POOL`, a bare number, a bare kind, or several with commas.

    If nothing is given, the kinds are those that the jobs name.
    """
    text = ",".join(given).replace(" ", "").strip(",")
    named = [name for name in sorted({job.hardware for job in jobs}) if _kind(name, policy)]
    parts = [_group(part, policy) for part in (text.split(",") if text else named or [""])]
    present = {kind.name for kind, _, _ in parts}
    groups = []
    for kind, count, _ in parts:
        own = [job for job in jobs if job.hardware == kind.name or job.hardware not in present]
        own = [job for job in own if job.started] or own  # the others may ask for anything
        groups.append((kind, count or nodes_for(own, kind, window(jobs))))
    if (size := sum(count for _, count in groups)) > MOST_NODES:
        fail(f"that is {size} nodes, but the limit is {MOST_NODES}. Check the trace's units.")
    pools = {index: pool for index, (_, _, pool) in enumerate(parts)}
    return Hardware(groups, policy.super_pod_size, policy, pools)


def _group(part: str, policy: PlacementPolicy) -> tuple[HardwareProfile, int, str]:
    """Its kind, its number of nodes or 0, and its pool if it names one."""
    nodes, colon, pool = part.partition(":")
    name, equals, number = nodes.partition("=")
    if not equals and (name.isdigit() or not name):
        name, number = DEFAULT_KIND, name
    if not (kind := _kind(name, policy)):
        fail(f"--nodes: {quoted(name)} is no kind of node. Use one of: {', '.join(SHORT_NAMES)}.")
    readable = number.isascii() and number.isdigit() and len(number) < 10 and int(number)
    if (equals or number) and not readable:
        fail(f"--nodes {quoted(part)} needs a number of nodes from 1 up, as in a3=64.")
    if colon and pool not in policy.pools:
        known = ", ".join(policy.pools) or "none"
        fail(f"--nodes: {quoted(pool)} is no pool. The settings of --config define: {known}.")
    return kind, int(number or 0), pool


def _kind(name: str, policy: PlacementPolicy) -> HardwareProfile | None:
    kinds = {kind.name.lower(): kind for kind in policy.profiles if not kind.soft_share}
    return kinds.get(SHORT_NAMES.get(name.lower(), name.lower()))


def compare(
    jobs: Sequence[TraceJob],
    draws: Sequence[Sequence[Fault]],
    hardware: Hardware,
    strategies: Sequence[Strategy],
    costs: Costs,
) -> dict[str, Summary]:
    """One run of each strategy for each draw of faults."""
    work: list[Callable[[], Result]] = [
        partial(measure, jobs, draw, hardware, each, costs) for each in strategies for draw in draws
    ]
    errors, workers = Console(stderr=True), min(len(work), os.cpu_count() or 1)
    # A forked worker inherits what it is started with, so a site's weighers need not be pickled.
    with ProcessPoolExecutor(workers, initializer=_receive, initargs=(work,)) as pool:
        done = pool.map(_run, range(len(work)))
        quiet = not errors.is_terminal
        results = list(
            track(done, "Replaying", len(work), console=errors, transient=True, disable=quiet)
        )
    return {
        each.name: summarise(results[index * len(draws) : (index + 1) * len(draws)])
        for index, each in enumerate(strategies)
    }


def _receive(work: list[Callable[[], Result]]) -> None:
    _work[:] = work


def _run(index: int) -> Result:
    return _work[index]()
