"""Wakes pods that kube-scheduler has put aside. It would not notice a ConfigMap, or our plans."""

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import Api, Json
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumption, Assumptions, Stage
from npu_extender.delivery.direct import DirectBinder
from npu_extender.delivery.nominations import Nominator
from npu_extender.delivery.pod_writes import PodWrites
from npu_extender.waiting import WaitingList

# A pod that is woken while kube-scheduler is still putting it aside can miss that.
WAKE_AGAIN_SECONDS = 3.0


class Waker:
    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        waiting: WaitingList,
        assumptions: Assumptions,
        nominator: Nominator,
        direct: DirectBinder,
    ) -> None:
        self._cache, self._waiting = cache, waiting
        self._assumptions, self._nominator = assumptions, nominator
        self._direct = direct
        self._writes = PodWrites(api, cache, self._patch)

    def wake(self, pod: Pod) -> None:
        self._writes.soon(pod.uid)

    def wake_absent(self, assumption: Assumption, now: float) -> None:
        """Call again from time to time, for as long as the assumption lasts."""
        if assumption.committed:
            return
        self._assumptions.seat_all(assumption)
        pods, slots = self._cache.gangs.pods, assumption.slots.values()
        absent = [slot for slot in slots if slot.pod in pods and slot.stage is Stage.PLANNED]
        direct = bool(absent) and self._direct.takes_gang(assumption)
        asleep = [slot for slot in absent if self._waiting.is_refused(pods[slot.pod])]
        for slot in absent if assumption.planned and not direct else ():
            if self._nominator.nominate(slot):
                slot.next_wake = now + WAKE_AGAIN_SECONDS
        for slot in asleep[:1] if direct else asleep:
            if now >= slot.next_wake:
                slot.next_wake = now + WAKE_AGAIN_SECONDS * 2**slot.wakes
                slot.wakes += 1
                self.wake(pods[slot.pod])

    def _patch(self, pod: Pod) -> Json | None:
        slot = self._assumptions.by_pod.get(pod.uid)
        if slot and slot.stage is not Stage.PLANNED:
            return None
        return {"metadata": {"annotations": {keys.WAKE: str(int(self._cache.clock.now() * 1e9))}}}
