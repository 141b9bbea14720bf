"""Starts waiting jobs in their turn, and wakes pods that kube-scheduler has put aside."""

import asyncio
import logging
import time

from npu_cluster.cache.mirror import Mirror
from npu_cluster.cache.waiting import Waiter, WaitingList, likeness
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import PODS, Api, ApiError
from npu_cluster.settings import Settings
from npu_core.plans import Refusal
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumption, Assumptions
from npu_extender.hints.nominations import Nominator
from npu_extender.placer import Placer

log = logging.getLogger(__name__)

# A pod that is woken while kube-scheduler is still putting it aside can miss that.
WAKE_AGAIN_SECONDS = 3.0


class Queue:
    """kube-scheduler ignores ConfigMaps, and retries refused pods in no useful order."""

    def __init__(
        self,
        api: Api,
        mirror: Mirror,
        settings: Settings,
        claims: Assumptions,
        placer: Placer,
        nominator: Nominator,
    ) -> None:
        self._nominator = nominator
        self._api, self._mirror, self._claims, self._placer = api, mirror, claims, placer
        self.schedulers = set(settings.scheduler_names)  # those known to call us
        self._refused: set[str] = set()
        self._waiting = WaitingList(mirror, self._is_refused)
        self._served_at = -1
        self._nudged: set[str] = set()
        self._retry: set[str] = set(mirror.gangs.waiting)
        self._wakes: dict[str, asyncio.Task[None]] = {}
        self._turn = asyncio.Semaphore(32)
        self.wakeup = asyncio.Event()
        mirror.job_listeners.append(self._job_changed)
        mirror.node_listeners.append(lambda _: self.wakeup.set())
        mirror.pod_listeners.append(self._pod_changed)
        claims.ended.append(lambda claim: self._job_changed(claim.request.job))

    def note_refusal(self, pod: Pod) -> None:
        if pod.uid not in self._refused:
            self._refused.add(pod.uid)
            self._waiting.touch(self._mirror.gangs.job_of[pod.uid])

    def try_all_again(self) -> None:
        self._served_at = -1
        self.wakeup.set()

    def due(self) -> bool:
        if not self._waiting.in_order(skip=self._claims.__contains__):
            self._retry.clear()
            return False
        self._retry = {job_id for job_id in self._retry if job_id in self._waiting}
        return bool(self._retry) or self._served_at != self._placer.openings.count()

    def serve(self) -> None:
        """Claim for each waiting job that fits now, before any newcomer can take its place."""
        if not self.due():
            return
        everyone = self._served_at != self._placer.openings.count()
        retry, self._retry = self._retry, set()
        hopeless: set[int] = set()
        for waiter in self._waiting.in_order(skip=self._claims.__contains__):
            worth_trying = waiter.likeness not in hopeless and (everyone or waiter.job.id in retry)
            if worth_trying and self._start(waiter):
                hopeless.add(waiter.likeness)
        self._served_at = self._placer.openings.count()

    def wake_absent(self, claim: Assumption) -> None:
        now = time.time()
        for slot in claim.slots.values():
            pod = self._mirror.gangs.pods.get(slot.pod)
            if pod and claim.planned and self._nominator.nominate(slot):
                slot.next_wake = now + WAKE_AGAIN_SECONDS
            if pod and not slot.answered and now >= slot.next_wake and self._is_refused(pod):
                slot.next_wake = now + WAKE_AGAIN_SECONDS * 2**slot.wakes
                slot.wakes += 1
                self._wake(pod)

    def _start(self, waiter: Waiter) -> Refusal | None:
        """Claim for the job's refused pods. A refusal that is returned holds for its like too."""
        jobs = self._mirror.gangs
        pods = (jobs.pods[uid] for uid in jobs.waiting[waiter.job.id])
        for pod in sorted(filter(self._is_refused, pods), key=lambda pod: (pod.created, pod.name)):
            if self._claims.gang_of(waiter.job.id):
                break
            if pod.uid in self._claims.by_pod or pod.problem:
                continue
            request = self._placer.request(pod, calling=False)
            if isinstance(request, Refusal):
                return None
            if isinstance(answer := self._placer.plan(request), Refusal):
                own_hold = waiter.job.id in self._mirror.inventory.holds
                return None if own_hold or likeness(request) != waiter.likeness else answer
            if pod.scheduler in self.schedulers:
                self.wake_absent(self._placer.claim(request, answer))
            elif pod.uid not in self._nudged:
                # It may not be ours to place. If it is, it will call, and then we know.
                self._nudged.add(pod.uid)
                self._wake(pod)
        return None

    def _is_refused(self, pod: Pod) -> bool:
        return bool(pod.unschedulable) or pod.uid in self._refused

    def _job_changed(self, job_id: str) -> None:
        if job_id in self._mirror.gangs.waiting:
            self._retry.add(job_id)
        self.wakeup.set()

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if before and not (after and after.waiting):
            self._refused.discard(before.uid)
            self._nudged.discard(before.uid)

    def _wake(self, pod: Pod) -> None:
        if pod.uid not in self._wakes:
            self._wakes[pod.uid] = asyncio.create_task(self._touch(pod))

    async def _touch(self, pod: Pod) -> None:
        try:
            async with self._turn:
                slot = self._claims.by_pod.get(pod.uid)
                if pod.uid in self._nudged or (slot and not slot.answered):
                    meta = {"uid": pod.uid, "annotations": {keys.WAKE: str(time.time_ns())}}
                    await self._api.patch(PODS, pod.namespace, pod.name, {"metadata": meta})
        except ApiError as error:
            self._nudged.discard(pod.uid)
            if error.status not in (404, 409, 422):
                log.warning("could not wake pod %s/%s: %s", pod.namespace, pod.name, error)
        finally:
            del self._wakes[pod.uid]
