"""Fits a trace's jobs to the simulated cluster, and says what had to be assumed for that."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from npu_cli.common import fail
from npu_core.options import quoted
from npu_core.placement.filters.queues import outside_pools
from npu_core.placement.planner import plan
from npu_core.plans import Refusal
from npu_core.scheduling.queues.terms import under_queue
from npu_core.simulation.assignment import assigned
from npu_core.simulation.hardware import DEFAULT_KIND, Hardware, cut
from npu_core.simulation.runs import NAMESPACE, Run
from npu_core.simulation.strategies import Strategy
from npu_core.simulation.traces import TraceJob

MOST_NAMED = 5


class Fitted(NamedTuple):
    jobs: list[TraceJob]  # each with a kind that the cluster has
    rounded: int  # up, to a size that the hardware allows
    notes: list[str]


def fit(given: Sequence[TraceJob], hardware: Hardware, strategy: Strategy) -> Fitted:
    """Fails if a job could never start, unless it never did in the trace: that one is left out."""
    tree, why_never = strategy.queues, cache(partial(_why_never, hardware, strategy))
    for name in sorted({tree.resolve(job.queue, NAMESPACE) for job in given}):
        if not tree.is_leaf(name):
            known = ", ".join(filter(tree.is_leaf, tree.lineage))
            fail(f"the trace names queue {quoted(name)}, but the settings have only: {known}.")
    pairs = list(zip(given, assigned(given, hardware, tree), strict=True))
    causes = [why_never(job.npus, job.hardware, job.resource, job.queue) for _, job in pairs]
    stuck = [(job.npus, why) for job, why in zip(given, causes, strict=True) if why and job.started]
    if stuck:
        fail("a job of {} NPUs would never start. {}".format(*max(stuck)))
    if not (kept := [job for job, why in zip(given, causes, strict=True) if not why]):
        fail(f"none of the trace's jobs would ever start. {causes[0]}")
    jobs = assigned(kept, hardware, tree)
    sizes = Counter((job.npus, job.hardware) for job in jobs).items()
    rounded = sum(n for size, n in sizes if (c := hardware.cut(*size)) and c.chips != size[0])
    notes = [*_hardware_notes(kept, jobs, hardware), *_other_notes(given, jobs, strategy)]
    return Fitted(jobs, rounded, notes)


def _why_never(
    hardware: Hardware, strategy: Strategy, npus: int, kind: str, resource: str, queue: str
) -> str:
    if not kind:
        return f"Add nodes that have {quoted(resource)} to --nodes, or use --any-hardware."
    if not (found := hardware.cut(npus, kind)):
        if not (needed := cut(npus, hardware.kinds[kind], 1)):
            return f"No job on {kind} can be that large."
        return f"Use --nodes {'' if kind == DEFAULT_KIND else f'{kind}='}{needed.pods} or more."
    run = Run.of(0, TraceJob(0, 0, npus, queue=queue), found, False, strategy.queues)
    if all(outside_pools(run.gang.options, node) for node in hardware.nodes.values()):
        pools = under_queue(run.gang, strategy.queues).options.pools
        return (
            f"Queue {quoted(queue)} is confined to {' and '.join(map(' or '.join, pools))}, where "
            f"there is no {kind}. Add nodes, as in --nodes {kind}=8:POOL, or use --any-hardware."
        )
    answer = plan(run.waiting(0).request, hardware.nodes, strategy.policy.placement)
    return answer.reason if isinstance(answer, Refusal) else ""


def on_any_hardware(jobs: Sequence[TraceJob], hardware: Hardware) -> list[TraceJob]:
    """A job keeps only its resource, and that only if the cluster has it."""
    there = {kind.resource for kind in hardware.kinds.values()}
    return [replace(j, hardware="", resource=j.resource * (j.resource in there)) for j in jobs]


def _hardware_notes(
    given: Sequence[TraceJob], jobs: Sequence[TraceJob], hardware: Hardware
) -> Iterator[str]:
    moved: dict[str, Counter[str]] = {}
    for before, after in zip(given, jobs, strict=True):
        if before.hardware != after.hardware and (before.hardware or len(hardware.kinds) > 1):
            moved.setdefault(before.hardware, Counter())[after.hardware] += 1
    for kind, counts in sorted(moved.items())[:MOST_NAMED]:
        what = f"are for {quoted(kind)}, which this cluster lacks" if kind else "may use any kind"
        where = ", ".join(f"{count} on {name}" for name, count in counts.most_common())
        yield (
            f"{counts.total()} job(s) {what}. Each keeps its NPUs and duration, and is sized for "
            f"the least loaded kind that it can use: {where}."
        )
    if rest := sorted(moved)[MOST_NAMED:]:
        yield f"The jobs for {len(rest)} more absent kind(s) are treated alike."


def _other_notes(
    given: Sequence[TraceJob], jobs: Sequence[TraceJob], strategy: Strategy
) -> Iterator[str]:
    if guessed := sum(not job.started for job in jobs):
        yield (
            f"{guessed} job(s) never started in the trace. Without a duration, each gets the "
            "median of the others, or its time limit if that is shorter."
        )
    if left_out := len(given) - len(jobs):
        yield f"{left_out} job(s) that never started would not start here either, and are left out."
    if strategy.queues.caps_users and (nameless := sum(not job.user for job in jobs)):
        yield f"{nameless} job(s) name no user, so for perUser each counts as a user of its own."
