"""The verb `bind`: hold each call until the whole gang is there, then bind them all."""

import asyncio
from contextlib import suppress

from npu_cluster.cache.cluster import ClusterCache
from npu_core.scheduling.eligibility import incomplete
from npu_core.scheduling.wording import describe
from npu_extender.assumptions import Assumption, Assumptions, Slot, Stage
from npu_extender.backoff import GangBackoff
from npu_extender.delivery.binder import Binder
from npu_extender.metrics import Metrics

REPLY_DELAY_SECONDS = 5.0


class Barrier:
    def __init__(
        self,
        cache: ClusterCache,
        assumptions: Assumptions,
        backoff: GangBackoff,
        binder: Binder,
        metrics: Metrics,
    ) -> None:
        self._cache, self._assumptions = cache, assumptions
        self._backoff, self._binder, self._metrics = backoff, binder, metrics
        assumptions.shrunk.append(self._commit_if_whole)

    async def arrive(self, slot: Slot, now: float) -> str | None:
        """Wait for the member's Binding to be written. Returns the error, if there is one."""
        assumption, limits = slot.assumption, self._cache.settings.barrier
        if slot.arrival is None:
            # The other members were bound directly while kube-scheduler was asking about this one.
            late = assumption.committed and slot.stage is Stage.ANSWERED
            slot.arrival, slot.stage = asyncio.get_running_loop().create_future(), Stage.ARRIVED
            if assumption.resumed and not assumption.arrived:
                assumption.started = now
                self._assumptions.find_later(assumption)
            assumption.arrived += 1
            assumption.last_arrival = now
            latest = assumption.started + limits.max_seconds
            assumption.deadline = min(now + limits.timeout_seconds, latest)
            if late:
                self._binder.bind(slot)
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
            if assumption.resumed and self._is_abandoned(assumption):
                self._assumptions.drop(assumption, "the pods of its earlier stage are gone")
                continue
            if now < assumption.deadline or self._is_provisioning(assumption, now):
                continue
            if assumption.committed:
                for slot in [s for s in assumption.slots.values() if s.stage is Stage.ANSWERED]:
                    self._assumptions.finish(slot)  # it never came, and is planned again
                continue
            gang_id, slots = assumption.request.job, assumption.slots.values()
            absent = frozenset(s.pod for s in slots if s.pod and s.stage is Stage.PLANNED)
            self._backoff.failed(gang_id, now, absent)
            cause = f"{assumption.arrived} of {len(slots)} pods reached bind."
            if (gang := self._cache.gangs.get(gang_id)) and (lack := incomplete(gang)):
                cause = describe(lack)
            self._metrics.timeouts.inc()
            self._assumptions.drop(assumption, f"the gang timed out. {cause}")

    def commit(self, assumption: Assumption) -> None:
        """Check the plan once more, and bind every member that is not on its way to `bind`."""
        slots, now = assumption.slots.values(), self._cache.clock.now()
        for slot in slots:
            if reason := self._assumptions.why_lapsed(slot):
                self._assumptions.drop(assumption, reason)
                return
        self._assumptions.commit(assumption)
        self._assumptions.set_aside(assumption, now, self._cache.policy.hold_seconds)
        self._backoff.committed(assumption.request.job)
        if len(slots) > 1:
            created = [self._cache.gangs.pods[slot.pod].created for slot in slots]
            assumption.batch = f"{int(max(created))}/{len(slots)}"
            assumption.deadline = now + self._cache.settings.barrier.timeout_seconds
            self._metrics.gang_wait.observe(max(now - min(created), 0))
        for slot in slots:
            if slot.stage is not Stage.ANSWERED:
                self._binder.bind(slot)

    def _is_provisioning(self, assumption: Assumption, now: float) -> bool:
        """Whether kube-scheduler waits for a member's volume, which ties it to the planned node."""
        if (
            assumption.committed
            or now >= assumption.started + self._cache.settings.barrier.max_seconds
        ):
            return False
        answered = (s.pod for s in assumption.slots.values() if s.stage is Stage.ANSWERED)
        pods = filter(None, map(self._cache.gangs.pods.get, answered))
        return any(pod.shape.volumes and pod.shape.volumes.unbound for pod in pods)

    def _is_abandoned(self, rest: Assumption) -> bool:
        """Whether the gang has lost every pod that these later stages were to join."""
        if rest.committed or self._assumptions.gang_of(rest.request.job) is not rest:
            return False
        gang = self._cache.gangs.get(rest.request.job)
        if not gang or gang.finished or gang.suspended:
            return True
        return not gang.bound and not any(pod.phase == "Succeeded" for pod in gang.pods)

    def _commit_if_whole(self, assumption: Assumption) -> None:
        due = len(assumption.slots) - len(assumption.not_due())
        if not assumption.committed and 0 < due <= assumption.arrived:
            self.commit(assumption)
