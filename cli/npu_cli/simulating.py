"""Sets up a simulation from what the user gave, and runs it on every core."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from rich.console import Console
from rich.progress import track

from npu_cli.common import fail
from npu_core.options import quoted
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Refusal
from npu_core.simulation.comparison import Result, Summary, measure, summarise
from npu_core.simulation.hardware import SHORT_NAMES, Hardware, cut
from npu_core.simulation.replay import Costs
from npu_core.simulation.runs import NAMESPACE, Run
from npu_core.simulation.strategies import Strategy
from npu_core.simulation.traces import Fault, TraceJob, nodes_for

MOST_NODES = 10_000
DEFAULT_KIND = "910"

_work: list[Callable[[], Result]] = []  # in a worker process, the runs that it may be asked for


def hardware_for(
    given: Sequence[str], jobs: Sequence[TraceJob], policy: PlacementPolicy
) -> Hardware:
    """Each of `given` is `a3=64`, several such with commas, a bare number or a bare kind."""
    groups = []
    for part in ",".join(given).replace(" ", "").strip(",").split(","):
        name, equals, number = part.partition("=")
        if not equals and (name.isdigit() or not name):
            name, number = DEFAULT_KIND, name
        kind = _kind(name, policy)
        readable = number.isascii() and number.isdigit() and len(number) < 10 and int(number)
        if (equals or number) and not readable:
            fail(f"--nodes {quoted(part)} needs a number of nodes from 1 up, as in a3=64.")
        groups.append((kind, int(number) if number else nodes_for(jobs, kind)))
    if (size := sum(count for _, count in groups)) > MOST_NODES:
        fail(f"that is {size} nodes, but the limit is {MOST_NODES}. Check the trace's units.")
    return Hardware(groups, policy.super_pod_size)


def _kind(name: str, policy: PlacementPolicy) -> HardwareProfile:
    kinds = {kind.name.lower(): kind for kind in policy.profiles}
    if not (found := kinds.get(SHORT_NAMES.get(name.lower(), name.lower()))):
        fail(f"--nodes: {quoted(name)} is no kind of node. Use one of: {', '.join(SHORT_NAMES)}.")
    return found


def check_jobs(jobs: Sequence[TraceJob], hardware: Hardware, strategy: Strategy) -> int:
    """Fail if a job could never start. Returns how many must be rounded up."""
    tree, rounded = strategy.queues, 0
    for name in sorted({tree.resolve(job.queue, NAMESPACE) for job in jobs}):
        if not tree.is_leaf(name):
            known = ", ".join(filter(tree.is_leaf, tree.lineage))
            fail(f"the trace names queue {quoted(name)}, but the settings have only: {known}.")
    sizes = Counter((job.npus, job.resource) for job in jobs)
    for (npus, resource), count in sorted(sizes.items(), reverse=True):
        if not (found := hardware.cut(npus, resource)):
            fail(f"a job of {npus} NPUs would never start. {_fix(npus, resource, hardware)}")
        request = Run.of(0, TraceJob(0, 0, npus), found, False).waiting(0).request
        if isinstance(answer := plan(request, hardware.nodes, strategy.policy.placement), Refusal):
            fail(f"a job of {npus} NPUs would never start. {answer.reason}")
        rounded += count * (found.chips != npus)
    return rounded


def _fix(npus: int, resource: str, hardware: Hardware) -> str:
    kind = next((k for k, _ in hardware.groups if resource in ("", k.resource)), None)
    if not kind:
        return f"Add nodes that have {quoted(resource)} to --nodes."
    if not (needed := cut(npus, kind, 1)):
        return f"No job on {kind.name} can be that large."
    prefix = "" if kind.name == SHORT_NAMES[DEFAULT_KIND] else f"{kind.name}="
    return f"Use --nodes {prefix}{needed.pods} or more."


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
