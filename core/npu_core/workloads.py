"""Pods and jobs, whatever kind of workload made them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from npu_core.options import Options
from npu_core.shapes import Shape


@dataclass(frozen=True, slots=True)
class Ref:
    api_version: str
    kind: str
    name: str
    uid: str


class Obstruction(IntEnum):
    """Where kube-scheduler refuses a pod for a cause that we do not model, such as a volume."""

    NONE = 0
    SOME_NODES = 1
    EVERY_NODE = 2


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    name: str
    namespace: str
    shape: Shape
    node: str = ""
    phase: str = "Pending"
    reason: str = ""  # status.reason, such as UnexpectedAdmissionError
    created: float = 0.0
    terminating: bool = False
    disrupted: bool = False  # carries the condition DisruptionTarget
    chips: int = 0  # from AscendReal, else from our annotation
    template: str = ""  # dynamic vNPU
    problem: str = ""  # why it cannot be placed or, once bound, why its chips are unknown
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # Huawei's and ours only
    owner: Ref | None = None
    task_index: int = -1  # VC_TASK_INDEX
    priority: int = 0
    may_preempt: bool = True
    scheduler: str = ""
    gated: bool = False
    unschedulable: str = ""  # kube-scheduler's message, once it has refused the pod
    has_preferences: bool = False  # soft rules that only kube-scheduler scores
    obstruction: Obstruction = Obstruction.NONE
    block: int = -1  # its logical super-pod, once bound
    hardware: str = ""  # the profile whose rules applied, once bound
    restart_policy: str = "Never"
    started: float = 0.0  # when it was bound
    restarts: int = 0  # of all its containers, in place
    exit_code: int = 0  # of a container that has crashed, though it may run again; else 0
    message: str = ""  # status.message, cut short; it says why a slice could not be created
    ready: bool = False

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def live(self) -> bool:
        return not self.finished and not self.terminating

    @property
    def waiting(self) -> bool:
        return not self.node and self.live and not self.gated

    @property
    def backup(self) -> bool:
        """It stands by for a hot switch, and shares the rank of the pod that it will replace."""
        return self.annotations.get("podType") == "backup"


@dataclass(frozen=True, slots=True)
class Seat:
    """A place in a job that outlives the pods that fill it."""

    key: str
    rank: int  # -1 without NPUs
    role: str
    shape: Shape
    labels: Mapping[str, str] = field(default_factory=dict)
    stage: int = 0  # its pod is created only once those of earlier stages are bound, or ready


@dataclass(frozen=True, slots=True)
class Gang:
    id: str
    namespace: str
    name: str
    uid: str  # the owner's; for bare pods, the PodGroup's or empty
    pods: tuple[Pod, ...] = ()
    owner: Ref | None = None  # None: nothing re-creates its pods
    pod_group: str = ""
    options: Options = field(default_factory=Options)
    size: int = 1  # pods that must start together
    gang: bool = False  # False: replicas are placed and restarted one by one
    replicas: int = 1
    npu_pods: int = 1  # that work together; more than one makes it distributed
    seats: tuple[Seat, ...] = ()  # those that the controller means to fill now
    seat_of: Mapping[str, str] = field(default_factory=dict)  # pod UID -> seat key, if known
    ranks: Mapping[str, int] = field(default_factory=dict)  # pod UID -> rank, if known
    priority: int = 0
    created: float = 0.0
    suspended: bool = False  # by its spec, whoever set it
    finished: bool = False  # completed, failed for good, or being deleted
    problem: str = ""  # why it can never be placed, with the fix
    queue: str = ""  # as the job names it, if it does
    time_limit: float = 0.0  # seconds of running; 0 if it declares none
    preemptible: bool = False  # it accepts interruption in return for starting sooner
    last_life: bool = False  # its controller would count one more eviction, and fail it for good

    @property
    def bound(self) -> list[Pod]:
        """Its pods that have a node, and are neither finished nor leaving."""
        return [pod for pod in self.pods if pod.node and pod.live]
