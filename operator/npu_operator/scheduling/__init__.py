"""The operator's share of scheduling: whatever needs a hold, an eviction or a full cluster."""

import asyncio

from npu_operator.context import Context
from npu_operator.nodes.pressure import PressureLabels
from npu_operator.publishing.pod_groups import PodGroups
from npu_operator.publishing.switches import SwitchMap
from npu_operator.recovery.rebalancing import Rebalancer
from npu_operator.recovery.rollback import Rollback


async def run(context: Context) -> None:
    if context.dry_run:
        return  # another scheduler places the jobs, and only its restarts are being compared
    async with asyncio.TaskGroup() as tasks:
        for part in (Rollback, PodGroups, PressureLabels, Rebalancer, SwitchMap):
            tasks.create_task(part(context).run())
