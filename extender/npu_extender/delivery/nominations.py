"""Tells kube-scheduler each pod's node ahead of its turn, so that it filters one and not all.

That costs a write, so it pays only on a large cluster, and only for pods that cannot be bound
directly. A nomination is a hint: kube-scheduler still checks the node and calls `filter`, and
falls back to every node if either refuses.
"""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import Api, Json
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumptions, Slot, Stage
from npu_extender.delivery.backlog import Backlog
from npu_extender.delivery.pod_writes import PodWrites

AHEAD = 128  # lone pods that may have an assumption before kube-scheduler asks about them
OFFER_SECONDS = 10.0  # how long one pod's offer stands in for those of its like


class Nominator:
    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        assumptions: Assumptions,
        backlog: Backlog,
        bound_directly: Callable[[Pod], bool],
    ) -> None:
        self._cache, self._assumptions, self._backlog = cache, assumptions, backlog
        self._bound_directly = bound_directly
        self._ahead: set[str] = set()
        self._offer: tuple[Hashable, frozenset[str], float] = (None, frozenset(), 0.0)
        self._marked: set[str] = set()  # waiting pods that carry a nomination of ours
        self._writes = PodWrites(api, cache, self._patch)
        self.due = asyncio.Event()  # set when `look_ahead` may have something to do
        cache.pod_listeners.append(self._pod_changed)
        backlog.grown.append(self._note_due)

    @property
    def active(self) -> bool:
        return (
            0
            < self._cache.settings.claims.nominate_from_nodes
            <= len(self._cache.inventory.machines)
        )

    def note(self, pod: Pod, offered: Sequence[str], *, whole_offer: bool) -> str | None:
        """Note that kube-scheduler has asked about the pod.

        If other pods are about to be placed, the ranking will be stale: returns the one node that
        `filter` may still offer.
        """
        self._ahead.discard(pod.uid)
        self._note_due()
        slot = self._assumptions.by_pod.get(pod.uid)
        if whole_offer and slot and not slot.assumption.planned and self.active:
            until = time.monotonic() + OFFER_SECONDS
            self._offer = (self._backlog.traits(pod), frozenset(offered), until)
            queued = None if pod.has_preferences else self._next()
            if queued and self._backlog.traits(queued) == self._offer[0]:
                return slot.placement.node
        return None

    def look_ahead(self, now: float) -> None:
        """Nominate queued pods in order, up to the first that needs an offer of its own."""
        while len(self._ahead) < AHEAD and (pod := self._next()):
            if not (slot := self._backlog.seat(pod) or self._place(pod, now)):
                return
            self.nominate(slot)
            self._backlog.remove(pod)

    def nominate(self, slot: Slot) -> bool:
        """True if a nomination is now on its way. That also wakes a pod that was put aside."""
        if slot.nominated or slot.stage is not Stage.PLANNED or not slot.pod or not self.active:
            return False
        slot.nominated = True
        self._writes.soon(slot.pod)
        return True

    def withdraw_stale(self) -> None:
        """Withdraw outdated nominations. kube-scheduler would keep their room from other pods."""
        for uid in self._marked:
            slot = self._assumptions.by_pod.get(uid)
            wanted = slot.placement.node if slot else None
            if wanted != self._cache.gangs.pods[uid].annotations[keys.NOMINATED]:
                self._writes.soon(uid)

    def _next(self) -> Pod | None:
        pod = self._backlog.head() if self.active else None
        return pod if pod and not self._bound_directly(pod) else None

    def _note_due(self) -> None:
        if self._next():
            self.due.set()

    def _place(self, pod: Pod, now: float) -> Slot | None:
        traits, offered, until = self._offer
        if traits != self._backlog.traits(pod) or time.monotonic() > until:
            return None
        if slot := self._backlog.place(pod, offered, now):
            self._ahead.add(pod.uid)
        else:
            self._offer = (None, frozenset(), 0.0)
        return slot

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if not (pod := after or before):
            return
        waiting = bool(after and after.waiting)
        marked = waiting and keys.NOMINATED in pod.annotations
        (self._marked.add if marked else self._marked.discard)(pod.uid)
        if not waiting or pod.unschedulable:
            self._ahead.discard(pod.uid)

    def _patch(self, pod: Pod) -> Json | None:
        slot = self._assumptions.by_pod.get(pod.uid)
        # For a pod that kube-scheduler has reached meanwhile, a hint comes too late.
        node = slot.placement.node if slot and slot.stage is Stage.PLANNED else None
        if node == pod.annotations.get(keys.NOMINATED):
            return None
        # The annotation tells our nominations from those of built-in preemption.
        meta = {"annotations": {keys.NOMINATED: node}}
        return {"metadata": meta, "status": {"nominatedNodeName": node}}
