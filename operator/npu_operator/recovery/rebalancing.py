"""Starts the moves that win back whole nodes. Recovery's worker carries them out."""

import asyncio
import time
from dataclasses import replace

from npu_cluster.cache.disruption import Budgets, propose_moves
from npu_core.recovery.holds import destination_hold
from npu_core.recovery.state import REBALANCED
from npu_core.scheduling.rebalance import Move
from npu_operator.context import Context
from npu_operator.rounds import in_rounds


class Rebalancer:
    def __init__(self, context: Context) -> None:
        self._context, self._mirror = context, context.mirror
        self._rules = context.settings.rebalance_policy()

    async def run(self) -> None:
        if self._rules.enabled:
            await in_rounds(
                self._mirror, self._round, asyncio.Event(), self._rules.interval_seconds
            )

    async def _round(self) -> None:
        under_way = sum(h.reason == "rebalance" for h in self._mirror.inventory.holds.values())
        rules = replace(
            self._rules, max_concurrent_moves=self._rules.max_concurrent_moves - under_way
        )
        for move in propose_moves(self._mirror, self._context.policy, rules, time.time()):
            await self._start(move)

    async def _start(self, move: Move) -> None:
        gang, store = self._mirror.gangs.get(move.job), self._context.store
        if not gang:
            return
        moving = {placement.member.key for placement in move.plan.placements}
        if not Budgets(self._mirror).permit(pod for pod in gang.pods if pod.uid in moving):
            await store.record_refusal(gang, REBALANCED, "refused by a disruption budget")
            return
        hold = replace(destination_hold(gang, move.plan), groups=move.groups)
        if await store.evict(gang, moving, REBALANCED, hold):
            route = f"from {', '.join(move.sources)} to {', '.join(move.targets)}"
            message = f"Moving {route}, for a gain of {move.gain:g}"
            self._context.recorder.emit(gang, "Moving", message, warning=False)
