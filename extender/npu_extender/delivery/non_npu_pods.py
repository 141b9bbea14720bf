"""Binds the pods of our schedulers that use no NPUs, keeping them off room that we have given away.

kube-scheduler does not know of the pods that we place ahead of their turn, so it could send such
a pod to a node that they have filled.
"""

from collections.abc import Sequence

from npu_cluster.cache.cluster import ClusterCache
from npu_core.nodes import Tenant
from npu_core.scheduling.reasons import AtCeiling
from npu_core.scheduling.wording import describe
from npu_core.shapes import host_amounts
from npu_core.workloads import Pod
from npu_extender.delivery.annotations import queue_annotation
from npu_extender.delivery.binder import Binder
from npu_extender.http.protocol import Busy

# kube-scheduler can be told to ignore other resources, or have them served by a driver.
_COUNTED = ("cpu", "memory", "pods", "ephemeral-storage")


class NonNpuPods:
    def __init__(self, cache: ClusterCache, binder: Binder) -> None:
        self._cache, self._binder = cache, binder
        self._bound: dict[str, str] = {}  # pod UID -> node, until the cache shows it there
        self.repelling: set[str] = set()  # on their way to a node, with pod anti-affinity
        cache.pod_listeners.append(self._pod_changed)

    def filter(self, pod: Pod, offered: Sequence[str]) -> list[str]:
        roomy = self._with_room(pod, offered)
        if roomy and pod.shape.anti_affinity:
            self.repelling.add(pod.uid)
        return roomy

    def blocking(self, pod: Pod) -> AtCeiling | None:
        """The ceiling of CPU or memory that the pod would take its queue over."""
        if queue := self._queue_of(pod):
            accounts = self._cache.accounts()
            for resource, amount in accounts.tree.limited(host_amounts([pod.shape])).items():
                if ceiling := accounts[resource].exceeded(queue, amount):
                    return AtCeiling(ceiling, amount)
        return None

    def _queue_of(self, pod: Pod) -> str:
        tree, gangs = self._cache.queues.tree, self._cache.gangs
        return tree.charged(gangs.of(pod).queue, pod.namespace) if tree.host_limits else ""

    def _with_room(self, pod: Pod, offered: Sequence[str]) -> list[str]:
        nodes = self._cache.nodes()
        needs = [(name, amount) for name, amount in pod.shape.requests if name in _COUNTED]
        return [
            name
            for name in offered
            if not (node := nodes.get(name))
            or not node.chips
            or all(node.room.get(resource, amount) >= amount for resource, amount in needs)
        ]

    async def bind(self, pod: Pod, node: str) -> None:
        self._forget(pod.uid)
        if not self._with_room(pod, [node]):
            raise Busy(f"the room on node {node} has gone to pods that use NPUs")
        if ceiling := self.blocking(pod):
            raise Busy(describe(ceiling))
        gang, queue = self._cache.gangs.gang_id_of[pod.uid], self._queue_of(pod)
        tenant = Tenant(
            pod.uid, gang, pod.shape, namespace=pod.namespace, labels=pod.labels, queue=queue
        )
        self._bound[pod.uid] = node
        self._cache.inventory.set_assumption(node, pod.uid, tenant)
        await self._binder.write(pod, node, queue_annotation(pod, queue))

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        # After a write that failed, kube-scheduler's note of the error is the change that ends it.
        if before and (not after or after.node or after.unschedulable != before.unschedulable):
            self._forget(before.uid)
            self.repelling.discard(before.uid)

    def _forget(self, uid: str) -> None:
        if node := self._bound.pop(uid, None):
            self._cache.inventory.set_assumption(node, uid, None)
