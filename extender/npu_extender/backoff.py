"""Keeps a gang whose plan came to nothing from tying chips up again straight away."""

from collections.abc import Container
from dataclasses import dataclass, replace

from npu_core.scheduling import reasons
from npu_core.scheduling.eligibility import incomplete
from npu_core.scheduling.reasons import Reason
from npu_core.workloads import Gang, Pod

FIRST_PAUSE_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 300.0


@dataclass(frozen=True)
class _Failure:
    absent: frozenset[str]  # pods that existed, but that kube-scheduler never sent
    refusal: str  # the API server's, if it refused a Binding
    pause: float
    until: float  # 0 once the pause is over


class GangBackoff:
    def __init__(self) -> None:
        self._failures: dict[str, _Failure] = {}

    def failed(
        self, gang_id: str, now: float, absent: frozenset[str] = frozenset(), refusal: str = ""
    ) -> None:
        before = self._failures.get(gang_id)
        if refusal and before and before.refusal and before.until:
            return  # another pod of the same attempt
        pause = min(2 * before.pause, LONGEST_PAUSE_SECONDS) if before else FIRST_PAUSE_SECONDS
        until = now + pause if absent or refusal else 0
        self._failures[gang_id] = _Failure(absent, refusal, pause, until)

    def committed(self, gang_id: str) -> None:
        """The gang has gathered. Whether its Bindings are refused again has yet to be seen."""
        if gang_id in self._failures and not self._failures[gang_id].refusal:
            del self._failures[gang_id]

    def keep_only(self, waiting: Container[str]) -> None:
        self._failures = {gang: each for gang, each in self._failures.items() if gang in waiting}

    def cannot_start(self, gang: Gang, asked: Pod | None) -> Reason | None:
        """kube-scheduler has just `asked` about that pod, and so has found a node for it."""
        if not (failure := self._failures.get(gang.id)):
            return None
        if failure.refusal and failure.until:
            return reasons.BindingRefused(failure.refusal)
        if asked and gang.size == 1:
            return None
        if reason := incomplete(gang):
            return reason
        if not failure.until or (asked and asked.uid in failure.absent):
            return None
        absent = (pod for pod in gang.pods if pod.uid in failure.absent and pod.waiting)
        pod = min(absent, key=lambda pod: pod.name, default=None)
        return reasons.RefusedByScheduler(pod.name, pod.unschedulable) if pod else None

    def expire(self, now: float) -> list[str]:
        """Returns the gangs that may try again."""
        over = [gang for gang, failure in self._failures.items() if 0 < failure.until <= now]
        for gang in over:
            self._failures[gang] = replace(self._failures[gang], until=0)
        return over
