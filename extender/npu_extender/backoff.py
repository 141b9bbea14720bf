"""Keeps a gang whose plan came to nothing from tying chips up again straight away."""

from collections.abc import Container
from dataclasses import dataclass, replace

from npu_core.scheduling import reasons
from npu_core.scheduling.eligibility import incomplete
from npu_core.workloads import Gang, Pod

FIRST_PAUSE_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 300.0


@dataclass(frozen=True)
class _Failure:
    absent: frozenset[str]  # pods that existed, but that kube-scheduler never sent
    pause: float
    until: float  # 0 once the pause is over


class GangBackoff:
    def __init__(self) -> None:
        self._failures: dict[str, _Failure] = {}

    def failed(self, gang_id: str, absent: frozenset[str], now: float) -> None:
        before = self._failures.get(gang_id)
        pause = min(2 * before.pause, LONGEST_PAUSE_SECONDS) if before else FIRST_PAUSE_SECONDS
        self._failures[gang_id] = _Failure(absent, pause, now + pause if absent else 0)

    def forget(self, gang_id: str) -> None:
        self._failures.pop(gang_id, None)

    def keep_only(self, waiting: Container[str]) -> None:
        self._failures = {gang: each for gang, each in self._failures.items() if gang in waiting}

    def obstacle(self, gang: Gang, caller: Pod | None) -> reasons.Reason | None:
        """`caller` is the pod that kube-scheduler is asking about, and so has found a node for."""
        if not (failure := self._failures.get(gang.id)) or (caller and gang.size == 1):
            return None
        if reason := incomplete(gang):
            return reason
        if not failure.until or (caller and caller.uid in failure.absent):
            return None
        absent = (pod for pod in gang.pods if pod.uid in failure.absent and pod.waiting)
        pod = min(absent, key=lambda pod: pod.name, default=None)
        return reasons.Obstructed(pod.name, pod.unschedulable) if pod else None

    def expire(self, now: float) -> list[str]:
        """Returns the gangs that may try again."""
        over = [gang for gang, failure in self._failures.items() if 0 < failure.until <= now]
        for gang in over:
            self._failures[gang] = replace(self._failures[gang], until=0)
        return over
