"""Pods, gangs and workloads, whatever kind of controller made them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import chain, islice
from typing import overload

from npu_core.nodes import UNITS_PER_SHARED_CHIP
from npu_core.options import OptionPairs, Options
from npu_core.shapes import Shape, VolumeNeeds
from npu_core.volumes import ClaimUse

LEAST_GRACE = 2  # seconds that a kubelet leaves between SIGTERM and SIGKILL, whatever it is told
KILL_SECONDS = 10.0  # after its grace period, a working kubelet has removed a pod within this time

_REVISION_LABELS = (
    "leaderworkerset.sigs.k8s.io/template-revision-hash",
    "controller-revision-hash",
    "pod-template-hash",
)


@dataclass(frozen=True, slots=True)
class Ref:
    api_version: str
    kind: str
    name: str
    uid: str


class SchedulerRefusal(IntEnum):
    """Where kube-scheduler refuses a pod for a cause that we do not model."""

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
    has_unknown_fields: bool = False  # which kube-scheduler may heed, for all that we know
    claims: tuple[ClaimUse, ...] = ()
    scheduler_refusal: SchedulerRefusal = SchedulerRefusal.NONE
    block: int = -1  # its logical super-pod, once bound
    hardware: str = ""  # the profile whose rules applied, once bound
    restart_policy: str = "Never"
    bound_at: float = 0.0  # by the API server's record
    started: float = 0.0  # when we saw it bound; `bound_at` if that was before we watched
    queue: str = ""  # that admitted it, if queues were defined then
    user: str = ""  # for whom it was admitted, if its job named one
    restarts: int = 0  # of all its containers, in place
    exit_code: int = 0  # of a container that has crashed, though it may run again; else 0
    message: str = ""  # status.message, cut short; it says why a slice could not be created
    ready: bool = False
    crashed: int = 0  # not 0 once a container has failed and was restarted in place; it only grows
    ended: float = 0.0  # when the last container of a finished pod stopped
    group: str = ""  # the PodGroup of Volcano or scheduler-plugins that it names
    native_group: str = ""  # the one of Kubernetes itself
    deadline: int = 0  # activeDeadlineSeconds
    options: OptionPairs = frozenset()  # those that its labels and annotations set
    grace: int = 30  # terminationGracePeriodSeconds
    deleted: float = 0.0  # when we saw its deletion begin
    stop_grace: int = 0  # the grace period of its first deletion, which no later one shortens
    bypassed: bool = False  # it has NPUs on a node, and no scheduler chose them

    @property
    def stops_by(self) -> float:
        """When the kubelet kills the containers of a terminating pod."""
        return self.deleted + max(self.stop_grace, LEAST_GRACE)

    @property
    def lacks_devices(self) -> bool:
        """Whether the kubelet rejected it for want of its NPUs, so that its program never ran."""
        return self.reason == "UnexpectedAdmissionError" or self.reason.startswith("OutOfhuawei.")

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

    @property
    def revision(self) -> str:
        """Tells the pods of one template from those of the next, in the kinds that roll."""
        return next(filter(None, map(self.labels.get, _REVISION_LABELS)), "")

    @property
    def replaces(self) -> str:
        return self.annotations.get("backupSourcePodName", "")


@dataclass(frozen=True, slots=True)
class Seat:
    """A place in a gang that outlives the pods that fill it."""

    key: str
    rank: int  # -1 without NPUs
    role: str
    shape: Shape
    labels: Mapping[str, str] = field(default_factory=dict)
    stage: int = 0  # its pod is created only once those of earlier stages are bound, or ready


@dataclass(frozen=True, slots=True)
class Role:
    """Alike members of a gang."""

    name: str
    replicas: int
    minimum: int  # that the gang cannot start without
    shape: Shape
    labels: Mapping[str, str] = field(default_factory=dict)
    indexes: tuple[range, ...] = ()  # those that the controller means to fill now
    first_rank: int = 0  # the rank of index 0
    stage: int = 0
    stagger: int = 1  # only every so many come in `stage`; those between come in the next
    # What those between will be like, by the index that they follow.
    followers: Mapping[int, tuple[Shape, Mapping[str, str]]] = field(default_factory=dict)
    # What the claims of single indexes ask for, where each has its own, as in a StatefulSet.
    volumes: Mapping[int, VolumeNeeds | None] = field(default_factory=dict)

    def seat(self, index: int) -> Seat:
        rank = self.first_rank + index if self.shape.resource else -1
        behind = index % self.stagger
        shape, labels = self.followers.get(index - behind) or (self.shape, self.labels)
        if index in self.volumes:
            shape = replace(shape, volumes=self.volumes[index])
        return Seat(
            f"{self.name}/{index}", rank, self.name, shape, labels, self.stage + bool(behind)
        )


@dataclass(frozen=True, slots=True)
class Seats(Sequence[Seat]):
    """The seats of some roles, made on demand: pods that do not exist should cost no memory."""

    roles: tuple[Role, ...]

    def __len__(self) -> int:
        return sum(len(span) for role in self.roles for span in role.indexes)

    def __iter__(self) -> Iterator[Seat]:
        for role in self.roles:
            yield from map(role.seat, chain.from_iterable(role.indexes))

    @overload
    def __getitem__(self, position: int) -> Seat: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[Seat]: ...
    def __getitem__(self, position: int | slice) -> Seat | Sequence[Seat]:
        if isinstance(position, slice):
            return tuple(self)[position]
        return next(islice(self, range(len(self))[position], None))


@dataclass(frozen=True, slots=True)
class Workload:
    """What a user submits. A training job is one gang; a service has one for each replica."""

    id: str = ""  # also the id of its only gang, or of its replica 0
    name: str = ""
    replicas: int = 1  # the gangs that it wants
    endless: bool = False  # its pods are replaced for as long as it exists
    created: float = 0.0  # 0 if we cannot see its owner
    updating: bool = False  # its controller is replacing its replicas, one after another


@dataclass(frozen=True, slots=True)
class Gang:
    """Pods that start, stop and restart together."""

    id: str
    namespace: str
    name: str  # for people: `web`, or `web:3` for one of several replicas
    uid: str  # the owner's; for bare pods, the PodGroup's or empty
    pods: tuple[Pod, ...] = ()
    owner: Ref | None = None  # None: nothing re-creates its pods
    pod_group: str = ""
    options: Options = field(default_factory=Options)
    size: int = 1  # pods that must start together
    replicas: int = 1  # pods that it wants
    npu_pods: int = 1  # that work together; more than one makes it distributed
    seats: Sequence[Seat] = ()  # those that the controller means to fill now
    seat_of: Mapping[str, str] = field(default_factory=dict)  # pod UID -> seat key, if known
    ranks: Mapping[str, int] = field(default_factory=dict)  # pod UID -> rank, if known
    priority: int = 0
    created: float = 0.0  # its place in the queue; a replica is as old as its pods
    suspended: bool = False  # by its spec, whoever set it; or it was scaled away
    finished: bool = False  # completed, failed for good, or being deleted
    problem: str = ""  # why it can never be placed, with the fix
    queue: str = ""  # as the job names it, if it does
    time_limit: float = 0.0  # seconds of running; 0 if neither it nor its queue sets any
    user: str = ""  # whose it is; by default its namespace
    preemptible: bool = False  # it accepts interruption in return for starting sooner
    eviction_would_fail_job: bool = (
        False  # its controller would count one more eviction, and fail it for good
    )
    workload: Workload = Workload()  # by default, one that consists of this gang
    part: str = ""  # which of its workload's gangs it is, such as `3`; empty for the main one
    roles: tuple[Role, ...] = ()
    spared: frozenset[str] = frozenset()  # UIDs of pods that go only if they are faulty themselves

    def __post_init__(self) -> None:
        if not self.workload.id:
            object.__setattr__(self, "workload", Workload(self.id, self.name))
        if not self.user:
            object.__setattr__(self, "user", self.namespace)

    @property
    def alone(self) -> bool:
        """Whether to stop its workload is to stop just this gang."""
        return self.workload.replicas <= 1 and self.id == self.workload.id

    @property
    def is_doubled(self) -> bool:
        """Whether it is one replica with an old and a new pod, which do not share their fate."""
        return self.workload.endless and self.replicas == 1 < len(self.bound)

    @property
    def bound(self) -> list[Pod]:
        """Its pods that have a node and are neither finished nor leaving.

        A hot switch's backup counts only once the pod that it replaces does not.
        """
        pods = [pod for pod in self.pods if pod.node and pod.live]
        if not any(pod.backup for pod in pods):
            return pods
        names = {pod.name for pod in pods}
        return [pod for pod in pods if not (pod.backup and pod.replaces in names)]


def chips_for(shape: Shape, options: Options) -> float:
    """What one pod costs its queue."""
    return shape.count / UNITS_PER_SHARED_CHIP if options.soft_share else shape.count


def queue_named(gang: Gang, pods: Iterable[Pod]) -> str:
    """The queue that admitted these pods of the gang, or else the one that its labels name."""
    return next((pod.queue for pod in pods if pod.queue), gang.queue)
