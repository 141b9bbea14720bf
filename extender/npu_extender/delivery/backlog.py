"""New pods that kube-scheduler has yet to ask about, which can be placed ahead of their turn."""

from collections import Counter
from collections.abc import Hashable, Iterator, Set
from itertools import islice

from npu_cluster.cache.cluster import ClusterCache
from npu_core.placement.planner import stands_alone
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling.admit import Place
from npu_core.scheduling.decisions import Start
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumption, Assumptions, Slot
from npu_extender.newcomers import Newcomers
from npu_extender.waiting import WaitingList

FEW = 1000
_NOT_NOW = Refusal("not-now", "It is left for kube-scheduler to ask about.")


class Backlog:
    """In the order of kube-scheduler's own queue, so that taking from its head overtakes nobody."""

    def __init__(
        self,
        cache: ClusterCache,
        waiting: WaitingList,
        assumptions: Assumptions,
        newcomers: Newcomers,
    ) -> None:
        self._cache, self._waiting = cache, waiting
        self._assumptions, self._newcomers = assumptions, newcomers
        self._unasked: dict[str, None] = {}
        self._repelling: Counter[str] = Counter()  # label keys that pods' anti-affinity reads
        cache.pod_listeners.append(self._pod_changed)

    def head(self) -> Pod | None:
        while self._unasked and self._waiting.schedulers:
            pod = self._cache.gangs.pods[next(iter(self._unasked))]
            if pod.scheduler in self._waiting.schedulers:
                return pod
            self.remove(pod)
        return None

    def first_few(self) -> Iterator[Pod]:
        """Those among the first `FEW` whose scheduler uses us. The limit keeps a flood cheap."""
        pods = map(self._cache.gangs.pods.__getitem__, islice(self._unasked, FEW))
        return (pod for pod in pods if pod.scheduler in self._waiting.schedulers)

    def remove(self, pod: Pod) -> None:
        self._unasked.pop(pod.uid, None)

    def traits(self, pod: Pod) -> Hashable:
        """Equal for pods that kube-scheduler would offer the same nodes, attach limits aside."""
        repelled = self._repelling and (pod.namespace, *map(pod.labels.get, self._repelling))
        return pod.scheduler, pod.priority, pod.shape, repelled or None

    def seat(self, pod: Pod) -> Slot | None:
        """The pod's place in a plan that has been made already."""
        if slot := self._assumptions.by_pod.get(pod.uid):
            return slot
        gang = self._assumptions.gang_of(self._cache.gangs.gang_id_of[pod.uid])
        if not gang or gang.committed or pod.problem:
            return None
        return self._assumptions.seat(gang, pod)

    def place(self, pod: Pod, offered: Set[str], now: float) -> Slot | None:
        """Give a pod that stands alone the best of the nodes that were offered for its like."""
        if pod.has_preferences or pod.shape.group or not pod.shape.resource:
            return None

        def best(request: Request) -> Plan | Refusal:
            return (
                self._newcomers.rank(request, pod, offered).best
                if stands_alone(request)
                else _NOT_NOW
            )

        assumption = self._admit(pod, best, now)
        return assumption.slots[pod.uid] if assumption else None

    def plan(self, pod: Pod, now: float) -> Assumption | None:
        """Plan the gang of a pod that does not stand alone, on any nodes."""
        return self._admit(
            pod, lambda r: _NOT_NOW if stands_alone(r) else self._newcomers.plan(r), now
        )

    def _admit(self, pod: Pod, place: Place, now: float) -> Assumption | None:
        gangs = self._cache.gangs
        if gangs.missing_owner(pod) or gangs.lacks_group(pod):
            return None  # its gang may turn out to be larger
        if self._assumptions.gang_of(gangs.gang_id_of[pod.uid]):
            return None
        answer = self._newcomers.admit(pod, place, now)
        return self._newcomers.assume(answer, now) if isinstance(answer, Start) else None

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
