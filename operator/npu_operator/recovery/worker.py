"""The recovery worker: for each gang that changed, decide, persist, then act."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from npu_cluster.cache.disruption import Budgets
from npu_cluster.cache.maintenance import is_cordoned
from npu_cluster.cache.snapshots import queue_accounts
from npu_cluster.kube.api import ApiError
from npu_cluster.store.job_state import StateError
from npu_core.orders import EvictionOrder
from npu_core.plans import Plan
from npu_core.recovery.elastic import largest_fit
from npu_core.recovery.holds import released
from npu_core.recovery.incidents import suspect_node
from npu_core.recovery.incomplete import GANG_BIND
from npu_core.recovery.situation import Delete, OwnerStatus, Situation
from npu_core.recovery.state import JobState
from npu_core.recovery.step import after_gang, step
from npu_core.workloads import Gang, Pod
from npu_operator.context import Context
from npu_operator.nodes.fleet import Fleet
from npu_operator.nodes.quarantines import Quarantines
from npu_operator.publishing.publisher import Publisher
from npu_operator.recovery.actor import Actor
from npu_operator.recovery.crashes import Crashes
from npu_operator.recovery.reporting import Reporter
from npu_operator.work_queue import WorkQueue

BLIND_SECONDS = 0.5
RECHECK_SECONDS = 5.0
# Each of a large gang's pods changes it, so it rests for a multiple of the time it took to judge.
REST_FACTOR = 10
# For a gang that is still starting or wants no recovery, and has nothing under way.
IDLE_REST_FACTOR = 50


class Worker:
    def __init__(
        self, context: Context, fleet: Fleet, publisher: Publisher, quarantines: Quarantines
    ) -> None:
        self._context, self._mirror, self._store = context, context.mirror, context.store
        self._rules, self._fleet = context.rules, fleet
        self._publisher, self._quarantines = publisher, quarantines
        self._actor, self._reporter = Actor(context), Reporter(context, fleet)
        self.queue = WorkQueue(self._reconcile, self._refused)
        self._crashes = Crashes(context.mirror.gangs)
        self._seen: dict[str, Gang] = {}  # each gang, as last decided on
        self._orders: dict[str, tuple[EvictionOrder, ...]] = {}  # whose victims have been queued
        self._scheduled: dict[str, EvictionOrder] = {}  # the cycle's orders, by pod UID
        self._scheduled_from: object = None

    async def run(self, published: Iterable[str]) -> None:
        """`published` names jobs that may have gone while no operator was watching."""
        mirror = self._mirror
        mirror.job_listeners.append(self._gang_changed)
        mirror.pod_listeners.append(self._pod_changed)
        self._fleet.listeners.append(self._node_changed)
        try:
            for gang_id in {
                *mirror.gangs,
                *mirror.states.by_job,
                *mirror.schedule.orders,
                *published,
            }:
                self._gang_changed(gang_id)
            for pod in mirror.gangs.pods.values():
                self._pod_changed(None, pod)
            for node in self._fleet.failing:
                self._node_changed(node)
            await asyncio.Future()
        finally:
            await self.queue.close()

    def _node_changed(self, node: str) -> None:
        for gang_id in self._mirror.jobs_on(node):
            self.queue.add(gang_id)

    def _gang_changed(self, gang_id: str) -> None:
        mirror, state = self._mirror, self._store.get(gang_id)
        if state:
            self.queue.add(gang_id)
        elif self._publisher.lists(gang_id) or not mirror.gangs.is_plain_pod(gang_id):
            self.queue.add_routine(gang_id)  # faults and orders have their own, faster way in
        job_of = mirror.gangs.job_of
        # An order reaches its pods even if they are now counted to another gang than it names.
        orders = (*(state.orders if state else ()), *mirror.schedule.orders.get(gang_id, ()))
        if orders != self._orders.pop(gang_id, ()):
            for victim in {job_of[uid] for o in orders for uid in o.pods if uid in job_of}:
                self.queue.add(victim)
        if orders:
            self._orders[gang_id] = orders

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        self._crashes.note(before, after)
        # A gang's loss of a pod shows only against a decision that saw the pod bound.
        joined = after and GANG_BIND in after.annotations and not (before and before.node)
        if after and (joined or after.crashed or after.phase == "Failed"):
            self.queue.add(self._mirror.gangs.job_of[after.uid])
        elif before and (order := self._mirror.states.orders.get(before.uid)):
            self.queue.add(order.beneficiary or order.gang)  # its hold's clock may start

    def _refused(self, gang_id: str, error: ApiError) -> None:
        if gang := self._mirror.gangs.get(gang_id):
            self._reporter.refused(gang, error)

    async def _reconcile(self, gang_id: str) -> tuple[float | None, float]:
        if self._mirror.problem():
            return time.time() + BLIND_SECONDS, 0.0
        if gang := self._mirror.gangs.get(gang_id):
            # All shares are published at once, or the service's total would be wrong meanwhile.
            for replica, share in (await self._store.migrate(gang)).items():
                self._publisher.note(replica, self._mirror.gangs.get(replica), share)
        with self._crashes.judging(gang_id) as earlier:
            if earlier:
                self.queue.add(gang_id)  # the present is judged next
            return await self._decide(gang_id, earlier)

    async def _decide(self, gang_id: str, earlier: Gang | None) -> tuple[float | None, float]:
        async with self._store.lock(gang_id):
            started = time.monotonic()
            gang = earlier or self._mirror.gangs.get(gang_id)
            try:
                if gang is None or not self._mirror.workloads.ours(gang):
                    return await self._let_go(gang_id, gang), 0.0
                state = self._store.current(gang)
            except StateError as error:
                if gang:
                    self._reporter.unreadable(gang, error)
                return time.time() + RECHECK_SECONDS, 0.0
            control = self._mirror.workloads.control(gang)
            situation = self._situation(gang, state, control.status())
            decision = step(state, situation, time.time(), self._rules)
            calm = gang.options.fault_scheduling == "off" or gang_id in self._mirror.gangs.waiting
            calm = calm and not (decision.state.incident or decision.state.hold)
            rest = (IDLE_REST_FACTOR if calm else REST_FACTOR) * (time.monotonic() - started)
            self._reporter.warn(gang, control.warnings())
            if self._context.dry_run:
                self._reporter.report(gang, state, decision)
                return decision.due, rest
            self._actor.keep_only(gang_id, control, (*decision.first, *decision.actions))
            await self._actor.act(gang, control, decision.first)
            await self._store.save(gang_id, decision.state)
            self._seen[gang_id] = gang
        try:
            await self._actor.act(gang, control, decision.actions)
        finally:
            # After the actions, whose requests these writes would otherwise compete with.
            self._publisher.note(gang_id, gang, decision.state)
            self._reporter.report(gang, state, decision)
            if node := suspect_node(state, decision.state):
                self._quarantines.blame(node, gang.workload.id)
        return decision.due, rest

    def _situation(self, gang: Gang, state: JobState, owner: OwnerStatus) -> Situation:
        fleet, watched = self._fleet, gang.options.fault_scheduling != "off"
        nodes = {p.node for p in gang.pods if p.node and (watched or p.node in fleet.failing)}
        return Situation(
            gang,
            {node: fleet.view(node) for node in nodes},
            owner,
            self._evicted(gang),
            victims_remain=any(self._mirror.gangs.unfinished(o.pods) for o in state.orders),
            braked=fleet.braked(),
            burst_until=fleet.burst_until(),
            before=self._seen.get(gang.id),
            is_cordoned=partial(is_cordoned, self._mirror),
            largest_fit=partial(self._largest_fit, gang),
        )

    def _evicted(self, gang: Gang) -> dict[str, str]:
        """The pods that a live order names, each with the cause to record."""
        schedule, own = self._mirror.schedule, self._mirror.states.orders
        if self._scheduled_from is not schedule.memory:
            self._scheduled_from = schedule.memory
            self._scheduled = {uid: o for o in schedule.memory.orders for uid in o.pods}
        if not (own or self._scheduled):
            return {}
        orders = ((p.uid, own.get(p.uid) or self._scheduled.get(p.uid)) for p in gang.pods)
        return {uid: order.cause for uid, order in orders if order and order.until > time.time()}

    def _largest_fit(self, gang: Gang, sizes: range) -> Plan | None:
        if bound := gang.bound:  # it asks to grow, and nothing forces that
            if not Budgets(self._mirror).permit(bound):
                return None
            sizes = self._within_share(gang, sizes)
        return largest_fit(gang, self._mirror.nodes(), self._context.policy, sizes)

    def _within_share(self, gang: Gang, sizes: range) -> range:
        if not self._mirror.queues.tree.defined:
            return sizes
        accounts, shape = queue_accounts(self._mirror), gang.seats[0].shape
        queue = accounts.tree.charged(gang.queue, gang.namespace)

        def is_too_large(size: int) -> bool:
            more = (size - gang.replicas) * shape.count
            return accounts[shape.resource].exceeded(queue, more) is not None

        return sizes[: bisect_left(sizes, True, key=is_too_large)]

    async def _let_go(self, gang_id: str, gang: Gang | None) -> float | None:
        """The gang is gone, or is not ours to restart."""
        self._seen.pop(gang_id, None)
        if gang and not self._context.dry_run:
            await self._evict_strangers(gang)
        else:
            self._actor.forget(gang_id)
        self._store.check(gang_id)
        state, due, now = self._store.get(gang_id), None, time.time()
        if state and state.owner and state.owner.uid in self._mirror.gangs.owners:
            # Without pods, a gang may be known by another id for a while. Its budget must survive.
            if state.hold and state.hold.until <= now:
                state = replace(released(state), incident=None)
            due = now + RECHECK_SECONDS
        elif state:
            state, due = after_gang(state, now, self._rules)
        elif gang:
            return None
        await self._store.save(gang_id, state)
        self._publisher.note(gang_id, None, state)
        return due

    async def _evict_strangers(self, gang: Gang) -> None:
        """Such pods just go, as under kube-scheduler's preemption. Nothing is stored about them."""
        evicted = self._evicted(gang)
        pods = [pod for pod in gang.pods if pod.uid in evicted and pod.live]
        if not pods:
            return self._actor.forget(gang.id)
        deletions = [Delete(pod.uid, pod.name) for pod in pods]
        await self._actor.act(gang, self._mirror.workloads.control(gang), deletions)
        for pod in pods:
            self._reporter.evicted(pod, evicted[pod.uid])
        return None
