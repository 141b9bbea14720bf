"""Wakes pods that kube-scheduler has put aside. It would not notice a ConfigMap, or our plans."""

import time

from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode import annotations as keys
from npu_cluster.kube.api import Api, Json
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumption, Assumptions, Stage
from npu_extender.hints.nominations import Nominator
from npu_extender.hints.pod_writes import PodWrites
from npu_extender.line import Line

# A pod that is woken while kube-scheduler is still putting it aside can miss that.
WAKE_AGAIN_SECONDS = 3.0


class Waker:
    def __init__(
        self, api: Api, mirror: Mirror, line: Line, assumptions: Assumptions, nominator: Nominator
    ) -> None:
        self._mirror, self._line = mirror, line
        self._assumptions, self._nominator = assumptions, nominator
        self._writes = PodWrites(api, mirror, self._patch)

    def wake(self, pod: Pod) -> None:
        self._writes.soon(pod.uid)

    def wake_absent(self, assumption: Assumption, now: float) -> None:
        """Call again from time to time, for as long as the assumption lasts."""
        for slot in assumption.slots.values():
            pod = self._mirror.gangs.pods.get(slot.pod)
            if not pod or slot.stage is not Stage.PLANNED:
                continue
            if assumption.planned and self._nominator.nominate(slot):
                slot.next_wake = now + WAKE_AGAIN_SECONDS
            if now >= slot.next_wake and self._line.is_refused(pod):
                slot.next_wake = now + WAKE_AGAIN_SECONDS * 2**slot.wakes
                slot.wakes += 1
                self.wake(pod)

    def _patch(self, pod: Pod) -> Json | None:
        slot = self._assumptions.by_pod.get(pod.uid)
        if slot and slot.stage is not Stage.PLANNED:
            return None
        return {"metadata": {"annotations": {keys.WAKE: str(time.time_ns())}}}
