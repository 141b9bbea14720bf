"""Stops a gang whose Bindings were cut short and that could not be completed in time."""

import asyncio
import time
from collections import Counter

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import whole_number
from npu_core.nodes import Hold
from npu_core.scheduling.requests import missing
from npu_core.workloads import Gang
from npu_operator.context import Context
from npu_operator.rounds import in_rounds


def half_bound_since(job: Gang) -> float | None:
    """When the job's only batch of Bindings began, if pods of that batch still wait.

    A gang that once ran whole and now waits for a replacement is not half-bound.
    """
    bound = Counter(pod.annotations.get(keys.GANG_BIND, "") for pod in job.pods if pod.node)
    if len(bound) != 1 or missing(job) <= 0 or not job.bound:
        return None
    ((batch, count),) = bound.items()
    began, size = (whole_number(part, digits=12) for part in batch.partition("/")[::2])
    left_behind = sum(pod.waiting and pod.created <= began for pod in job.pods)
    return began if left_behind and count + left_behind == size else None


class Rollback:
    def __init__(self, context: Context) -> None:
        self._context, self._mirror = context, context.mirror
        self._limit = context.settings.barrier.rollback_seconds

    async def run(self) -> None:
        await in_rounds(self._mirror, self._round, asyncio.Event(), min(self._limit / 4, 5))

    async def _round(self) -> None:
        jobs, now = self._mirror.gangs, time.time()
        for job in [jobs[job_id] for job_id in jobs.waiting]:
            began, hold = half_bound_since(job), self._mirror.inventory.holds.get(job.id)
            overdue = began is not None and now - began > self._limit
            if (
                overdue
                and self._mirror.workloads.ours(job)
                and not (hold and job.id in hold.victims)
            ):
                victims = {job.id: tuple(pod.uid for pod in job.bound)}
                await self._context.store.set_hold(
                    job, Hold(job.id, "waiting", now, victims=victims)
                )
