"""The in-memory copy of the cluster that both daemons and the CLI decide on."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from npu_cluster.cache import published
from npu_cluster.cache.disruption import BudgetIndex
from npu_cluster.cache.gangs import GangIndex
from npu_cluster.cache.health import HealthIndex
from npu_cluster.cache.nodes import NodeIndex
from npu_cluster.cache.published import Published
from npu_cluster.cache.queues import QueueIndex
from npu_cluster.cache.schedule import ScheduleIndex
from npu_cluster.cache.states import StateIndex
from npu_cluster.cache.steering import SteeringIndex
from npu_cluster.cache.workloads import Workloads
from npu_cluster.decode.annotations import NODE_CHECK
from npu_cluster.decode.objects import dig
from npu_cluster.decode.pods import read_pod
from npu_cluster.kube import api as k8s
from npu_cluster.kube.api import Api, Json, Resource
from npu_cluster.kube.deep_json import TOO_DEEP, is_too_deep
from npu_cluster.kube.parallel import each
from npu_cluster.kube.watch import Handler, NewWatch, Watch
from npu_cluster.settings import Settings
from npu_cluster.settings.scheduling import scheduling_policy
from npu_cluster.store import schedule, steering
from npu_core.health import Health
from npu_core.nodes import Node, workload_of
from npu_core.placement.hardware.pools import kinds_of
from npu_core.scheduling.allocations import Allocations
from npu_core.scheduling.eligibility import Standing
from npu_core.scheduling.queues.accounts import Accounts
from npu_core.scheduling.queues.homes import with_new_homes
from npu_core.workloads import Pod

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
# In a burst, changes of pods, workloads and Leases are gathered for this long. Health never is.
BATCH_SECONDS = 0.25
# The extender must hear that a node has taken one pod before it binds the next there.
BINDING_BATCH_SECONDS = 0.03


class ClusterCache:
    """Listeners run inside the watch, so they should only take note and return.

    Node Leases are followed only when `for_operator` is set.
    """

    def __init__(self, api: Api, settings: Settings, *, for_operator: bool = False) -> None:
        self._api, self.clock = api, api.clock
        # Read these two when they are needed, since `configure` replaces them.
        self.settings, self.policy = settings, scheduling_policy(settings)
        self.settings_listeners: list[Callable[[], None]] = []
        self.published = Published(self.clock)
        self.npu_resources = settings.npu_resources()
        self.gang_listeners: list[Callable[[str], None]] = []
        self.node_listeners: list[Callable[[str], None]] = []  # also its pods and reservations
        self.health_listeners: list[Callable[[str], None]] = []  # the Node or its reports
        self.pod_listeners: list[Callable[[Pod | None, Pod | None], None]] = []  # before, after
        # For a pod with NPUs that stops without having succeeded. They also get its gang's id.
        self.loss_listeners: list[Callable[[Pod, str], None]] = []
        self.gangs = GangIndex(self.npu_resources, settings.limits.gang_size, self._gang_changed)
        self.references = self.gangs.references
        self.references.listeners.append(self._reference_changed)
        self.reports = HealthIndex(
            settings.health, self.npu_resources, self._health_changed, self._use_changed
        )
        listeners = self._node_changed, self._health_changed, self._gang_changed
        self.inventory = NodeIndex(self.reports, self.gangs, *listeners, self.clock)
        self.inventory.placement = self.policy.placement
        self.reservations, self.allocations = self.inventory.reservations, Allocations()
        self.inventory.rebuilt.append(lambda name, node: self.allocations.update(name, node))
        self.states = StateIndex(self.inventory, self.gangs, self.clock, self._gang_changed)
        self.schedule = ScheduleIndex(self.reservations, self._gang_changed)
        self.queues = QueueIndex(settings, self._queues_changed)
        self.gangs.set_queues(self.queues.tree)
        self.steering = SteeringIndex()
        self.steering.listeners.append(self._steering_changed)
        self.budgets = BudgetIndex(self.gangs.pods)
        self.heartbeats: dict[str, float] = {}  # node -> when we saw its Lease change
        self._reloading = asyncio.Event()
        self.workloads = Workloads(self.gangs, settings)
        self.watches = [
            *self._core_watches(BATCH_SECONDS if for_operator else BINDING_BATCH_SECONDS),
            *self.inventory.watches(self.watch),
            *self.reports.watches(self.watch, self.clock),
            *self.workloads.watches(self._batching(BATCH_SECONDS)),
            *self.queues.watches(self.watch),
            *self.references.watches(self.watch),
            *self._other_watches(for_operator),
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tick())
            while True:
                self._reloading.clear()
                running = [tasks.create_task(watch.run()) for watch in self.watches]
                await self._reloading.wait()
                for task in running:
                    task.cancel()
                await asyncio.wait(running)
                for watch in self.watches:
                    watch.forget_position()

    def follow_daemons(self) -> None:
        """Also watch whether the daemons run. Call this before `load` or `run`."""
        home, published = self.settings.namespace, self.published
        leases = self.watch(k8s.LEASES, published.learn_lease, namespace=home, optional=True)
        published.is_blind = lambda: bool(leases.unreadable)
        self.watches.append(leases)

    def configure(self, settings: Settings) -> None:
        """Follow new settings. Those in NEED_RESTART must be as they were."""
        self.settings, self.policy = settings, scheduling_policy(settings)
        self.inventory.placement = self.policy.placement
        self.reports.configure(settings.health)
        self.reports.tick(self.clock.now())
        self.queues.configure(settings)
        self.gangs.configure(settings.limits.gang_size, settings.faults.sub_healthy_strategy)
        for name in self.inventory.machines:
            self._health_changed(name)
        for listener in self.settings_listeners:
            listener()

    def reload(self) -> None:
        """List everything again. Until that is done, the cache is not ready."""
        self._reloading.set()

    async def load(self) -> None:
        """List everything once, without watching."""
        await self._api.request("GET", "/version")  # or each list would wait out a dead server
        for error in (await each(self.watches, Watch.relist, at_once=4)).values():
            raise error
        self.references.volumes.tick()

    def not_ready_reason(self) -> str | None:
        """Why the copy cannot be trusted now, if it cannot."""
        if self._reloading.is_set():
            return "reloading"
        return next((f"{w.name}: {w.problem}" for w in self.watches if w.problem), None)

    async def until_ready(self) -> None:
        while self.not_ready_reason():
            await asyncio.sleep(0.02)

    def data_ages(self) -> dict[str, float]:
        ages, now = dict[str, float](), self.clock.now()
        for watch in self.watches:
            ages[watch.name] = max(ages.get(watch.name, 0), time.monotonic() - watch.heard)
        return ages | {"devices": now - (self.reports.oldest_update() or now)}

    def nodes(self) -> Mapping[str, Node]:
        return self.inventory.views()

    def standing(self, gang_id: str) -> Standing:
        state, reservation = (
            self.states.by_gang.get(gang_id),
            self.reservations.returning.get(gang_id),
        )
        orders, steering = self.schedule.orders.get(gang_id, ()), self.steering
        return Standing(
            state,
            reservation,
            orders,
            steering.current.pause,
            steering.tops.get(workload_of(gang_id)),
            kinds_of((*reservation.chips, *reservation.avoid), self.nodes()) if reservation else (),
        )

    def charged_queues(self) -> dict[str, str]:
        """The queue of each gang whose pods do not say which one admitted them."""
        tree = self.queues.tree
        nodes = self.nodes()  # which brings the allocations up to date
        if self.allocations.extras != tree.extras:
            self.allocations = self.allocations.brought_up_to(nodes, tree.extras)
        ids = {gang_id for gang_id, _ in self.allocations.unattributed} if tree.defined else ()
        return {g.id: tree.charged(g.queue, g.namespace) for g in map(self.gangs.get, ids) if g}

    def accounts(self, *, even_without_queues: bool = False) -> Accounts:
        """What the queues use now, without what they wait for, which is costly to work out.

        With no queue defined, counting visits every gang, and no decision needs the result.
        """
        tree, charged = self.queues.tree, self.charged_queues()
        counted = self.allocations if tree.defined or even_without_queues else Allocations()
        accounts = Accounts(counted, tree, charged, self.reservations, user_of=self._user_of)
        accounts.homes = with_new_homes(accounts, self.schedule.memory.homes)
        return accounts

    def _user_of(self, gang_id: str) -> str | None:
        return gang.user if (gang := self.gangs.get(gang_id)) else None

    def health(self, node: str) -> Health:
        return self.inventory.health(node)

    def gang_ids_on(self, node: str) -> set[str]:
        return {self.gangs.gang_id_of[pod.uid] for pod in self.gangs.pods_on(node)}

    def learn_pod(self, item: Json) -> str | None:
        """Returns why the pod's chips are unknown, if they are, for its watch to tell."""
        uid = item["metadata"]["uid"]
        try:
            pod = read_pod(item, self.npu_resources, self.gangs.pods.get(uid), self.clock.now())
        except Exception:  # the watch names the pod; what it holds on its node is unknown
            self.inventory.set_aside(uid, dig(item, "spec", "nodeName"))
            raise
        self.inventory.set_aside(uid, None)
        # Only `managedFields` can be that deep in a pod, so a bound pod's chips are still known.
        if is_too_deep(item) and not pod.node:
            pod = replace(pod, problem=TOO_DEEP)
        # A pod without NPUs could say this of itself under another scheduler, and be believed.
        if pod.queue and not pod.shape.resource and not self._serves(pod.scheduler):
            pod = replace(pod, queue="")
        if NODE_CHECK in pod.annotations and pod.namespace == self.settings.namespace:
            pod = replace(pod, shape=replace(pod.shape, checks_node=True), may_preempt=False)
        self.references.forget(uid)
        self.references.volumes.pod_changed(pod, exists=True)
        self._set_pod(uid, self.references.of_pod(pod))
        return pod.problem if pod.node and pod.phase == "Running" and pod.problem else None

    def learn_state(self, item: Json) -> None:
        """Take in a ConfigMap of our namespace that was just written or read."""
        self._state_watch.offer(item)

    def forget_pod(self, uid: str) -> None:
        self.inventory.set_aside(uid, None)
        self.references.forget(uid)
        if pod := self.gangs.pods.get(uid):
            self._set_pod(uid, None)
            self.references.volumes.pod_changed(pod, exists=False)

    def _serves(self, scheduler: str) -> bool:
        names = self.settings.scheduler_names
        return scheduler in names if names else scheduler != "default-scheduler"

    def _reference_changed(self, reader: str) -> None:
        if pod := self.gangs.pods.get(reader):
            self._set_pod(reader, self.references.of_pod(pod))

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.reports.tick(self.clock.now())
            self.inventory.tick(self.clock.now())
            self.references.volumes.tick()

    def watch(
        self, resource: Resource, changed: Handler, removed: Handler | None = None, **how: Any
    ) -> Watch:
        timeout = self.settings.watch_timeout_seconds
        return Watch(self._api, resource, changed, removed or changed, timeout=timeout, **how)

    def _batching(self, seconds: float) -> NewWatch:
        """A recovery takes many steps, so while one is under way nothing waits for a batch."""
        return partial(
            self.watch, batch_seconds=lambda: 0.0 if self.reservations.returning else seconds
        )

    def _core_watches(self, batch_seconds: float) -> Iterator[Watch]:
        self.pod_watch = self._batching(batch_seconds)(
            k8s.PODS, self.learn_pod, lambda item: self.forget_pod(item["metadata"]["uid"])
        )
        self._state_watch = self.watch(
            k8s.CONFIG_MAPS,
            self._learn_config_map,
            namespace=self.settings.namespace,
            labelSelector="!npusched.io/ledger",  # it is large, and no decision reads it
        )
        yield from (self.pod_watch, self._state_watch)

    def _learn_config_map(self, item: Json) -> None:
        if (name := item["metadata"]["name"]) in published.NAMES:
            self.published.apply(item)
        elif name == steering.NAME:
            self.steering.apply(item)
        else:
            (self.schedule if name == schedule.NAME else self.states).apply(item)

    def _other_watches(self, for_operator: bool) -> Iterator[Watch]:
        def on_lease(item: Json) -> None:
            self.heartbeats.pop(item["metadata"]["name"], None)
            if dig(item, "spec", "renewTime"):
                self.heartbeats[item["metadata"]["name"]] = self.clock.now()

        yield self.watch(k8s.DISRUPTION_BUDGETS, self.budgets.apply)
        if for_operator:
            yield self._batching(BATCH_SECONDS)(k8s.LEASES, on_lease, namespace="kube-node-lease")

    def _set_pod(self, uid: str, pod: Pod | None) -> None:
        before, gang_id = self.gangs.pods.get(uid), self.gangs.gang_id_of.get(uid)
        if pod == before or not (latest := pod or before):
            return
        self.gangs.set_pod(uid, pod)
        self.budgets.pod_changed(before, pod)
        self.inventory.pod_changed(before, pod, self.clock.now())
        lost = (
            (not before or before.live) and not (pod and pod.live) and latest.phase != "Succeeded"
        )
        for loss_listener in (
            self.loss_listeners if lost and latest.node and latest.shape.resource else ()
        ):
            loss_listener(latest, gang_id or self.gangs.gang_id_of[uid])
        for pod_listener in self.pod_listeners:
            pod_listener(before, pod)
        if latest.node:
            self.inventory.touch(latest.node)

    def _gang_changed(self, gang_id: str) -> None:
        for listener in self.gang_listeners:
            listener(gang_id)

    def _queues_changed(self) -> None:
        self.gangs.set_queues(self.queues.tree)
        self._gang_changed("")

    def _steering_changed(self) -> None:
        for gang_id in ("", *self.gangs.waiting):
            self._gang_changed(gang_id)

    def _node_changed(self, name: str) -> None:
        for listener in self.node_listeners:
            listener(name)

    def _use_changed(self, name: str) -> None:
        self.inventory.touch(name)

    def _health_changed(self, name: str) -> None:
        self.inventory.touch(name)
        for listener in self.health_listeners:
            listener(name)
