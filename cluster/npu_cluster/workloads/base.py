"""What an adapter must tell about one kind of workload."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar, Literal, NamedTuple

from npu_cluster.decode.objects import conditions, dig, holds_true, timestamp, whole_number
from npu_cluster.kube.api import Json, Resource
from npu_core.options import NetworkTopology
from npu_core.volumes import ClaimUse
from npu_core.workloads import Gang, Pod

# What a workload's author can get wrong in a CRD that has no strict schema.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class RoleSpec:
    """A role as its workload declares it."""

    name: str
    replicas: int
    template: Json | None
    labels: Mapping[str, str] = field(default_factory=dict)  # added by the controller
    minimum: int = 0  # of its own, when the gang may start with fewer than all
    stage: int = 0
    width: int = 1  # pods in each of the Jobs that make up the role
    staggered: bool = False  # each of those Jobs starts its first pod a stage before the others
    # The label and topology key that keep each of those Jobs in a domain of its own, and the
    # label's value for each Job. Its controller adds the affinity only to pods that exist.
    exclusive: tuple[str, str, tuple[str, ...]] = ("", "", ())
    follows: str = ""  # the role to whose topology domain its controller will confine it
    spared: bool = False  # its pods outlast a restart of the others
    # Claims that its controller adds. The name of one with a template lacks the pod's number.
    claims: tuple[ClaimUse, ...] = ()


@dataclass(frozen=True)
class Series:
    """Alike gangs of one workload, numbered from 0, such as a LeaderWorkerSet's groups."""

    count: int  # 0 also for a passing helper, which is a gang only while it has pods
    roles: Sequence[RoleSpec]


@dataclass(frozen=True)
class Outline:
    """All that is needed of a workload's spec and status."""

    roles: Sequence[RoleSpec] = ()  # of its main gang, in rank order
    series: Mapping[str, Series] = field(default_factory=dict)  # its other gangs
    coupled: bool = True  # False: replicas stand alone, unless labels say that they train together
    minimum: int = 0  # the workload's own gang size, if it names one
    first_index: int = 0  # what its controller counts pods from
    repeats: bool = False  # a pod that succeeds is followed by another, in the same seat
    rolling: bool = False  # pods of old and new templates can run side by side
    updating: bool = False  # they do now
    endless: bool = False
    suspended: bool = False
    finished: bool = False
    queue: str = ""
    priority_class: str = ""
    deadline: int = 0  # activeDeadlineSeconds
    topology: NetworkTopology | None = None
    pod_only: bool = False  # its other pods carry on when one is lost
    fragile: str = ""  # the setting by which a deleted pod fails it, unless it is suspended first
    doomed: str = ""  # the setting by which any stop may fail it
    one_by_one: str = ""  # if it starts pods in turn, the setting that does so and its fix
    problem: str = ""
    # The indexes to fill now, if not all. They change as pods succeed, which concerns no replica.
    indexes: tuple[range, ...] | None = field(default=None, compare=False)


class Part(NamedTuple):
    """One of a workload's gangs, other than its main one."""

    series: str
    number: int

    def __str__(self) -> str:
        return f"{self.series}-{self.number}" if self.series else str(self.number)


class Place(NamedTuple):
    role: str = ""
    position: int = -1  # in its role; -1 where we assign it
    part: Part | None = None


class Caution(NamedTuple):
    """Something in a workload that works against recovery, for an Event."""

    reason: str
    message: str


class Write(NamedTuple):
    """A merge patch of a workload or of its `subresource`, or an object to `create` beside it."""

    body: Json
    subresource: str = ""
    create: Resource | None = None


class Right(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]
    operator_only: bool


def may_read(resource: Resource) -> Right:
    return Right(_group_of(resource), resource.plural, ("get", "list", "watch"), False)


def may_write(resource: Resource, verb: str = "patch", subresource: str = "") -> Right:
    name = "/".join(filter(None, (resource.plural, subresource)))
    return Right(_group_of(resource), name, (verb,), True)


def _group_of(resource: Resource) -> str:
    return resource.api_version.rpartition("/")[0]


class Adapter:
    """How one kind is read, stopped, restarted and resized. `Control` makes the requests."""

    kind: str
    resource: Resource
    custom = True  # it needs a CRD
    # The pods of its main gang that work as one collective, unless a rank table joins them all.
    # A collective's pods have equally many chips, so among unequal roles it is the largest.
    collective: Literal["all", "largest", "none"] = "largest"
    wraps = False  # it only passes its spec on, to a child that has an adapter
    stop: ClassVar[Json] = {}  # for a service, which cannot fail: the part of a spec that stops it
    fails = False  # it can be made to fail, by the writes of `failure`
    fails_first = False  # its controller deletes a pod that ends while the workload has not failed
    drops_pods = False  # once it has failed, its controller deletes the children that own its pods
    suspension = ""  # the path of `suspend`, if a whole restart is to set it and then clear it
    needs_suspension = False  # no mark on its pods makes their deletion free
    free_marks: ClassVar[Json] = {}  # pod metadata by which a deletion costs it nothing

    def outline(self, item: Json) -> Outline:
        raise NotImplementedError

    def place(self, outline: Outline, pod: Pod) -> Place:
        return Place()

    def roles_of(self, series: Series, pods: Sequence[Pod]) -> Sequence[RoleSpec]:
        """The roles of the gang in this series that has these pods."""
        return series.roles

    def is_delegated(self, item: Json) -> bool:
        """Whether it names another controller, which then has the say over `suspend`."""
        return False

    def judges_stopped_pods(self, item: Json) -> bool:
        """Whether even the pods that a suspension removes need the condition DisruptionTarget."""
        return False

    def minds_vanished_pods(self, item: Json) -> bool:
        """Whether a pod that is removed at once needs marking first, which doubles the writes."""
        return True

    def has_paused(self, item: Json) -> bool:
        """Whether its controller has acted on a suspension."""
        return holds_true(item, "Suspended")

    def failure(self, item: Json, now: float) -> Write | None:
        """What fails it, besides the deadline that each batch Job with pods of its gang gets."""
        return None

    def sized(self, item: Json, size: int) -> dict[str, int]:
        """The fields to set, by path, to run `size` pods. Empty if it cannot be resized."""
        return {}

    def takes_others_along(self, pod: Pod) -> bool:
        """Whether the pod owns others, which must be gone before its replacement comes."""
        return False

    def cautions(self, item: Json, gang: Gang) -> Iterator[Caution]:
        """What keeps its `fault-retry-times` from working."""
        return iter(())

    def rights(self) -> Iterator[Right]:
        yield may_read(self.resource)
        if self.stop or self.suspension:
            yield may_write(self.resource)


def failed_status(item: Json, now: float, **fields: object) -> Write:
    """Adds the condition Failed, unless the workload has changed since `item` was read."""
    time = timestamp(now)
    ended = {"status": "False", "lastTransitionTime": time}
    others = [
        each | ended if kind in ("Running", "Restarting") else each
        for kind, each in conditions(item).items()
        if kind != "Failed"
    ]
    failed = {"type": "Failed", "status": "True", "lastTransitionTime": time}
    failed |= {"reason": "RetriesExhausted", "message": "fault-retry-times is spent"}
    meta = {"resourceVersion": item["metadata"]["resourceVersion"]}
    return Write(
        {"metadata": meta, "status": {"conditions": [*others, failed], **fields}}, "status"
    )


def count(value: object, default: int = 1) -> int:
    number = whole_number(str(value), digits=10)
    return number if number >= 0 else default


def text(item: Json | None, *path: str) -> str:
    """A name from a spec, no longer than a name can be."""
    return str(dig(item, *path) or "")[:253]


def ordinal(pod: Pod) -> int:
    return whole_number(pod.name.rpartition("-")[2])


def stages(waits_for: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Each role's stage: one more than that of the latest role that it waits for."""
    found: dict[str, int] = {}
    try:
        for name in TopologicalSorter(waits_for).static_order():
            earlier = (found[other] for other in waits_for.get(name, ()) if other in waits_for)
            found[name] = 1 + max(earlier, default=-1)
    except CycleError:
        raise ValueError("dependsOn goes round in a circle") from None
    return found
