"""The verb `bind`: hold each call until the whole gang is there, then bind them all."""

import asyncio
import time
from contextlib import suppress

from npu_cluster.cache.mirror import Mirror
from npu_cluster.settings import Settings
from npu_core.scheduling.requests import shortfall
from npu_extender.binding.assumptions import Assumption, Assumptions, Slot
from npu_extender.binding.binder import Binder
from npu_extender.binding.validity import lapsed
from npu_extender.metrics import Metrics
from npu_extender.setbacks import Setbacks

REPLY_DELAY_SECONDS = 5.0


class Barrier:
    def __init__(
        self,
        mirror: Mirror,
        settings: Settings,
        claims: Assumptions,
        setbacks: Setbacks,
        binder: Binder,
        metrics: Metrics,
    ) -> None:
        self._mirror, self._limits, self._claims = mirror, settings.barrier, claims
        self._setbacks, self._binder, self._metrics = setbacks, binder, metrics
        claims.shrunk.append(self._commit_if_whole)

    async def arrive(self, slot: Slot) -> str:
        """Wait for the member's Binding to be written. Returns the error, or nothing."""
        claim = slot.claim
        if slot.arrival is None:
            slot.arrival, slot.answered = asyncio.get_running_loop().create_future(), True
            claim.arrived += 1
            patience = time.time() + self._limits.timeout_seconds
            claim.deadline = min(patience, claim.started + self._limits.max_seconds)
        arrival = slot.arrival
        self._commit_if_whole(claim)
        done, _ = await asyncio.wait([arrival], timeout=self._limits.max_seconds)
        error = arrival.result() if done else "the Binding could not be written in time"
        if claim.planned and not error:
            # kube-scheduler writes an Event on each reply, which would slow the other Bindings.
            with suppress(TimeoutError):
                async with asyncio.timeout(REPLY_DELAY_SECONDS):
                    await claim.over.wait()
        return error

    def expire(self, now: float) -> None:
        for claim in self._claims:
            if claim.committed or now < claim.deadline:
                continue
            job_id, slots = claim.request.job, claim.slots.values()
            self._setbacks.timed_out(
                job_id, frozenset(s.pod for s in slots if s.pod and not s.answered)
            )
            job = self._mirror.gangs.get(job_id)
            cause = (job and shortfall(job)) or f"{claim.arrived} of {len(slots)} pods reached bind"
            self._metrics.timeouts.inc()
            self._claims.drop(claim, f"the gang timed out: {cause}")

    def _commit_if_whole(self, claim: Assumption) -> None:
        if claim.committed or not claim.slots or claim.arrived < len(claim.slots):
            return
        for slot in claim.slots.values():
            if reason := lapsed(slot, self._mirror):
                self._claims.drop(claim, reason)
                return
        claim.committed = True
        self._setbacks.succeeded(claim.request.job)
        if len(claim.slots) > 1:
            oldest = min(self._mirror.gangs.pods[s.pod].created for s in claim.slots.values())
            self._metrics.gang_wait.observe(max(time.time() - oldest, 0))
        self._binder.bind_all(claim)
