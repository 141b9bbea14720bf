"""The verb `bind`: hold each call until the whole gang is there, then bind them all."""

import asyncio
import time
from contextlib import suppress

from npu_cluster.cache.mirror import Mirror
from npu_cluster.settings import Settings
from npu_core.scheduling.eligibility import incomplete
from npu_core.scheduling.wording import describe
from npu_extender.backoff import GangBackoff
from npu_extender.binding.assumptions import Assumption, Assumptions, Slot, Stage
from npu_extender.binding.binder import Binder
from npu_extender.binding.validity import lapsed
from npu_extender.metrics import Metrics

REPLY_DELAY_SECONDS = 5.0


class Barrier:
    def __init__(
        self,
        mirror: Mirror,
        settings: Settings,
        assumptions: Assumptions,
        backoff: GangBackoff,
        binder: Binder,
        metrics: Metrics,
    ) -> None:
        self._mirror, self._limits, self._assumptions = mirror, settings.barrier, assumptions
        self._backoff, self._binder, self._metrics = backoff, binder, metrics
        assumptions.shrunk.append(self._commit_if_whole)

    async def arrive(self, slot: Slot, now: float) -> str | None:
        """Wait for the member's Binding to be written. Returns the error, if there is one."""
        assumption, limits = slot.assumption, self._limits
        if slot.arrival is None:
            slot.arrival, slot.stage = asyncio.get_running_loop().create_future(), Stage.ARRIVED
            assumption.arrived += 1
            assumption.last_arrival = now
            latest = assumption.started + limits.max_seconds
            assumption.deadline = min(now + limits.timeout_seconds, latest)
        arrival = slot.arrival
        self._commit_if_whole(assumption)
        done, _ = await asyncio.wait([arrival], timeout=limits.max_seconds)
        error = arrival.result() if done else "the Binding could not be written in time"
        if assumption.planned and not error:
            # kube-scheduler writes an Event on each reply, which would slow the other Bindings.
            with suppress(TimeoutError):
                async with asyncio.timeout(REPLY_DELAY_SECONDS):
                    await assumption.over.wait()
        return error

    def expire(self, now: float) -> None:
        for assumption in self._assumptions:
            if assumption.committed or now < assumption.deadline:
                continue
            gang_id, slots = assumption.request.job, assumption.slots.values()
            absent = frozenset(s.pod for s in slots if s.pod and s.stage is Stage.PLANNED)
            self._backoff.failed(gang_id, absent, now)
            cause = f"{assumption.arrived} of {len(slots)} pods reached bind."
            if (gang := self._mirror.gangs.get(gang_id)) and (lack := incomplete(gang)):
                cause = describe(lack)
            self._metrics.timeouts.inc()
            self._assumptions.drop(assumption, f"the gang timed out. {cause}")

    def _commit_if_whole(self, assumption: Assumption) -> None:
        slots = assumption.slots.values()
        if assumption.committed or not slots or assumption.arrived < len(slots):
            return
        for slot in slots:
            if reason := lapsed(slot, self._mirror):
                self._assumptions.drop(assumption, reason)
                return
        assumption.committed = True
        self._backoff.forget(assumption.request.job)
        if len(slots) > 1:
            oldest = min(self._mirror.gangs.pods[slot.pod].created for slot in slots)
            self._metrics.gang_wait.observe(max(time.time() - oldest, 0))
        self._binder.bind_all(assumption)
