"""Required pod affinity and topology spread, as kube-scheduler applies them, and shared disks.

kube-scheduler judges one pod at a time against the pods before it, so these follow the seating.
"""

from collections import Counter
from collections.abc import Iterable

from npu_core.nodes import Node, Tenant
from npu_core.placement.filters.affinity import HOSTNAME, domain
from npu_core.placement.filters.kubernetes import not_selected, taint_rejection
from npu_core.placement.reasons import NodeRejection, NotNow, Why
from npu_core.plans import Member, Refusal
from npu_core.shapes import PodTerm, Shape, Spread


class Attraction:
    """A pod's affinity terms. Only a pod that matches them all attracts it."""

    def __init__(self, terms: tuple[PodTerm, ...], nodes: Iterable[Node]) -> None:
        self._terms, self._too_far = terms, Why.POD_AFFINITY.of()
        self.keys = tuple(dict.fromkeys(term.topology_key for term in terms))
        self._near: Counter[tuple[str, str | None]] = Counter()
        self.pods = 0
        for node in nodes:
            for tenant in node.tenants:
                if self.counts(tenant.namespace, tenant):
                    self.add(node, 1)

    def counts(self, namespace: str, pod: Member | Tenant) -> bool:
        return all(term.matches(namespace, pod.labels) for term in self._terms)

    def add(self, node: Node, pods: int) -> None:
        for key in self.keys:
            if (value := domain(node, key)) is not None:
                self._near[key, value] += pods
                self.pods += pods

    def rejection(self, node: Node, counted: bool) -> NodeRejection | None:
        """The first of some pods that attract each other may go anywhere."""
        if counted and not self.pods:
            return None
        near = all(self._near.get((key, domain(node, key))) for key in self.keys)
        return None if near else self._too_far

    def shortage(self, pods: int, most: int) -> Refusal:
        return NotNow.POD_AFFINITY.of(pods, ", ".join(self.keys), most)


class SharedDisk(Attraction):
    """The pods of a claim that attaches to one node at a time must all be on that node.

    kube-scheduler would bind them apart, and those elsewhere would hold their chips and never run.
    """

    def __init__(self, namespace: str, claim: str, nodes: Iterable[Node]) -> None:
        self._namespace, self._claim = namespace, claim
        super().__init__((PodTerm((), (namespace,), HOSTNAME),), nodes)
        self._too_far = Why.ATTACHED.of(claim)

    def counts(self, namespace: str, pod: Member | Tenant) -> bool:
        leaving = isinstance(pod, Tenant) and pod.terminating
        return (
            self._claim in pod.shape.attached_claims
            and namespace == self._namespace
            and not leaving
        )

    def shortage(self, pods: int, most: int) -> Refusal:
        return NotNow.ATTACHED.of(self._claim, pods, most)


class Balance:
    """One spread constraint of a shape, with the pods that it counts in each domain."""

    def __init__(self, spread: Spread, shape: Shape, nodes: Iterable[Node]) -> None:
        self.spread, self.keys = spread, (spread.term.topology_key,)
        self._skewed = Why.SKEW.of(*self.keys, spread.max_skew)
        self._domain_of: dict[str, str] = {}
        self.pods: dict[str, int] = {}
        for node in nodes:
            value = domain(node, *self.keys)
            if value is not None and self._is_counted(node, shape):
                self._domain_of[node.name] = value
                staying = (tenant for tenant in node.tenants if not tenant.terminating)
                here = sum(self.counts(tenant.namespace, tenant) for tenant in staying)
                self.pods[value] = self.pods.get(value, 0) + here
        self._domains_with = Counter(self.pods.values())

    def _is_counted(self, node: Node, shape: Shape) -> bool:
        return not (
            any(domain(node, each.term.topology_key) is None for each in shape.spread)
            or (self.spread.honours_affinity and not_selected(shape, node))
            or (self.spread.honours_taints and taint_rejection(shape, node))
        )

    @property
    def too_few_domains(self) -> bool:
        """Then the emptiest domain is taken to have no pod, however many it has."""
        return len(self.pods) < self.spread.min_domains

    def counts(self, namespace: str, pod: Member | Tenant) -> bool:
        return self.spread.term.matches(namespace, pod.labels)

    def add(self, node: Node, pods: int) -> None:
        if (value := self._domain_of.get(node.name)) is not None:
            before = self.pods[value]
            self.pods[value] += pods
            self._domains_with[before + pods] += 1
            self._domains_with[before] -= 1
            if not self._domains_with[before]:
                del self._domains_with[before]

    def rejection(self, node: Node, counted: bool) -> NodeRejection | None:
        fewest = 0 if self.too_few_domains else min(self._domains_with, default=0)
        here = self.pods.get(domain(node, *self.keys) or "", 0)
        return self._skewed if here + counted - fewest > self.spread.max_skew else None


Constraint = Attraction | Balance
