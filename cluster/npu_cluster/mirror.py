"""The in-memory copy of the cluster that both daemons and the CLI decide on."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from npu_cluster import annotations as keys
from npu_cluster import api as k8s
from npu_cluster.api import Api, Json, Resource
from npu_cluster.health_index import HealthIndex
from npu_cluster.job_index import JobIndex
from npu_cluster.job_state import HOLD_LABEL
from npu_cluster.machines import read_machine
from npu_cluster.node_index import NodeIndex
from npu_cluster.objects import dig, key_of, seconds
from npu_cluster.pods import read_pod
from npu_cluster.reports import read_switches
from npu_cluster.settings import Settings
from npu_cluster.shapes import uses_npus
from npu_cluster.state_index import StateIndex
from npu_cluster.watch import Handler, Watch
from npu_cluster.workloads import ADAPTERS, adapter_for, schedulers_of
from npu_cluster.workloads.assemble import seat_of
from npu_core.health import Health
from npu_core.jobs import Job, Pod
from npu_core.nodes import Node

log = logging.getLogger(__name__)

SWITCH_MAP = "basic-tor-node-cm"
TICK_SECONDS = 0.5


class Mirror:
    """Listeners run inside the watch, so they should only take note and return.

    Node Leases and disruption budgets are mirrored only when `for_operator` is set.
    """

    def __init__(self, api: Api, settings: Settings, *, for_operator: bool = False) -> None:
        self._api, self._settings = api, settings
        self.npu_resources = settings.npu_resources()
        self.job_listeners: list[Callable[[str], None]] = []
        self.node_listeners: list[Callable[[str], None]] = []  # also its pods and holds
        self.health_listeners: list[Callable[[str], None]] = []  # the Node or its reports
        self.pod_listeners: list[Callable[[Pod | None, Pod | None], None]] = []  # before, after
        self.jobs = JobIndex(self.npu_resources, settings.limits.gang_size, self._job_changed)
        self.reports = HealthIndex(
            settings.health, self.npu_resources, self._health_changed, self._use_changed
        )
        self.inventory = NodeIndex(self.reports, self.jobs, self._node_changed)
        self.states = StateIndex(self.inventory, self._job_changed)
        self.leases: dict[str, float] = {}  # node -> last renewal, by its own clock
        self.budgets: dict[str, Json] = {}  # namespace/name -> PodDisruptionBudget
        self.switch_problem = ""
        self.releases = 0  # counts the NPU pods that gave up their chips
        self._reloading = asyncio.Event()
        self._owner_watches: dict[Resource, Watch] = {}
        self.watches = [*self._core_watches(), *self._health_watches(), *self._workload_watches()]
        if for_operator:
            self.watches += self._operator_watches()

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

    def reload(self) -> None:
        """List everything again. Until that is done, there is a `problem`."""
        self._reloading.set()

    async def load(self) -> None:
        """List everything once, without watching."""
        results = await asyncio.gather(*(w.relist() for w in self.watches), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result

    def problem(self) -> str:
        """Why the copy cannot be trusted now, or nothing."""
        if self._reloading.is_set():
            return "reloading"
        return next((f"{w.name}: {w.problem}" for w in self.watches if w.problem), "")

    async def until_ready(self) -> None:
        while self.problem():
            await asyncio.sleep(0.02)

    def data_ages(self, now: float) -> dict[str, float]:
        ages: dict[str, float] = {}
        for watch in self.watches:
            ages[watch.name] = max(ages.get(watch.name, 0), time.monotonic() - watch.heard)
        return ages | {"devices": now - (self.reports.oldest_update() or now)}

    def nodes(self) -> Mapping[str, Node]:
        return self.inventory.views()

    def health(self, node: str) -> Health:
        return self.inventory.health(node)

    def jobs_on(self, node: str) -> set[str]:
        return {self.jobs.job_of[pod.uid] for pod in self.jobs.pods_on(node)}

    def owner(self, job: Job) -> Json | None:
        return self.jobs.owners.get(job.owner.uid) if job.owner else None

    def seat_of(self, pod: Pod) -> str:
        """The pod's seat key, if it has one, without the cost of building its whole job."""
        return seat_of(self.jobs.top_owner(pod), pod)

    def ours(self, job: Job) -> bool:
        """It uses NPUs and, if the settings name schedulers, one of those."""
        if self._settings.scheduler_names and not self.names_us(job.pods, self.owner(job)):
            return False
        return any(uses_npus(part.shape) for part in job.seats) or any(
            uses_npus(pod.shape) for pod in job.pods
        )

    def names_us(self, pods: Sequence[Pod], owner: Json | None) -> bool:
        """Whether the pods, or without any their owner, name a scheduler in the settings."""
        named = {pod.scheduler for pod in pods} or (schedulers_of(owner) if owner else set())
        return not named.isdisjoint(self._settings.scheduler_names)

    def expects_pods(self, owner: Json | None) -> bool:
        """Whether the pods that this owner has yet to make will be ours to place."""
        if self._settings.scheduler_names:
            return self.names_us((), owner)
        return bool(owner and self.jobs.asks_for_npus(owner))

    def learn_pod(self, item: Json) -> None:
        uid = item["metadata"]["uid"]
        self._set_pod(uid, read_pod(item, self.npu_resources, self.jobs.pods.get(uid)))

    def learn_state(self, item: Json) -> None:
        """Take in a ConfigMap of our namespace that was just written or read."""
        self._state_watch.offer(item)

    def forget_pod(self, uid: str) -> None:
        self._set_pod(uid, None)

    async def fetch_relatives(self, pod: Pod) -> None:
        """Read the owners and PodGroup of a pod that got here before them."""
        while (ref := self.jobs.missing_owner(pod)) and (
            adapter := adapter_for(ref.api_version, ref.kind)
        ):
            await self._owner_watches[adapter.resource].fetch(pod.namespace, ref.name)
            if ref.uid not in self.jobs.owners:
                break
        name = pod.annotations.get(keys.POD_GROUP)
        if name and f"{pod.namespace}/{name}" not in self.jobs.groups:
            await self._owner_watches[k8s.POD_GROUPS].fetch(pod.namespace, name)

    async def refresh_holds(self) -> None:
        """Read holds straight from the API server: their watch may lag behind that of pods."""
        page = await self._api.request(
            "GET",
            k8s.CONFIG_MAPS.path(self._settings.namespace),
            params={"labelSelector": f"{HOLD_LABEL}=true"},
            timeout=3,
            attempts=2,
        )
        for item in page["items"] or ():
            self._state_watch.offer(item)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.reports.tick(time.time())
            self.inventory.tick(time.time())

    def _watch(
        self, resource: Resource, changed: Handler, removed: Handler | None = None, **how: Any
    ) -> Watch:
        timeout = self._settings.watch_timeout_seconds
        return Watch(self._api, resource, changed, removed or changed, timeout=timeout, **how)

    def _core_watches(self) -> Iterator[Watch]:
        self.pod_watch = self._watch(
            k8s.PODS, self.learn_pod, lambda item: self.forget_pod(item["metadata"]["uid"])
        )
        self._state_watch = self._watch(
            k8s.CONFIG_MAPS,
            self.states.apply,
            self.states.remove,
            namespace=self._settings.namespace,
        )
        yield from (self.pod_watch, self._state_watch, self._watch(k8s.NODES, self._on_node))

    def _health_watches(self) -> Iterator[Watch]:
        def watch(handler: Handler, namespace: str, **selector: Any) -> Watch:
            return self._watch(k8s.CONFIG_MAPS, handler, namespace=namespace, **selector)

        def on_report(item: Json) -> None:
            self.reports.apply(item, time.time())

        if self._settings.health.source == "clusterd":
            yield watch(on_report, "mindx-dl", labelSelector="mx-consumer-volcano=true")
        else:
            for namespace in ("kube-system", "mindx-dl"):
                yield watch(on_report, namespace, labelSelector="mx-consumer-cim=true")
        yield watch(self._on_switches, "kube-system", fieldSelector=f"metadata.name={SWITCH_MAP}")

    def _workload_watches(self) -> Iterator[Watch]:
        def on_owner(resource: Resource, kind: str, item: Json) -> None:
            self.jobs.set_owner(item | {"apiVersion": resource.api_version, "kind": kind})

        def on_group(item: Json) -> None:
            self.jobs.set_group(
                key_of(item), item if "resourceVersion" in item["metadata"] else None
            )

        for adapter in ADAPTERS:
            self._owner_watches[adapter.resource] = self._watch(
                adapter.resource,
                partial(on_owner, adapter.resource, adapter.kind),
                lambda item: self.jobs.remove_owner(item["metadata"]["uid"]),
                optional=adapter.custom,
            )
        self._owner_watches[k8s.POD_GROUPS] = self._watch(k8s.POD_GROUPS, on_group, optional=True)
        yield from self._owner_watches.values()

    def _operator_watches(self) -> Iterator[Watch]:
        def on_lease(item: Json) -> None:
            self.leases.pop(item["metadata"]["name"], None)
            if renewed := seconds(dig(item, "spec", "renewTime")):
                self.leases[item["metadata"]["name"]] = renewed

        def on_budget(item: Json) -> None:
            self.budgets.pop(key_of(item), None)
            if "spec" in item:
                self.budgets[key_of(item)] = item

        yield self._watch(k8s.LEASES, on_lease, namespace="kube-node-lease")
        yield self._watch(k8s.DISRUPTION_BUDGETS, on_budget)

    def _set_pod(self, uid: str, pod: Pod | None) -> None:
        before = self.jobs.pods.get(uid)
        if pod == before:
            return
        self.jobs.set_pod(uid, pod)
        if before and before.chips and not before.finished and (not pod or pod.finished):
            self.inventory.release(before)
            self.releases += 1
        for pod_listener in self.pod_listeners:
            pod_listener(before, pod)
        if (latest := pod or before) and latest.node:
            self.inventory.touch(latest.node)

    def _on_node(self, item: Json) -> None:
        name = item["metadata"]["name"]
        machine = read_machine(item, self.npu_resources) if "status" in item else None
        if machine != self.inventory.machines.get(name):
            self.inventory.set_machine(name, machine)
            self._health_changed(name)

    def _on_switches(self, item: Json) -> None:
        switches, self.switch_problem = {}, ""
        try:
            switches = read_switches(item["data"]) if "data" in item else {}
        except ValueError as error:
            self.switch_problem = f"ConfigMap kube-system/{SWITCH_MAP} is unreadable: {error}"
            log.warning("%s", self.switch_problem)
        self.inventory.set_switches(switches)

    def _job_changed(self, job_id: str) -> None:
        for listener in self.job_listeners:
            listener(job_id)

    def _node_changed(self, name: str) -> None:
        for listener in self.node_listeners:
            listener(name)

    def _use_changed(self, name: str) -> None:
        self.inventory.touch(name)

    def _health_changed(self, name: str) -> None:
        self.inventory.touch(name)
        for listener in self.health_listeners:
            listener(name)
