"""Wakes pods that kube-scheduler has put aside. It would not notice a ConfigMap, or our plans."""

import asyncio
import logging
from collections.abc import Iterator

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import PODS, Api, ApiError
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumption, Assumptions, Stage
from npu_extender.delivery.direct import DirectBinder
from npu_extender.waiting import WaitingList

log = logging.getLogger(__name__)

# A pod that is woken while kube-scheduler is still putting it aside can miss that.
WAKE_AGAIN_SECONDS = 3.0
PARALLEL_WRITES = 32


class Waker:
    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        waiting: WaitingList,
        assumptions: Assumptions,
        direct: DirectBinder,
    ) -> None:
        self._api, self._cache, self._waiting = api, cache, waiting
        self._assumptions, self._direct = assumptions, direct
        self._writes: dict[str, asyncio.Task[None]] = {}  # under way, by pod UID
        self._turn = asyncio.Semaphore(PARALLEL_WRITES)

    def wake(self, pod: Pod) -> None:
        if pod.uid not in self._writes:
            self._writes[pod.uid] = asyncio.create_task(self._write(pod))

    def wake_absent(self, assumption: Assumption, now: float) -> None:
        """Call again from time to time, for as long as the assumption lasts."""
        if assumption.committed:
            return
        self._assumptions.seat_all(assumption)
        pods, slots = self._cache.gangs.pods, assumption.slots.values()
        absent = (slot for slot in slots if slot.pod in pods and slot.stage is Stage.PLANNED)
        asleep = [(s, pods[s.pod]) for s in absent if self._waiting.is_refused(pods[s.pod])]
        asleep = asleep[:1] if asleep and self._direct.takes_gang(assumption) else asleep
        vacant = (slot for slot in slots if not slot.pod)
        for slot, pod in (*asleep, *zip(vacant, self._unseated(assumption), strict=False)):
            if now >= slot.next_wake:
                slot.next_wake = now + WAKE_AGAIN_SECONDS * 2**slot.wakes
                slot.wakes += 1
                self.wake(pod)

    def _unseated(self, assumption: Assumption) -> Iterator[Pod]:
        """Refused pods that fit no planned place. The gang is planned again at their next call.

        A controller or a webhook can make a pod unlike its template, as by adding a container.
        """
        gangs = self._cache.gangs
        for pod in map(gangs.pods.__getitem__, gangs.waiting[assumption.request.job]):
            if pod.uid not in self._assumptions.by_pod and self._waiting.is_refused(pod):
                yield pod

    async def _write(self, pod: Pod) -> None:
        try:
            async with self._turn:
                if self._is_asleep(pod.uid):
                    woken = {keys.WAKE: str(int(self._cache.clock.now() * 1e9))}
                    patch = {"metadata": {"uid": pod.uid, "annotations": woken}}
                    # Through `status`, which carries annotations but cannot change the pod's spec.
                    await self._api.patch(PODS, pod.namespace, pod.name, patch, "status")
        except ApiError as error:
            if error.status not in (404, 409, 422):  # gone, or another pod has its name
                log.warning("could not wake pod %s/%s: %s", pod.namespace, pod.name, error)
        finally:
            del self._writes[pod.uid]

    def _is_asleep(self, uid: str) -> bool:
        """kube-scheduler may have come to the pod while its write was waiting for a turn."""
        pod, slot = self._cache.gangs.pods.get(uid), self._assumptions.by_pod.get(uid)
        return bool(pod and pod.waiting) and (not slot or slot.stage is Stage.PLANNED)
