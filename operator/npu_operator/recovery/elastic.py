"""How large an elastic job can be, on the hardware that is left."""

from bisect import bisect_left
from dataclasses import replace

from npu_core.nodes import settled
from npu_core.placement import planner
from npu_core.plans import Plan
from npu_core.scheduling.requests import request_for
from npu_core.workloads import Gang
from npu_operator.context import Context


def largest_fit(context: Context, job: Gang) -> int:
    """The most pods that could start, in whole blocks; 0 if too few could."""
    if not job.seats or job.bound:
        return job.size  # it is being bound
    nodes = {name: settled(node) for name, node in context.mirror.nodes().items()}
    hold = context.mirror.inventory.holds.get(job.id)

    def fits(size: int) -> bool:
        seats = job.seats[:size]
        smaller = replace(job, pods=(), seats=seats, size=size, replicas=size, npu_pods=size)
        return isinstance(
            planner.plan(request_for(smaller, hold=hold), nodes, context.policy), Plan
        )

    if fits(job.size):
        return job.size
    chips, block = job.seats[0].shape.count, job.options.sp_block or 1
    sizes = [n for n in range(job.options.min_replicas, job.size) if n * chips % block == 0]
    fitting = bisect_left(sizes, True, key=lambda size: not fits(size))
    return sizes[fitting - 1] if fitting else 0
