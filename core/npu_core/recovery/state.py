"""What is remembered about one gang. A time of 0 means "not yet"."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from npu_core.nodes import Reservation
from npu_core.workloads import Gang, Ref

NODE_UNHEALTHY = "NodeUnhealthy"
CARD_UNHEALTHY = "CardUnhealthy"
RELATION_FAULT = "RelationFaultSeparate"
POD_FAILED = "pod-failed"
SUB_HEALTH = "SubHealthFault"
HUNG = "Hung"  # a fault of the whole gang, for which no pod, node or chip is blamed
ROLLED_BACK = "RolledBack"
INCOMPLETE = "Incomplete"

# The gravest comes first.
FAULTS = (NODE_UNHEALTHY, CARD_UNHEALTHY, RELATION_FAULT, POD_FAILED, SUB_HEALTH, HUNG)

MAX_RECORDS = 10
MAX_CULPRITS = 10

Scope = Literal["pods", "block", "job"]


@dataclass(frozen=True, slots=True)
class IncidentPod:
    """A bound pod, as it was when it became part of an incident."""

    uid: str
    name: str
    node: str
    rank: int = -1
    resource: str = ""
    chips: int = 0
    shared: bool = False  # a dynamic vNPU: other pods use the same chip
    created: float = 0.0
    reason: str = ""  # one of FAULTS, or empty for a healthy pod
    detail: str = ""
    bad_chips: int = 0
    target: bool = False  # it has to go
    stranded: bool = False  # its kubelet cannot stop it in time, so only its object is removed
    delegated: bool = False  # we only mark it, and the workload's own operator deletes it


@dataclass(frozen=True, slots=True)
class Incident:
    number: int
    cause: str
    detected: float
    members: tuple[IncidentPod, ...] = ()
    scope: Scope = "job"
    force: bool = False
    graceful_exit: bool = False  # the training agent is told before its pod is deleted
    charged: bool = False
    not_before: float = 0.0  # crash-loop back-off: no new pods until then
    deadline: float = 0.0  # targets still there by then are deleted by force
    gone: float = 0.0  # when the last target went
    notice: float = 0.0  # if set, its targets get no longer than this to stop
    resized: int = 0  # the size that an elastic job grows to
    run: int = 0  # with scope `block`: how many consecutive ranks restart together
    unpaused: float = 0.0  # when ClusterD handed a process-level recovery back to us

    @property
    def is_fault(self) -> bool:
        return self.cause in FAULTS

    @property
    def targets(self) -> dict[str, IncidentPod]:
        return {member.uid: member for member in self.members if member.target}

    @property
    def faulty(self) -> tuple[IncidentPod, ...]:
        return tuple(member for member in self.members if member.reason)


@dataclass(frozen=True, slots=True)
class Culprit:
    reason: str
    pod: str
    node: str
    rank: int = -1
    detail: str = ""
    bad_chips: int = 0


@dataclass(frozen=True, slots=True)
class Record:
    """One line of a job's history."""

    cause: str
    detected: float
    culprits: tuple[Culprit, ...] = ()
    omitted: int = 0  # culprits beyond MAX_CULPRITS
    scope: Scope = "job"
    charged: bool = False
    restarted: bool = True  # False: the budget was spent, or a move was refused
    deleted: float = 0.0
    placed: float = 0.0
    running: float = 0.0
    outcome: str = ""  # empty while it is still unfolding

    @property
    def published(self) -> bool:
        """Huawei's records, and their total, count only restarts after faults."""
        return self.restarted and self.cause in FAULTS


@dataclass(frozen=True, slots=True)
class GangState:
    gang_id: str
    name: str = ""
    uid: str = ""
    owner: Ref | None = None
    total: int = 0  # published records ever written
    budget: int | None = None  # `fault-retry-times`, fixed at the first charge
    charged: int = 0
    incidents: int = 0  # of any cause; it numbers them
    crashes: int = 0  # in a row, for the back-off
    halting: bool = False  # the budget is spent and the job has still to be stopped
    handled: tuple[str, ...] = ()  # UIDs of faulty pods that we leave in place
    exit_signalled: bool = False  # reset.json says GracefulExit=1
    reservation: Reservation | None = None  # its chips, while it restarts after a fault
    incident: Incident | None = None
    records: tuple[Record, ...] = ()  # newest first
    last_move: float = 0.0
    workload: str = ""  # its workload's id; empty in state that was kept for a whole workload
    displaced: bool = False  # a drain or a move has taken some of its pods, and the others run on
    previous: Mapping[int, str] = field(default_factory=dict)  # absent rank -> its last node
    crash_nodes: tuple[str, ...] = ()  # where it has crashed, latest last
    short_since: float = 0.0  # when a replacement began to wait beside the surviving pods
    # A replica whose budget is spent stays stopped while its pods are of this revision.
    retired: str | None = None

    @classmethod
    def of(cls, gang: Gang) -> "GangState":
        return cls(gang.id, gang.name, gang.uid, gang.owner, workload=gang.workload.id)

    @property
    def is_blank(self) -> bool:
        return self == GangState(
            self.gang_id, self.name, self.uid, self.owner, workload=self.workload
        )

    @property
    def not_before(self) -> float:
        """The end of the crash back-off. No pod of the gang is placed until then."""
        return self.incident.not_before if self.incident else 0.0

    def in_place(self, rank: int, node: str) -> bool:
        """Whether this is a rank's return to its old node, while the other ranks run on."""
        if not self.incident or self.incident.scope == "job":
            return False
        return any(m.target and (m.rank, m.node) == (rank, node) for m in self.incident.members)

    def remaining(self, label: int) -> int:
        return max((label if self.budget is None else self.budget) - self.charged, 0)

    def recorded(self, record: Record) -> "GangState":
        """Add a record. Other causes get their own ten, so they never push out a fault's."""
        records = (record, *self.records)
        alike = [index for index, r in enumerate(records) if r.published == record.published]
        dropped = alike[MAX_RECORDS:]
        kept = tuple(r for index, r in enumerate(records) if index not in dropped)
        return replace(self, records=kept, total=self.total + record.published)

    @property
    def unfolding(self) -> Record | None:
        """The record of the restart that is under way. There is at most one."""
        return next((record for record in self.records if not record.outcome), None)

    def amended(self, **changes: Any) -> "GangState":
        records = tuple(r if r.outcome else replace(r, **changes) for r in self.records)
        return replace(self, records=records)
