"""Tells kube-scheduler each pod's node ahead of its turn, so that it filters one and not all.

That costs a write, so it pays only on a large cluster. A nomination is a hint: kube-scheduler
still checks the node and calls `filter`, and falls back to every node if either refuses.
"""

import asyncio
import logging
import time
from collections.abc import Sequence, Set

from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import PODS, Api, ApiError
from npu_cluster.settings import Settings
from npu_core.plans import Plan, Refusal
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumptions, Slot
from npu_extender.placer import Placer, stands_alone

log = logging.getLogger(__name__)

AHEAD = 128  # lone pods that may have a claim before kube-scheduler asks about them
OFFER_SECONDS = 10.0  # how long one pod's offer stands in for those of its like
WRITERS = 32


class Nominator:
    def __init__(
        self, api: Api, mirror: Mirror, settings: Settings, claims: Assumptions, placer: Placer
    ) -> None:
        self._api, self._mirror, self._claims, self._placer = api, mirror, claims, placer
        self._from_nodes = settings.claims.nominate_from_nodes
        self._unasked: dict[str, None] = {}  # new pods in order, as in kube-scheduler's queue
        self._ahead: set[str] = set()
        self._offer: tuple[object, frozenset[str], float] = (None, frozenset(), 0.0)
        self._marked: set[str] = set()  # waiting pods that carry a nomination of ours
        self._writes: dict[str, asyncio.Task[None]] = {}
        self._turn = asyncio.Semaphore(WRITERS)
        mirror.pod_listeners.append(self._pod_changed)

    @property
    def active(self) -> bool:
        return 0 < self._from_nodes <= len(self._mirror.inventory.machines)

    @property
    def due(self) -> bool:
        return self.active and bool(self._unasked) and len(self._ahead) < AHEAD

    def note(self, pod: Pod, offered: Sequence[str], *, whole_offer: bool) -> None:
        """kube-scheduler has asked about the pod."""
        self._unasked.pop(pod.uid, None)
        self._ahead.discard(pod.uid)
        slot = self._claims.by_pod.get(pod.uid)
        if whole_offer and slot and not slot.claim.planned and self.active:
            self._offer = (_traits(pod), frozenset(offered), time.monotonic() + OFFER_SECONDS)

    def look_ahead(self, schedulers: Set[str]) -> None:
        """Stops at the first pod that needs an offer of its own, so that none is overtaken."""
        while schedulers and self.due:
            pod = self._mirror.gangs.pods[next(iter(self._unasked))]
            if pod.scheduler in schedulers:
                if not (slot := self._claims.by_pod.get(pod.uid) or self._place(pod)):
                    return
                self.nominate(slot)
            del self._unasked[pod.uid]

    def nominate(self, slot: Slot) -> bool:
        """True if a nomination is now on its way. That also wakes a pod that was put aside."""
        if slot.nominated or slot.answered or not slot.pod or not self.active:
            return False
        slot.nominated = True
        self._write_soon(slot.pod)
        return True

    def withdraw_stale(self) -> None:
        """kube-scheduler keeps a nominated node's room from other pods, and may never clear it."""
        for uid in self._marked:
            if self._wanted(uid) != self._mirror.gangs.pods[uid].annotations[keys.NOMINATED]:
                self._write_soon(uid)

    def _place(self, pod: Pod) -> Slot | None:
        jobs = self._mirror.gangs
        if gang := self._claims.gang_of(jobs.job_of[pod.uid]):
            return None if gang.committed or pod.problem else self._claims.seat(gang, pod)
        traits, offered, until = self._offer
        if traits != _traits(pod) or time.monotonic() > until or pod.has_preferences:
            return None
        if pod.shape.group or jobs.missing_owner(pod) or keys.POD_GROUP in pod.annotations:
            return None
        request = self._placer.request(pod, calling=False)
        if isinstance(request, Refusal) or not stands_alone(request):
            return None
        if (ranking := self._placer.rank(request, pod, offered)).refusal:
            self._offer = (None, frozenset(), 0.0)
            return None
        self._ahead.add(pod.uid)
        return self._placer.claim(request, Plan(ranking.placements[:1])).slots[pod.uid]

    def _wanted(self, uid: str) -> str | None:
        slot = self._claims.by_pod.get(uid)
        return slot.placement.node if slot else None

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if not (pod := after or before):
            return
        waiting = bool(after and after.waiting)
        marked = waiting and keys.NOMINATED in pod.annotations
        (self._marked.add if marked else self._marked.discard)(pod.uid)
        if not waiting or pod.unschedulable:
            self._unasked.pop(pod.uid, None)
            self._ahead.discard(pod.uid)
        elif not before:
            self._unasked[pod.uid] = None

    def _write_soon(self, uid: str) -> None:
        if uid not in self._writes:
            self._writes[uid] = asyncio.create_task(self._write(uid))

    async def _write(self, uid: str) -> None:
        try:
            async with self._turn:
                pod, slot = self._mirror.gangs.pods.get(uid), self._claims.by_pod.get(uid)
                # For a pod that kube-scheduler has reached meanwhile, a hint comes too late.
                node = slot.placement.node if slot and not slot.answered else None
                if pod and pod.waiting and node != pod.annotations.get(keys.NOMINATED):
                    # The annotation tells our nominations from those of built-in preemption.
                    meta = {"uid": uid, "annotations": {keys.NOMINATED: node}}
                    patch = {"metadata": meta, "status": {"nominatedNodeName": node}}
                    await self._api.patch(PODS, pod.namespace, pod.name, patch, "status")
        except ApiError as error:
            if error.status not in (404, 409, 422):
                log.warning("could not nominate a node: %s", error)
        finally:
            del self._writes[uid]


def _traits(pod: Pod) -> tuple[object, ...]:
    return pod.scheduler, pod.priority, pod.shape
