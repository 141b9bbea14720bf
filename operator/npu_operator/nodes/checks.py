"""Runs the site's test pod on each node that owes the node check, and stores the result.

All that a later operator needs is in the node's stored record and in the pod. The pod's name
follows from the attempt, so none is made twice. The extender gives it its chips, as to any pod.
"""

import asyncio
import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from hashlib import sha256

from npu_cluster.cache.maintenance import drain_time
from npu_cluster.decode.annotations import LEFT_OUT, NODE_CHECK
from npu_cluster.decode.objects import whole_number
from npu_cluster.kube.api import PODS, ApiError, Json
from npu_cluster.settings import Settings
from npu_core.nodes import Node
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Member, Plan, Request
from npu_core.recovery import quarantine
from npu_core.recovery.node_check import ALL_CHIPS, Check
from npu_core.shapes import Shape
from npu_core.workloads import Pod
from npu_operator.context import Context
from npu_operator.nodes.quarantines import Quarantines
from npu_operator.rounds import in_rounds

ROUND_SECONDS = 1.0
DEFAULT_SCHEDULER = "npu-scheduler"


class NodeChecks:
    def __init__(self, context: Context, quarantines: Quarantines) -> None:
        self._api, self._cache, self._recorder = context.api, context.cache, context.recorder
        self._quarantines = quarantines
        self._pods: dict[str, Pod] = {}  # by UID
        for pod in self._cache.gangs.pods.values():
            self._pod_changed(None, pod)
        self._cache.pod_listeners.append(self._pod_changed)

    async def run(self) -> None:
        await in_rounds(self._cache, self._round, asyncio.Event(), ROUND_SECONDS)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if after and after.shape.checks_node:
            self._pods[after.uid] = after
        elif before:
            self._pods.pop(before.uid, None)

    async def _round(self) -> None:
        cache, now = self._cache, self._cache.clock.now()
        for pod in list(self._pods.values()):
            if not pod.terminating and not self._follow(pod, now):
                await self._api.delete(PODS, pod.namespace, pod.name, pod.uid)
        if not cache.policy.recovery.checks_nodes:
            return
        self._note_drains(now)
        busy = {pod.annotations[NODE_CHECK] for pod in self._pods.values()}
        room = cache.settings.node_check.max_concurrent - sum(p.live for p in self._pods.values())
        for name in sorted(self._due(now), key=lambda name: (self._check(name).since, name)):
            if room > 0 and name not in busy:
                room -= await self._start(name)

    def _check(self, node: str) -> Check:
        record = self._cache.states.node_records.get(node)
        return record.check if record else Check()

    def _note_drains(self, now: float) -> None:
        change = partial(quarantine.doubt, now=now, policy=self._cache.policy.recovery)
        for name, machine in self._cache.inventory.machines.items():
            due = drain_time(self._cache, name) if machine.resource else None
            if due is not None and due <= now and self._check(name).chips != ALL_CHIPS:
                self._quarantines.amend(name, change)

    def _follow(self, pod: Pod, now: float) -> bool:
        """Store the pod's result, if it has one. Returns whether the pod is still wanted."""
        name = pod.annotations[NODE_CHECK]
        check, node = self._check(name), self._cache.nodes().get(name)
        if pod.name != _pod_name(name, check):
            return pod.phase == "Failed" and now < check.retry  # kept for its log
        # A pod that the kubelet rejected or evicted has tested nothing.
        if not node or node.cordoned or not node.ready or pod.lacks_devices or pod.disrupted:
            return False
        if (problem := self._result(pod, now)) is not None:
            left_out = max(whole_number(pod.annotations.get(LEFT_OUT), digits=20), 0)
            result = partial(quarantine.checked, attempt=check.since, problem=problem)
            rules = self._cache.policy.recovery
            self._quarantines.amend(name, partial(result, left_out=left_out, now=now, policy=rules))
        return True

    def _result(self, pod: Pod, now: float) -> str | None:
        """Why the pod has failed; empty if it has passed, and None while it may yet."""
        limit, name = self._cache.settings.node_check.timeout_seconds, f"{pod.namespace}/{pod.name}"
        if pod.finished:
            return "" if pod.phase == "Succeeded" else f"Pod {name} failed; its log says why"
        if now < pod.created + limit:
            return None
        why = f": {pod.unschedulable[:200].rstrip('.')}" if pod.unschedulable else ""
        return f"Pod {name} was still {pod.phase} after {limit:g} s{why}"

    def _due(self, now: float) -> Iterator[str]:
        """The nodes whose check can begin. Chips that are being released are waited for."""
        nodes = self._cache.nodes()
        for name, record in self._cache.states.node_records.items():
            node = nodes.get(name)
            if node and node.untested and not record.down and record.check.retry <= now:
                leaving = node.draining or any(t.terminating and t.chips for t in node.tenants)
                if node.free and not (leaving or node.cordoned):
                    yield name

    async def _start(self, name: str) -> bool:
        cache, node = self._cache, self._cache.nodes().get(name)
        if not node or not (chips := chips_to_test(node, cache.policy.placement)):
            return False
        pod = check_pod(cache.settings, node, _pod_name(name, self._check(name)), chips)
        try:
            cache.pod_watch.offer(await self._api.create(PODS, cache.settings.namespace, pod))
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise  # the pod may exist, so no other is made before the next round
            message = f"Its check cannot start: {error}. Correct nodeCheck, or grant the right."
            self._recorder.emit_on_node(name, "NodeCheckRefused", message)
        return True


def _pod_name(node: str, check: Check) -> str:
    digest = sha256(f"{node} {check.since!r}".encode()).hexdigest()[:8]
    return f"check-{node[:40].replace('.', '-')}-{digest}"


def chips_to_test(node: Node, policy: PlacementPolicy) -> int:
    """The most free chips that the hardware gives one pod; 0 to wait until pods have left."""
    alone = {node.name: replace(node, taints=(), sub_healthy=False)}
    for count in range(node.free.bit_count(), 0, -1):
        member = Member("check", 0, Shape(node.resource, count, checks_node=True))
        if isinstance(plan(Request("check", (member,)), alone, policy), Plan):
            return count
    # On an idle node the template's labels may name the hardware. If not, the pod's Event says so.
    return 0 if any(tenant.chips for tenant in node.tenants) else node.free.bit_count()


def check_pod(settings: Settings, node: Node, name: str, chips: int) -> Json:
    template = copy.deepcopy(settings.node_check.template)
    meta, spec = template.get("metadata") or {}, template["spec"]
    first = spec["containers"][0]
    resources = first["resources"] = first.get("resources") or {}
    resources["limits"] = (resources.get("limits") or {}) | {node.resource: str(chips)}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
    pinned = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    defaults = {
        "schedulerName": min(settings.scheduler_names, default=DEFAULT_SCHEDULER),
        "automountServiceAccountToken": False,
        "tolerations": [{"operator": "Exists"}],
    }
    notes = {NODE_CHECK: node.name, LEFT_OUT: str(node.unhealthy)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"subHealthyStrategy": "ignore"} | (meta.get("labels") or {}),
            "annotations": (meta.get("annotations") or {}) | notes,
        },
        "spec": defaults | spec | {"restartPolicy": "Never", "affinity": {"nodeAffinity": pinned}},
    }
