"""Tells kube-scheduler each pod's node ahead of its turn, so that it filters one and not all.

That costs a write, so it pays only on a large cluster. A nomination is a hint: kube-scheduler
still checks the node and calls `filter`, and falls back to every node if either refuses.
"""

import asyncio
import time
from collections.abc import Sequence

from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import Api, Json
from npu_cluster.settings import Settings
from npu_core.placement.planner import stands_alone
from npu_core.plans import Plan, Request
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumptions, Slot, Stage
from npu_extender.hints.pod_writes import PodWrites
from npu_extender.line import Line
from npu_extender.placer import Placer

AHEAD = 128  # lone pods that may have an assumption before kube-scheduler asks about them
OFFER_SECONDS = 10.0  # how long one pod's offer stands in for those of its like


class Nominator:
    def __init__(
        self,
        api: Api,
        mirror: Mirror,
        settings: Settings,
        line: Line,
        assumptions: Assumptions,
        placer: Placer,
    ) -> None:
        self._mirror, self._assumptions, self._placer = mirror, assumptions, placer
        self._line = line
        self._from_nodes = settings.claims.nominate_from_nodes
        self._unasked: dict[str, None] = {}  # new pods in order, as in kube-scheduler's queue
        self._ahead: set[str] = set()
        self._offer: tuple[object, frozenset[str], float] = (None, frozenset(), 0.0)
        self._marked: set[str] = set()  # waiting pods that carry a nomination of ours
        self._writes = PodWrites(api, mirror, self._patch)
        self.due = asyncio.Event()  # set when `look_ahead` may have something to do
        mirror.pod_listeners.append(self._pod_changed)

    @property
    def active(self) -> bool:
        return 0 < self._from_nodes <= len(self._mirror.inventory.machines)

    def note(self, pod: Pod, offered: Sequence[str], *, whole_offer: bool) -> None:
        """kube-scheduler has asked about the pod."""
        self._unasked.pop(pod.uid, None)
        self._ahead.discard(pod.uid)
        self._note_due()
        slot = self._assumptions.by_pod.get(pod.uid)
        if whole_offer and slot and not slot.assumption.planned and self.active:
            self._offer = (_traits(pod), frozenset(offered), time.monotonic() + OFFER_SECONDS)

    def look_ahead(self, now: float) -> None:
        """Stops at the first pod that needs an offer of its own, so that none is overtaken."""
        schedulers = self._line.schedulers
        while schedulers and self._unasked and len(self._ahead) < AHEAD:
            pod = self._mirror.gangs.pods[next(iter(self._unasked))]
            if pod.scheduler in schedulers:
                if not (slot := self._assumptions.by_pod.get(pod.uid) or self._place(pod, now)):
                    return
                self.nominate(slot)
            del self._unasked[pod.uid]

    def nominate(self, slot: Slot) -> bool:
        """True if a nomination is now on its way. That also wakes a pod that was put aside."""
        if slot.nominated or slot.stage is not Stage.PLANNED or not slot.pod or not self.active:
            return False
        slot.nominated = True
        self._writes.soon(slot.pod)
        return True

    def withdraw_stale(self) -> None:
        """kube-scheduler keeps a nominated node's room from other pods, and may never clear it."""
        for uid in self._marked:
            if self._wanted(uid) != self._mirror.gangs.pods[uid].annotations[keys.NOMINATED]:
                self._writes.soon(uid)

    def _place(self, pod: Pod, now: float) -> Slot | None:
        jobs = self._mirror.gangs
        if gang := self._assumptions.gang_of(jobs.job_of[pod.uid]):
            return None if gang.committed or pod.problem else self._assumptions.seat(gang, pod)
        if self._mirror.queues.tree.defined:
            return None  # only the cycle knows whether its queue may have more
        traits, offered, until = self._offer
        if traits != _traits(pod) or time.monotonic() > until or pod.has_preferences:
            return None
        if pod.shape.group or jobs.missing_owner(pod) or keys.POD_GROUP in pod.annotations:
            return None
        request = self._line.request(pod, now, calling=False)
        if not isinstance(request, Request) or not stands_alone(request):
            return None
        if (ranking := self._placer.rank(request, pod, offered)).refusal:
            self._offer = (None, frozenset(), 0.0)
            return None
        self._ahead.add(pod.uid)
        return self._placer.assume(request, Plan(ranking.placements[:1]), now).slots[pod.uid]

    def _wanted(self, uid: str) -> str | None:
        slot = self._assumptions.by_pod.get(uid)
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
            self._note_due()

    def _note_due(self) -> None:
        if self._unasked and self.active:
            self.due.set()

    def _patch(self, pod: Pod) -> Json | None:
        slot = self._assumptions.by_pod.get(pod.uid)
        # For a pod that kube-scheduler has reached meanwhile, a hint comes too late.
        node = slot.placement.node if slot and slot.stage is Stage.PLANNED else None
        if node == pod.annotations.get(keys.NOMINATED):
            return None
        # The annotation tells our nominations from those of built-in preemption.
        meta = {"annotations": {keys.NOMINATED: node}}
        return {"metadata": meta, "status": {"nominatedNodeName": node}}


def _traits(pod: Pod) -> tuple[object, ...]:
    return pod.scheduler, pod.priority, pod.shape
