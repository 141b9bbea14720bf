"""New pods that kube-scheduler has yet to ask about, which can be placed ahead of their turn."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Set
from itertools import islice

from npu_cluster.cache.mirror import Mirror
from npu_core.placement.planner import stands_alone
from npu_core.plans import Plan, Request
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumption, Assumptions, Slot
from npu_extender.line import Line
from npu_extender.placer import Placer

FEW = 1000


class Backlog:
    """In the order of kube-scheduler's own queue, so that taking from its head overtakes nobody."""

    def __init__(
        self, mirror: Mirror, line: Line, assumptions: Assumptions, placer: Placer
    ) -> None:
        self._mirror, self._line = mirror, line
        self._assumptions, self._placer = assumptions, placer
        self._unasked: dict[str, None] = {}
        self._repelling: Counter[str] = Counter()  # label keys that pods' anti-affinity reads
        self.grown: list[Callable[[], None]] = []
        mirror.pod_listeners.append(self._pod_changed)

    def head(self) -> Pod | None:
        while self._unasked and self._line.schedulers:
            pod = self._mirror.gangs.pods[next(iter(self._unasked))]
            if pod.scheduler in self._line.schedulers:
                return pod
            self.remove(pod)
        return None

    def first_few(self) -> Iterator[Pod]:
        """Those of our schedulers among them. A flood must not make each look at it costly."""
        pods = map(self._mirror.gangs.pods.__getitem__, islice(self._unasked, FEW))
        return (pod for pod in pods if pod.scheduler in self._line.schedulers)

    def remove(self, pod: Pod) -> None:
        self._unasked.pop(pod.uid, None)

    def traits(self, pod: Pod) -> Hashable:
        """Equal for pods that kube-scheduler would offer the same nodes, volumes aside."""
        repelled = self._repelling and (pod.namespace, *map(pod.labels.get, self._repelling))
        return pod.scheduler, pod.priority, pod.shape, repelled or None

    def seat(self, pod: Pod) -> Slot | None:
        """The pod's place in a plan that has been made already."""
        if slot := self._assumptions.by_pod.get(pod.uid):
            return slot
        gang = self._assumptions.gang_of(self._mirror.gangs.job_of[pod.uid])
        if not gang or gang.committed or pod.problem:
            return None
        return self._assumptions.seat(gang, pod)

    def place(self, pod: Pod, offered: Set[str], now: float) -> Slot | None:
        """Give a pod that stands alone the best of the nodes that were offered for its like."""
        if pod.has_preferences or pod.shape.group or not pod.shape.resource:
            return None
        if not (request := self._request(pod, now)) or not stands_alone(request):
            return None
        if (ranking := self._placer.rank(request, pod, offered)).refusal:
            return None
        return self._placer.assume(request, Plan(ranking.placements[:1]), now).slots[pod.uid]

    def plan(self, pod: Pod, now: float) -> Assumption | None:
        """Plan the gang of a pod that does not stand alone, on any nodes."""
        if not (request := self._request(pod, now)) or stands_alone(request):
            return None
        answer = self._placer.plan(request)
        return self._placer.assume(request, answer, now) if isinstance(answer, Plan) else None

    def _request(self, pod: Pod, now: float) -> Request | None:
        gangs = self._mirror.gangs
        if gangs.missing_owner(pod) or gangs.lacks_group(pod):
            return None  # it may turn out to have fellows
        if self._line.needs_admission(pod) or self._assumptions.gang_of(gangs.job_of[pod.uid]):
            return None
        request = self._line.request(pod, now, calling=False)
        return request if isinstance(request, Request) else None

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if not (pod := after or before):
            return
        if pod.shape.anti_affinity and not (before and after):
            read = Counter(
                {r.key for term in pod.shape.anti_affinity for r in term.selector} | {""}
            )
            self._repelling = self._repelling + read if after else self._repelling - read
        if not (after and after.waiting) or pod.unschedulable:
            self.remove(pod)
        elif not before:
            self._unasked[pod.uid] = None
            for listener in self.grown:
                listener()
