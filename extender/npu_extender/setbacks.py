"""What went wrong with earlier plans, so that the next one does not repeat it."""

import time
from dataclasses import dataclass, replace

from npu_cluster.cache.mirror import Mirror
from npu_core.plans import Request
from npu_core.scheduling.requests import shortfall
from npu_core.workloads import Gang, Pod

FIRST_PAUSE_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 300.0
OFFER_SECONDS = 60.0


@dataclass(frozen=True)
class _Timeout:
    absent: frozenset[str]  # pods that existed, but that kube-scheduler never sent
    pause: float
    until: float


class Setbacks:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._timeouts: dict[str, _Timeout] = {}
        self._unoffered: dict[str, tuple[frozenset[str], float]] = {}  # by pod, with the time
        self._changed: dict[str, float] = {}  # by node
        mirror.node_listeners.append(self._node_changed)

    def timed_out(self, job_id: str, absent: frozenset[str]) -> None:
        before = self._timeouts.get(job_id)
        pause = min(
            max(2 * before.pause if before else 0, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS
        )
        self._timeouts[job_id] = _Timeout(absent, pause, time.time() + pause if absent else 0)

    def succeeded(self, job_id: str) -> None:
        self._timeouts.pop(job_id, None)

    def bar(self, job: Gang, caller: Pod | None) -> str:
        """Why a gang that timed out may claim nothing yet, or nothing."""
        if not (timeout := self._timeouts.get(job.id)) or (caller and job.size == 1):
            return ""
        if reason := shortfall(job):
            return reason
        if time.time() >= timeout.until or (caller and caller.uid in timeout.absent):
            return ""
        names = [pod.name for pod in job.pods if pod.uid in timeout.absent and pod.waiting]
        return f"kube-scheduler finds no node for pod {min(names)} of the gang" if names else ""

    def note_offer(self, pod: Pod, unoffered: frozenset[str]) -> None:
        self._unoffered[pod.uid] = (unoffered, time.time())

    def forget_offer(self, pod: Pod) -> None:
        self._unoffered.pop(pod.uid, None)

    def informed(self, request: Request) -> Request:
        """The request, with the nodes that kube-scheduler lately kept from each member."""
        known = self._unoffered
        if not any(member.key in known for member in request.members):
            return request
        members = (
            replace(member, refused=self._unchanged(*known[member.key]))
            if member.key in known
            else member
            for member in request.members
        )
        return replace(request, members=tuple(members))

    def tick(self, now: float) -> bool:
        """Forget what has lapsed, and say whether a job may now try again."""
        oldest = now - OFFER_SECONDS
        self._changed = {node: when for node, when in self._changed.items() if when > oldest}
        lapsed = [uid for uid, (_, when) in self._unoffered.items() if when < oldest]
        for uid in lapsed:
            del self._unoffered[uid]
        for job_id, timeout in list(self._timeouts.items()):
            if job_id not in self._mirror.gangs.waiting:
                del self._timeouts[job_id]
            elif 0 < timeout.until <= now:
                self._timeouts[job_id] = replace(timeout, until=0)
                lapsed.append(job_id)
        return bool(lapsed)

    def _unchanged(self, nodes: frozenset[str], since: float) -> frozenset[str]:
        """An offer says nothing about a node that has been healed or freed since."""
        return frozenset(node for node in nodes if self._changed.get(node, 0) < since)

    def _node_changed(self, node: str) -> None:
        if self._unoffered:
            self._changed[node] = time.time()
