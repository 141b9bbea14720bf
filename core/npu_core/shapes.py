"""What one pod asks of a node."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

DYNAMIC_VNPU = "huawei.com/npu-core"

HOST_RESOURCES = ("cpu", "memory")  # a queue can have a ceiling for these too

GroupPolicy = Literal["soft-anti-affinity", "soft-affinity", "anti-affinity"]


@dataclass(frozen=True, slots=True)
class Requirement:
    """One Kubernetes match expression. The key `metadata.name` stands for the node's name."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


NodeTerms = tuple[tuple[Requirement, ...], ...]  # any one term must match whole
NODE_NAME = "metadata.name"


def term_matches(term: tuple[Requirement, ...], name: str, labels: Mapping[str, str]) -> bool:
    """Whether the node of this name matches. An empty term matches none."""
    return bool(term) and all(
        each.matches({NODE_NAME: name} if each.key == NODE_NAME else labels) for each in term
    )


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class Toleration:
    """An empty key or effect matches any; so does a value of None (operator `Exists`)."""

    key: str = ""
    value: str | None = None
    effect: str = ""
    operator: str = "Equal"  # or `Gt` or `Lt`, which compare the taint's number with the value

    def tolerates(self, taint: Taint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        if self.operator in ("Gt", "Lt"):
            comparison = Requirement(taint.key, self.operator, (self.value or "",))
            return comparison.matches({taint.key: taint.value})
        return self.operator == "Equal" and self.value in (None, taint.value)


@dataclass(frozen=True, slots=True)
class PodTerm:
    """A required pod affinity or anti-affinity term."""

    selector: tuple[Requirement, ...]
    namespaces: tuple[str, ...]
    topology_key: str = "kubernetes.io/hostname"
    namespace_selector: tuple[Requirement, ...] = ()
    selected: frozenset[str] | None = None  # the namespaces that this selects; None if unknown

    def matches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return self._covers(namespace) and all(each.matches(labels) for each in self.selector)

    def _covers(self, namespace: str) -> bool:
        """With neither namespaces nor a selector of them, the term covers all."""
        if self.namespace_selector and (self.selected is None or namespace in self.selected):
            return True
        return namespace in self.namespaces or not (self.namespaces or self.namespace_selector)


@dataclass(frozen=True, slots=True)
class Spread:
    """A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`."""

    term: PodTerm  # the pods that are counted, and the label whose values are the domains
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True  # nodes that the pod does not select are not counted
    honours_taints: bool = False


@dataclass(frozen=True, slots=True)
class HostPort:
    port: int
    protocol: str = "TCP"
    address: str = ""  # empty: all of the node's

    def clashes(self, other: "HostPort") -> bool:
        if (self.port, self.protocol) != (other.port, other.protocol):
            return False
        return self.address == other.address or not (self.address and other.address)


@dataclass(frozen=True, slots=True)
class Group:
    """Membership through the label `npusched.io/group`. The name includes the namespace."""

    name: str
    policy: GroupPolicy = "soft-anti-affinity"
    max_per_node: int = 1


@dataclass(frozen=True)
class FreeVolumes:
    """The existing volumes that an unbound claim could take. A site may have thousands."""

    storage_class: str
    places: tuple[NodeTerms, ...]  # where each can be used

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.storage_class, self.places))

    @cached_property
    def _index(self) -> tuple[dict[str, Counter[str | None]], Counter[NodeTerms]]:
        """Volumes that one label ties to their nodes, by its key and value; and the others."""
        by_label, others = defaultdict[str, Counter[str | None]](Counter), Counter[NodeTerms]()
        for terms in self.places:
            match terms:
                case ((Requirement(key, "In", values),),):
                    by_label[key].update(set(values))
                case _:
                    others[terms] += 1
        return by_label, others

    def count_on(self, name: str, labels: Mapping[str, str]) -> int:
        by_label, others = self._index
        return sum(values[labels.get(key)] for key, values in by_label.items()) + sum(
            count
            for terms, count in others.items()
            if any(term_matches(term, name, labels) for term in terms)
        )


@dataclass(frozen=True, slots=True)
class VolumeRule:
    """A claim can be used on the nodes that match `terms`, or where one of `free` can."""

    terms: NodeTerms
    free: FreeVolumes | None = None
    shared: bool = False  # other pods name the claim too, and will use the same one of `free`


@dataclass(frozen=True, slots=True)
class VolumeNeeds:
    """What a pod's claims ask of its node."""

    rules: tuple[VolumeRule, ...] = ()
    problem: str = ""  # why no node will do for now
    exclusive: tuple[str, ...] = ()  # the names of its ReadWriteOncePod claims
    unbound: bool = False  # kube-scheduler must bind or provision a claim before the pod
    drivers: frozenset[str] = frozenset()  # which may limit how many volumes a node takes
    attached: tuple[str, ...] = ()  # the names of its claims that only one node can have at a time


@dataclass(frozen=True, slots=True)
class Shape:
    """Hashable, so that equal members are judged once.

    `count` is chips of `resource`, AI cores for DYNAMIC_VNPU, or percent of one chip for a soft
    share. A pod with no NPU, or with a static vNPU (which the kubelet assigns), has no resource.
    `requests` holds everything that kube-scheduler counts, NPUs and `pods` included; CPU is in
    thousandths.
    """

    resource: str = ""
    count: int = 0
    requests: tuple[tuple[str, int], ...] = ()
    selector: tuple[tuple[str, str], ...] = ()
    affinity: NodeTerms = ()
    tolerations: tuple[Toleration, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    group: Group | None = None
    vnpu_level: str = "low"
    vnpu_dvpp: str = "null"
    pod_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    related: tuple[tuple[str, str], ...] = ()  # matchLabels of its first preferred pod affinity
    claims: bool = False  # it has ResourceClaims, which only kube-scheduler can allocate
    volumes: VolumeNeeds | None = None
    preferred: tuple[tuple[int, tuple[Requirement, ...]], ...] = ()  # node affinity, by weight
    checks_node: bool = False  # it is the pod of a node check, so it may use an untested node

    @property
    def volume_rules(self) -> tuple[VolumeRule, ...]:
        return self.volumes.rules if self.volumes else ()

    @property
    def attached_claims(self) -> tuple[str, ...]:
        return self.volumes.attached if self.volumes else ()

    @property
    def in_chips(self) -> bool:
        """Whether it asks for NPUs that we assign, and not for a slice of AI cores."""
        return self.resource not in ("", DYNAMIC_VNPU)

    @property
    def minds_neighbours(self) -> bool:
        """Whether other pods can close a node to it, or open one, without taking its room."""
        terms = self.anti_affinity or self.pod_affinity or self.spread
        return bool(terms or self.host_ports or self.attached_claims)


def host_amounts(shapes: Iterable[Shape]) -> dict[str, float]:
    """The CPU and memory that pods of these shapes request together."""
    total: dict[str, float] = {}
    for shape in shapes:
        for name, amount in shape.requests:
            if name in HOST_RESOURCES:
                total[name] = total.get(name, 0) + amount
    return total
