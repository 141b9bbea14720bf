"""The recovery worker: for each job that changed, decide, persist, then act."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from npu_cluster.store.job_state import StateError
from npu_cluster.workloads.control import Control
from npu_core.nodes import Hold
from npu_core.recovery.holds import evictions, released
from npu_core.recovery.incidents import suspect_node
from npu_core.recovery.rules import Rules
from npu_core.recovery.situation import Situation
from npu_core.recovery.state import JobState
from npu_core.recovery.step import after_job, step
from npu_core.workloads import Gang
from npu_operator.context import Context
from npu_operator.nodes.fleet import Fleet
from npu_operator.nodes.quarantines import Quarantines
from npu_operator.publishing.publisher import Publisher
from npu_operator.recovery.actor import Actor
from npu_operator.recovery.elastic import largest_fit
from npu_operator.recovery.reporting import Reporter
from npu_operator.work_queue import WorkQueue

BLIND_SECONDS = 0.5
RECHECK_SECONDS = 5.0
# Each of a large gang's pods changes it, so it rests for a multiple of the time it took to judge.
REST_FACTOR = 10
# For a job that is still starting or wants no recovery, and has nothing under way.
IDLE_REST_FACTOR = 50


class Worker:
    def __init__(
        self,
        context: Context,
        rules: Rules,
        fleet: Fleet,
        publisher: Publisher,
        quarantines: Quarantines,
    ) -> None:
        self._context, self._mirror, self._store = context, context.mirror, context.store
        self._rules, self._fleet = rules, fleet
        self._publisher, self._quarantines = publisher, quarantines
        self._actor, self._reporter = Actor(context), Reporter(context, fleet)
        self._queue = WorkQueue(self._reconcile)
        self._evicting: dict[str, Hold] = {}  # the holds that have victims, by their own job

    async def run(self, published: Iterable[str]) -> None:
        """`published` names jobs that may have gone while no operator was watching."""
        self._mirror.job_listeners.append(self._job_changed)
        self._fleet.listeners.append(self._node_changed)
        try:
            for job_id in {*self._mirror.gangs, *self._mirror.states.by_job, *published}:
                self._job_changed(job_id)
            await asyncio.Future()
        finally:
            await self._queue.close()

    def _node_changed(self, node: str) -> None:
        for job_id in self._mirror.jobs_on(node):
            self._queue.add(job_id)

    def _job_changed(self, job_id: str) -> None:
        state, before = self._store.get(job_id), self._evicting.pop(job_id, None)
        known = state or self._publisher.lists(job_id) or job_id in self._mirror.schedule.orders
        if known or not self._mirror.gangs.is_plain_pod(job_id):
            self._queue.add(job_id)
        if state and state.hold and state.hold.victims:
            self._evicting[job_id] = state.hold
            for victim in state.hold.victims if state.hold != before else ():
                self._queue.add(victim)
        for holder, hold in self._evicting.items():
            if job_id in hold.victims:
                self._queue.add(holder)

    async def _reconcile(self, job_id: str) -> tuple[float | None, float]:
        if self._mirror.problem():
            return time.time() + BLIND_SECONDS, 0.0
        async with self._store.lock(job_id):
            started = time.monotonic()
            job = self._mirror.gangs.get(job_id)
            try:
                if job is None or not (self._mirror.workloads.ours(job) or self._ordered(job_id)):
                    return await self._let_go(job_id, job), 0.0
                state, owner = self._store.current(job), self._mirror.workloads.control(job)
            except StateError as error:
                if job:
                    message = f"Recovery is off until this is repaired or deleted: {error}"
                    self._context.recorder.emit(job, "StateUnreadable", message)
                return time.time() + RECHECK_SECONDS, 0.0
            decision = step(state, self._situation(job, state, owner), time.time(), self._rules)
            calm = job.options.fault_scheduling == "off" or job_id in self._mirror.gangs.waiting
            calm = calm and not (decision.state.incident or decision.state.hold)
            rest = (IDLE_REST_FACTOR if calm else REST_FACTOR) * (time.monotonic() - started)
            self._reporter.warn(job, owner)
            if self._context.dry_run:
                self._reporter.report(job, state, decision)
                return decision.due, rest
            self._actor.keep_only(job_id, owner, (*decision.first, *decision.actions))
            await self._actor.act(job, owner, decision.first)
            await self._store.save(job_id, decision.state)
        try:
            await self._actor.act(job, owner, decision.actions)
        finally:
            # After the actions, whose requests these writes would otherwise compete with.
            self._publisher.note(job_id, job, decision.state)
            self._reporter.report(job, state, decision)
            if node := suspect_node(state, decision.state):
                self._quarantines.blame(node, job_id)
        return decision.due, rest

    def _ordered(self, job_id: str) -> dict[str, str]:
        orders = self._mirror.schedule.orders.get(job_id, ())
        return {uid: o.cause for o in orders if o.until > time.time() for uid in o.pods}

    def _situation(self, job: Gang, state: JobState, owner: Control) -> Situation:
        watched = job.options.fault_scheduling != "off"
        nodes = {pod.node for pod in job.pods if pod.node and watched}
        return Situation(
            job,
            {node: self._fleet.view(node) for node in nodes},
            owner.status(),
            evictions(self._evicting.values(), job.id, time.time()) | self._ordered(job.id),
            bool(state.hold and self._mirror.gangs.unfinished(state.hold.victim_pods)),
            watched and self._fleet.braked(),
            partial(largest_fit, self._context, job),
        )

    async def _let_go(self, job_id: str, job: Gang | None) -> float | None:
        """The job is gone, or is another scheduler's."""
        self._store.check(job_id)
        self._actor.keep_only(job_id, None, ())
        state, due, now = self._store.get(job_id), None, time.time()
        if state and state.owner and state.owner.uid in self._mirror.gangs.owners:
            # Without pods, a job may be known by another id for a while. Its budget must survive.
            if state.hold and state.hold.until <= now:
                state = replace(released(state), incident=None)
            due = now + RECHECK_SECONDS
        elif state:
            state, due = after_job(state, now, self._rules)
        elif job:
            return None
        await self._store.save(job_id, state)
        self._publisher.note(job_id, None, state)
        return due
