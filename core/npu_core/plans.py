"""The planner's question and its two answers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from npu_core.nodes import Tenant
from npu_core.options import Options
from npu_core.shapes import Shape


@dataclass(frozen=True, slots=True)
class Member:
    """A pod to place, which may not exist yet. A member without NPUs has rank -1."""

    key: str
    rank: int
    shape: Shape
    labels: Mapping[str, str] = field(default_factory=dict)
    refused: frozenset[str] = frozenset()  # nodes that kube-scheduler did not offer for it


@dataclass(frozen=True, slots=True)
class Placement:
    member: Member
    node: str
    chips: int = 0
    template: str = ""  # dynamic vNPU
    block: int = -1  # logical super-pod
    kind: str = ""  # the hardware kind whose rules applied
    annotations: Mapping[str, str] = field(default_factory=dict)  # what the rules add to the pod
    shares: Mapping[str, float] = field(default_factory=dict)  # weigher -> multiplier x value

    @property
    def score(self) -> float:
        return sum(self.shares.values())


@dataclass(frozen=True, slots=True)
class Request:
    """Place `members` around the job's `placed` ones, which are already tenants of their nodes."""

    job: str  # the id of the gang
    members: tuple[Member, ...]
    placed: tuple[Placement, ...] = ()
    npu_pods: int = 1  # in the whole job; more than one makes it distributed
    options: Options = field(default_factory=Options)
    priority: int = 0
    created: float = 0.0
    layout: Mapping[int, str] = field(default_factory=dict)  # rank -> the node it should return to
    avoid: frozenset[str] = frozenset()  # nodes to choose last
    ends: float = math.inf  # the latest that it can end if it starts now, by its time limit
    # It may use spare and booked nodes. Only the cycle lends them, and only to a preemptible gang.
    borrows: bool = False
    family: str = ""  # of chips, to which the planner is keeping its ranks
    queue: str = ""  # set on admission, if queues are defined
    user: str = ""  # set on admission, unless that is its namespace

    @property
    def namespace(self) -> str:
        return self.job.partition("/")[0]

    @property
    def checks_node(self) -> bool:
        return len(self.members) == 1 and self.members[0].shape.checks_node

    @property
    def whole_chips(self) -> int:
        """How many its members take, slices and shares of chips aside."""
        shapes = () if self.options.soft_share else (member.shape for member in self.members)
        return sum(shape.count for shape in shapes if shape.in_chips)

    def in_collective(self, chips: int) -> bool:
        """Whether its pods of this size join its rank table or its collective, if it has one."""
        chosen = self.options.one_pod_per_node
        return chips >= self.options.collective_from if chosen is None else chosen

    def is_distributed(self, chips: int) -> bool:
        """Whether the hardware's rules for distributed jobs apply to its pods of this size."""
        return self.npu_pods > 1 and self.in_collective(chips)

    def tenant(self, placement: Placement) -> Tenant:
        member = placement.member
        return Tenant(
            member.key,
            self.job,
            member.shape,
            placement.chips,
            placement.template,
            self.namespace,
            member.labels,
            placement.annotations,
            queue=self.queue,
            user=self.user,
        )


@dataclass(frozen=True, slots=True)
class Plan:
    placements: tuple[Placement, ...]
    warnings: tuple[str, ...] = ()  # weighers that were skipped, and why

    @property
    def chips(self) -> dict[str, int]:
        """The mask of its chips on each node."""
        masks: dict[str, int] = {}
        for placement in self.placements:
            if placement.chips:
                masks[placement.node] = masks.get(placement.node, 0) | placement.chips
        return masks


@dataclass(frozen=True, slots=True)
class Refusal:
    """`reason` says what is needed, what is available and which rule blocks it."""

    code: str
    reason: str
    permanent: bool = False  # no amount of free hardware would help
    nodes: Mapping[str, str] = field(default_factory=dict)  # few and alike, so that they aggregate
    gave_up: bool = False  # the search ran out of steps, so a placement may exist
