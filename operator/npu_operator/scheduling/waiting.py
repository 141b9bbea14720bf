"""Looks after waiting jobs, also on a full cluster, where the extender is never called."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import replace

from prometheus_client import Gauge

from npu_cluster.cache.disruption import rivals_below
from npu_cluster.cache.waiting import Waiter, WaitingList
from npu_core.nodes import Hold
from npu_core.scheduling.queueing import Candidate, Verdict, review
from npu_core.scheduling.requests import obstacle, releasing, shortfall
from npu_core.workloads import Gang, Pod
from npu_operator.context import Context
from npu_operator.rounds import in_rounds
from npu_operator.scheduling.reasons import Reasons

ROUND_SECONDS = 1.0
# A job that has seemed to fit for this long is refused for a reason that we do not model.
STUCK_SECONDS = 10.0


class Usher:
    def __init__(self, context: Context) -> None:
        self._context, self._mirror, self._store = context, context.mirror, context.store
        self._list = WaitingList(context.mirror, lambda pod: bool(pod.unschedulable))
        self._reasons = Reasons(context)
        self._wakeup = asyncio.Event()
        self._refused_since: dict[str, float] = {}
        self._fitting_since: dict[str, float] = {}
        self._hold_ends: dict[str, float] = {}
        self._gauge = Gauge("npusched_waiting_jobs", "Jobs that wait", registry=context.registry)
        context.mirror.job_listeners.append(self._job_changed)
        context.mirror.pod_listeners.append(self._pod_changed)

    async def run(self) -> None:
        await in_rounds(self._mirror, self._round, self._wakeup, ROUND_SECONDS)

    def _job_changed(self, job_id: str) -> None:
        if job_id in self._list:
            self._wakeup.set()

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        """A job that starts without being refused is worth no round."""
        if after and after.unschedulable:
            self._wakeup.set()

    async def _round(self) -> None:
        now, waiters = time.time(), {w.job.id: w for w in self._list.in_order()}
        self._gauge.set(len(waiters))
        self._reasons.keep_only(waiters.keys())
        for memory in (self._refused_since, self._fitting_since, self._hold_ends):
            for job_id in memory.keys() - waiters.keys():
                del memory[job_id]
        candidates = list(self._candidates(waiters, now))
        entitled = {candidate.request.job for candidate in candidates}
        for verdict in await self._review(candidates):
            waiter = waiters[verdict.candidate.request.job]
            if verdict.refusal and not verdict.chips:
                entitled.discard(waiter.job.id)
            if waiter.pod.uid in self._mirror.gangs.waiting[waiter.job.id]:
                await self._carry_out(waiter, verdict, now)
        for job_id, hold in list(self._mirror.inventory.holds.items()):
            lapsed = hold.reason == "waiting" and not hold.victims and job_id not in entitled
            if lapsed and (job := self._mirror.gangs.get(job_id)):
                await self._store.set_hold(job, None)

    async def _review(self, candidates: list[Candidate]) -> list[Verdict]:
        """In a thread: on a large cluster it takes seconds, which a fault should not wait for."""
        if not candidates:
            return []
        top = max((c.request.priority for c in candidates if c.may_preempt), default=None)
        rivals = ({}, {}) if top is None else rivals_below(self._mirror, top)
        verdicts = review(candidates, dict(self._mirror.nodes()), rivals, self._context.policy)
        return await asyncio.to_thread(lambda: list(verdicts))

    def _candidates(self, waiters: dict[str, Waiter], now: float) -> Iterator[Candidate]:
        """Those for which a plan is worth making. The others are told why here."""
        rules, nodes = self._context.settings.queue, self._mirror.nodes()
        for job_id, waiter in waiters.items():
            job, hold = waiter.job, self._mirror.inventory.holds.get(job_id)
            waited = now - self._refused_since.setdefault(job_id, now)
            if problem := obstacle(job, [waiter.pod]):
                self._reasons.cannot_fit(job, problem)
            elif lack := shortfall(job):
                if waited >= rules.hold_after_seconds:
                    self._reasons.waiting(job, "incomplete", f"The gang is incomplete: {lack}.")
            elif not (self._evicting(hold) or releasing(hold, nodes)):
                paused = not hold and now < self._hold_ends.get(job_id, 0) + rules.pause_seconds
                yield Candidate(
                    waiter.request,
                    waiter.likeness,
                    hold,
                    may_preempt=rules.preemption and waiter.pod.may_preempt,
                    may_hold=bool(hold) or (waited >= rules.hold_after_seconds and not paused),
                    stuck=now - self._fitting_since.get(job_id, now) > STUCK_SECONDS,
                )

    def _evicting(self, hold: Hold | None) -> bool:
        return bool(hold and self._mirror.gangs.unfinished(hold.victim_pods))

    async def _carry_out(self, waiter: Waiter, verdict: Verdict, now: float) -> None:
        job, request, hold = waiter.job, waiter.request, verdict.candidate.hold
        if not verdict.refusal:
            self._fitting_since.setdefault(job.id, now)
            if verdict.candidate.stuck:
                self._reasons.stuck(job, waiter.pod)
            return None
        self._fitting_since.pop(job.id, None)
        if verdict.chips and (verdict.victims or not hold or hold.chips != verdict.chips):
            until = now + self._context.settings.holds.seconds
            fresh = Hold(job.id, "waiting", until, verdict.chips, request.priority, request.created)
            if verdict.victims:
                return await self._preempt(job, replace(fresh, avoid=tuple(request.avoid)), verdict)
            hold = replace(fresh, until=hold.until if hold else until)
            await self._store.set_hold(job, hold)
        if hold and hold.reason == "waiting" and not verdict.chips:
            hold = None
        elif hold and hold.reason == "waiting":
            self._hold_ends[job.id] = hold.until
        return self._reasons.refused(job, verdict.refusal, hold)

    async def _preempt(self, job: Gang, hold: Hold, verdict: Verdict) -> None:
        jobs = [self._mirror.gangs[name] for name in verdict.victims if name in self._mirror.gangs]
        victims = {victim.id: tuple(pod.uid for pod in victim.bound) for victim in jobs}
        hold = replace(hold, reason="preemption", layout=verdict.layout or {}, victims=victims)
        await self._store.set_hold(job, hold)
        self._reasons.preempting(job, jobs)
