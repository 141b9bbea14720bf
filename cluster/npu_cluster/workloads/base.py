"""What an adapter must tell about one kind of workload."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from npu_cluster.decode.objects import whole_number
from npu_cluster.kube.api import Json, Resource
from npu_core.workloads import Pod


@dataclass(frozen=True)
class Role:
    name: str
    replicas: int
    template: Json | None
    labels: Mapping[str, str] = field(default_factory=dict)  # added by the controller
    indexes: Sequence[int] | None = None  # those to fill now, if not all


@dataclass(frozen=True)
class Outline:
    roles: Sequence[Role]  # in rank order
    coupled: bool = True  # False: replicas stand alone, unless labels say that they train together
    minimum: int = 0  # the workload's own gang size, if it names one
    rolling: bool = False  # pods of old and new templates run side by side
    suspended: bool = False
    finished: bool = False
    one_by_one: str = ""  # if it starts pods in turn, the setting that does so and its fix


Place = tuple[str, int]  # a role and an index in it; -1 where we assign the index


@dataclass(frozen=True)
class Adapter:
    kind: str
    resource: Resource
    outline: Callable[[Json, Sequence[Pod]], Outline]
    place: Callable[[Json, Pod], Place]
    custom: bool = True  # it needs a CRD


def count(value: object, default: int = 1) -> int:
    number = whole_number(str(value), digits=10)
    return number if number >= 0 else default


def ordinal(pod: Pod) -> int:
    return whole_number(pod.name.rpartition("-")[2])


def completion_index(pod: Pod) -> int:
    return whole_number(pod.annotations.get("batch.kubernetes.io/job-completion-index"))
