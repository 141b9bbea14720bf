"""The recovery worker: for each gang that changed, decide, persist, then act."""

import asyncio
import math
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from npu_cluster.cache.maintenance import is_cordoned, nodes_to_avoid
from npu_cluster.kube.api import ApiError
from npu_cluster.store.documents import StateError
from npu_core.orders import RESTARTED
from npu_core.recovery.incidents import suspect_node
from npu_core.recovery.incomplete import GANG_BIND
from npu_core.recovery.situation import Delete, OwnerStatus, Situation
from npu_core.recovery.step import after_gang, step
from npu_core.workloads import Gang, Pod
from npu_operator.context import Context
from npu_operator.faults.crashes import Crashes
from npu_operator.faults.hangs import Hangs
from npu_operator.faults.reporting import Reporter
from npu_operator.nodes.fleet import Fleet
from npu_operator.nodes.quarantines import Quarantines
from npu_operator.orders.actor import Actor
from npu_operator.publishing.publisher import Publisher
from npu_operator.work_queue import WorkQueue

BLIND_SECONDS = 0.5
RECHECK_SECONDS = 5.0
# Each of a large gang's pods changes it, so its next decision waits this many times as long as
# the last one took.
PAUSE_FACTOR = 10
# For a gang that is still starting or wants no recovery, and has nothing under way.
IDLE_PAUSE_FACTOR = 50


class Worker:
    def __init__(
        self,
        context: Context,
        fleet: Fleet,
        publisher: Publisher,
        quarantines: Quarantines,
        hangs: Hangs,
    ) -> None:
        self._context, self._cache, self._store = context, context.cache, context.store
        self._fleet, self._hangs = fleet, hangs
        self._publisher, self._quarantines = publisher, quarantines
        self._actor, self._reporter = Actor(context), Reporter(context, fleet)
        self.queue = WorkQueue(self._reconcile, self._refused, self._cache.clock)
        self._crashes = Crashes(context.cache.gangs)
        self._seen: dict[str, Gang] = {}  # each gang, as last decided on

    async def run(self, published: Iterable[str]) -> None:
        """`published` names jobs that may have gone while no operator was watching."""
        cache = self._cache
        cache.gang_listeners.append(self._gang_changed)
        cache.pod_listeners.append(self._pod_changed)
        self._fleet.listeners.append(self._node_changed)
        self._hangs.listeners.append(self.queue.add)
        cache.settings_listeners.append(self._settings_changed)
        try:
            known = (*cache.gangs, *cache.states.by_gang, *cache.schedule.orders, *published)
            for gang_id in dict.fromkeys(known):
                self._gang_changed(gang_id)
            for pod in cache.gangs.pods.values():
                self._pod_changed(None, pod)
            for node in self._fleet.failing:
                self._node_changed(node)
            await asyncio.Future()
        finally:
            await self.queue.close()

    def _settings_changed(self) -> None:
        """Timers that are running may now be due sooner."""
        for gang_id in self._cache.states.by_gang:
            self.queue.add(gang_id)

    def _node_changed(self, node: str) -> None:
        for gang_id in self._cache.gang_ids_on(node):
            self.queue.add(gang_id)

    def _gang_changed(self, gang_id: str) -> None:
        cache, state = self._cache, self._store.get(gang_id)
        if state:
            self.queue.add(gang_id)
        elif self._publisher.lists(gang_id) or not cache.gangs.is_plain_pod(gang_id):
            self.queue.add_routine(gang_id)  # faults and orders have their own, faster way in
        # An order reaches its pods even if they are now counted to another gang than it names.
        for uid in (uid for order in cache.schedule.orders.get(gang_id, ()) for uid in order.pods):
            if uid in cache.gangs.gang_id_of:
                self.queue.add(cache.gangs.gang_id_of[uid])

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        self._crashes.note(before, after)
        # A gang's loss of a pod shows only against a decision that saw the pod bound.
        joined = after and GANG_BIND in after.annotations and not (before and before.node)
        if after and (joined or after.crashed or after.phase == "Failed"):
            self.queue.add(self._cache.gangs.gang_id_of[after.uid])

    def _refused(self, gang_id: str, error: ApiError) -> None:
        if gang := self._cache.gangs.get(gang_id):
            self._reporter.refused(gang, error)

    async def _reconcile(self, gang_id: str) -> tuple[float | None, float]:
        if self._cache.not_ready_reason():
            return self._cache.clock.now() + BLIND_SECONDS, 0.0
        if gang := self._cache.gangs.get(gang_id):
            # All shares are published at once, or the service's total would be wrong meanwhile.
            for replica, share in (await self._store.migrate(gang)).items():
                self._publisher.note(replica, self._cache.gangs.get(replica), share)
            await self._confirm_faults(gang)
        with self._crashes.judging(gang_id) as earlier:
            if earlier:
                self.queue.add(gang_id)  # the present is judged next
            return await self._decide(gang_id, earlier)

    async def _confirm_faults(self, gang: Gang) -> None:
        """Reread a failing node if a pod has since been bound there. Our watch may be behind."""
        failing, seen = self._fleet.failing, self._seen.get(gang.id)
        late = [pod for pod in gang.bound if pod.started > failing.get(pod.node, math.inf)]
        judged = {pod.uid for pod in seen.bound} if seen and late else set()
        for node in sorted({pod.node for pod in late if pod.uid not in judged}):
            await self._cache.inventory.node_watch.fetch("", node)
            await self._cache.reports.reread(node)

    async def _decide(self, gang_id: str, earlier: Gang | None) -> tuple[float | None, float]:
        async with self._store.lock(gang_id):
            started = time.monotonic()
            gang = earlier or self._cache.gangs.get(gang_id)
            try:
                if gang is None or not self._cache.workloads.ours(gang):
                    return await self._let_go(gang_id, gang), 0.0
                state = self._store.current(gang)
            except StateError as error:
                if gang:
                    self._reporter.unreadable(gang, error)
                return self._cache.clock.now() + RECHECK_SECONDS, 0.0
            control = self._cache.workloads.control(gang)
            situation = self._situation(gang, control.status())
            decision = step(state, situation, self._cache.clock.now(), self._cache.policy.recovery)
            calm = gang.options.fault_scheduling == "off" or gang_id in self._cache.gangs.waiting
            calm = calm and not (decision.state.incident or decision.state.reservation)
            pause = (IDLE_PAUSE_FACTOR if calm else PAUSE_FACTOR) * (time.monotonic() - started)
            self._reporter.warn(gang, control.warnings())
            if self._context.dry_run:
                self._reporter.report(gang, state, decision)
                return decision.due, pause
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
            incident = decision.state.incident
            if incident and incident.cause == RESTARTED and incident.number > state.incidents:
                self._note_avoided(gang)
        return decision.due, pause

    def _note_avoided(self, gang: Gang) -> None:
        """Only nodes that the gang leaves get a record, whatever a user's annotation names."""
        named = {node for pod in gang.bound for node in nodes_to_avoid(pod)}
        for node in sorted(named & {pod.node for pod in gang.bound}):
            self._quarantines.note_avoided(node)

    def _situation(self, gang: Gang, owner: OwnerStatus) -> Situation:
        fleet, watched = self._fleet, gang.options.fault_scheduling != "off"
        nodes = {p.node for p in gang.pods if p.node and (watched or p.node in fleet.failing)}
        now = self._cache.clock.now()
        orders = [each for each in self._cache.schedule.orders.get(gang.id, ()) if each.until > now]
        return Situation(
            gang,
            {node: fleet.view(node) for node in nodes},
            owner,
            self._evicted(gang),
            revoked=any(order.beneficiary for order in orders),
            ordered_size=max((order.size for order in orders), default=0),
            notice=min((order.notice for order in orders if order.notice), default=0.0),
            awaited_until=self._cache.schedule.memory.awaited_until(gang.id),
            braked=fleet.braked(now),
            burst_until=fleet.burst_until,
            before=self._seen.get(gang.id),
            is_cordoned=partial(is_cordoned, self._cache),
            hung=self._hangs.is_overdue(gang),
        )

    def _evicted(self, gang: Gang) -> dict[str, str]:
        """The pods that a live order names, each with the cause to record."""
        order_of, now = self._cache.schedule.order_of, self._cache.clock.now()
        orders = ((pod.uid, order_of.get(pod.uid)) for pod in gang.pods if order_of)
        return {uid: order.cause for uid, order in orders if order and order.until > now}

    async def _let_go(self, gang_id: str, gang: Gang | None) -> float | None:
        """The gang is gone, or is not ours to restart."""
        self._seen.pop(gang_id, None)
        if gang and not self._context.dry_run:
            await self._evict_strangers(gang)
        else:
            self._actor.forget(gang_id)
        self._store.check(gang_id)
        state, due, now = self._store.get(gang_id), None, self._cache.clock.now()
        if state and state.owner and state.owner.uid in self._cache.gangs.owners:
            # Without pods, a gang may be known by another id for a while. Its budget must survive.
            if state.reservation and state.reservation.until <= now:
                state = replace(state, reservation=None, incident=None)
            due = now + RECHECK_SECONDS
        elif state:
            state, due = after_gang(state, now, self._cache.policy.recovery)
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
        await self._actor.act(gang, self._cache.workloads.control(gang), deletions)
        for pod in pods:
            self._reporter.evicted(pod, evicted[pod.uid])
        return None
