"""What one pod asks of a node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

DYNAMIC_VNPU = "huawei.com/npu-core"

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

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


@dataclass(frozen=True, slots=True)
class PodTerm:
    """A required pod affinity or anti-affinity term. No namespaces means every namespace."""

    selector: tuple[Requirement, ...]
    namespaces: tuple[str, ...]
    topology_key: str = "kubernetes.io/hostname"

    def matches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (not self.namespaces or namespace in self.namespaces) and all(
            requirement.matches(labels) for requirement in self.selector
        )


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
    affinity: tuple[tuple[Requirement, ...], ...] = ()  # any one term must match whole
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

    @property
    def in_chips(self) -> bool:
        """Whether it asks for NPUs that we assign, and not for a slice of AI cores."""
        return self.resource not in ("", DYNAMIC_VNPU)

    @property
    def minds_neighbours(self) -> bool:
        """Whether other pods can close a node to it, or open one, without taking its room."""
        return bool(self.anti_affinity or self.pod_affinity or self.spread or self.host_ports)
