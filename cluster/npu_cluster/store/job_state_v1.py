"""Format 1 of a gang's state, key by key.

Releases run side by side during an upgrade, and each ignores the keys that it does not know. So
a key is never renamed, a new key has a default, and no `Literal` gains a value.
"""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import BaseModel

from npu_core.nodes import Hold
from npu_core.orders import EvictionOrder
from npu_core.recovery.state import (
    PREEMPTED,
    REBALANCED,
    ROLLED_BACK,
    Culprit,
    Incident,
    IncidentPod,
    JobState,
    Record,
)
from npu_core.workloads import Ref

_Scope = Literal["pods", "block", "job"]


class _Owner(BaseModel):
    api_version: str
    kind: str
    name: str
    uid: str

    @classmethod
    def of(cls, ref: Ref) -> Self:
        return cls(api_version=ref.api_version, kind=ref.kind, name=ref.name, uid=ref.uid)

    def value(self) -> Ref:
        return Ref(self.api_version, self.kind, self.name, self.uid)


class _Hold(BaseModel):
    job: str
    reason: Literal["recovery", "preemption", "waiting", "rebalance"]
    until: float
    chips: dict[str, int] = {}
    priority: int = 0
    created: float = 0.0
    layout: dict[int, str] = {}
    avoid: tuple[str, ...] = ()
    victims: dict[str, tuple[str, ...]] = {}
    groups: dict[str, tuple[str, ...]] = {}

    @classmethod
    def of(cls, hold: Hold, orders: tuple[EvictionOrder, ...]) -> Self:
        return cls(
            job=hold.job,
            reason=hold.reason,
            until=hold.until,
            chips=hold.chips,
            priority=hold.priority,
            created=hold.created,
            layout=hold.layout,
            avoid=hold.avoid,
            victims={order.gang: order.pods for order in orders},
            groups=hold.groups,
        )

    def value(self) -> Hold:
        return Hold(
            job=self.job,
            reason=self.reason,
            until=self.until,
            chips=self.chips,
            priority=self.priority,
            created=self.created,
            layout=self.layout,
            avoid=self.avoid,
            groups=self.groups,
        )

    def orders(self) -> Iterator[EvictionOrder]:
        """The first release had no orders: its holds named their victims."""
        for gang, pods in self.victims.items():
            if gang != self.job:
                yield EvictionOrder(gang, pods, PREEMPTED, self.until, self.job)
            else:
                cause = REBALANCED if self.reason == "rebalance" else ROLLED_BACK
                yield EvictionOrder(gang, pods, cause, self.until)


class _Order(BaseModel):
    gang: str
    pods: tuple[str, ...]
    cause: str
    until: float
    beneficiary: str = ""

    @classmethod
    def of(cls, order: EvictionOrder) -> Self:
        return cls(
            gang=order.gang,
            pods=order.pods,
            cause=order.cause,
            until=order.until,
            beneficiary=order.beneficiary,
        )

    def value(self) -> EvictionOrder:
        return EvictionOrder(self.gang, self.pods, self.cause, self.until, self.beneficiary)


class _Member(BaseModel):
    uid: str
    name: str
    node: str
    rank: int = -1
    resource: str = ""
    chips: int = 0
    shared: bool = False
    created: float = 0.0
    reason: str = ""
    detail: str = ""
    bad_chips: int = 0
    target: bool = False
    stranded: bool = False
    delegated: bool = False

    @classmethod
    def of(cls, member: IncidentPod) -> Self:
        return cls(
            uid=member.uid,
            name=member.name,
            node=member.node,
            rank=member.rank,
            resource=member.resource,
            chips=member.chips,
            shared=member.shared,
            created=member.created,
            reason=member.reason,
            detail=member.detail,
            bad_chips=member.bad_chips,
            target=member.target,
            stranded=member.stranded,
            delegated=member.delegated,
        )

    def value(self) -> IncidentPod:
        return IncidentPod(
            uid=self.uid,
            name=self.name,
            node=self.node,
            rank=self.rank,
            resource=self.resource,
            chips=self.chips,
            shared=self.shared,
            created=self.created,
            reason=self.reason,
            detail=self.detail,
            bad_chips=self.bad_chips,
            target=self.target,
            stranded=self.stranded,
            delegated=self.delegated,
        )


class _Incident(BaseModel):
    number: int
    cause: str
    detected: float
    members: list[_Member] = []
    scope: _Scope = "job"
    force: bool = False
    graceful_exit: bool = False
    charged: bool = False
    not_before: float = 0.0
    deadline: float = 0.0
    gone: float = 0.0
    expected: int = 0  # only the first release reads it
    resized: int = 0
    run: int = 0
    unpaused: float = 0.0

    @classmethod
    def of(cls, incident: Incident) -> Self:
        return cls(
            number=incident.number,
            cause=incident.cause,
            detected=incident.detected,
            members=[_Member.of(member) for member in incident.members],
            scope=incident.scope,
            force=incident.force,
            graceful_exit=incident.graceful_exit,
            charged=incident.charged,
            not_before=incident.not_before,
            deadline=incident.deadline,
            gone=incident.gone,
            expected=len(incident.members),
            resized=incident.resized,
            run=incident.run,
            unpaused=incident.unpaused,
        )

    def value(self) -> Incident:
        return Incident(
            number=self.number,
            cause=self.cause,
            detected=self.detected,
            members=tuple(member.value() for member in self.members),
            scope=self.scope,
            force=self.force,
            graceful_exit=self.graceful_exit,
            charged=self.charged,
            not_before=self.not_before,
            deadline=self.deadline,
            gone=self.gone,
            resized=self.resized,
            run=self.run,
            unpaused=self.unpaused,
        )


class _Culprit(BaseModel):
    reason: str
    pod: str
    node: str
    rank: int = -1
    detail: str = ""
    bad_chips: int = 0

    @classmethod
    def of(cls, culprit: Culprit) -> Self:
        return cls(
            reason=culprit.reason,
            pod=culprit.pod,
            node=culprit.node,
            rank=culprit.rank,
            detail=culprit.detail,
            bad_chips=culprit.bad_chips,
        )

    def value(self) -> Culprit:
        return Culprit(self.reason, self.pod, self.node, self.rank, self.detail, self.bad_chips)


class _Record(BaseModel):
    cause: str
    detected: float
    culprits: list[_Culprit] = []
    omitted: int = 0
    scope: _Scope = "job"
    charged: bool = False
    restarted: bool = True
    deleted: float = 0.0
    placed: float = 0.0
    running: float = 0.0
    outcome: str = ""

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(
            cause=record.cause,
            detected=record.detected,
            culprits=[_Culprit.of(culprit) for culprit in record.culprits],
            omitted=record.omitted,
            scope=record.scope,
            charged=record.charged,
            restarted=record.restarted,
            deleted=record.deleted,
            placed=record.placed,
            running=record.running,
            outcome=record.outcome,
        )

    def value(self) -> Record:
        return Record(
            cause=self.cause,
            detected=self.detected,
            culprits=tuple(culprit.value() for culprit in self.culprits),
            omitted=self.omitted,
            scope=self.scope,
            charged=self.charged,
            restarted=self.restarted,
            deleted=self.deleted,
            placed=self.placed,
            running=self.running,
            outcome=self.outcome,
        )


class StateV1(BaseModel):
    version: Literal[1] = 1
    job_id: str
    name: str = ""
    uid: str = ""
    owner: _Owner | None = None
    total: int = 0
    budget: int | None = None
    charged: int = 0
    incidents: int = 0
    crashes: int = 0
    halting: bool = False
    handled: tuple[str, ...] = ()
    exit_signalled: bool = False
    hold: _Hold | None = None
    victims_gone: bool = False
    incident: _Incident | None = None
    records: list[_Record] = []
    last_move: float = 0.0
    workload: str = ""
    orders: list[_Order] = []
    previous: dict[int, str] = {}
    crash_nodes: tuple[str, ...] = ()
    short_since: float = 0.0
    retired: str | None = None

    @classmethod
    def of(cls, state: JobState) -> Self:
        return cls(
            job_id=state.job_id,
            name=state.name,
            uid=state.uid,
            owner=state.owner and _Owner.of(state.owner),
            total=state.total,
            budget=state.budget,
            charged=state.charged,
            incidents=state.incidents,
            crashes=state.crashes,
            halting=state.halting,
            handled=state.handled,
            exit_signalled=state.exit_signalled,
            hold=state.hold and _Hold.of(state.hold, state.orders),
            incident=state.incident and _Incident.of(state.incident),
            records=[_Record.of(record) for record in state.records],
            last_move=state.last_move,
            workload=state.workload,
            orders=[_Order.of(order) for order in state.orders],
            previous=state.previous,
            crash_nodes=state.crash_nodes,
            short_since=state.short_since,
            retired=state.retired,
        )

    def value(self) -> JobState:
        implied = self.hold.orders() if self.hold and not self.victims_gone else ()
        return JobState(
            job_id=self.job_id,
            name=self.name,
            uid=self.uid,
            owner=self.owner.value() if self.owner else None,
            total=self.total,
            budget=self.budget,
            charged=self.charged,
            incidents=self.incidents,
            crashes=self.crashes,
            halting=self.halting,
            handled=self.handled,
            exit_signalled=self.exit_signalled,
            hold=self.hold.value() if self.hold else None,
            incident=self.incident.value() if self.incident else None,
            records=tuple(record.value() for record in self.records),
            last_move=self.last_move,
            workload=self.workload,
            orders=tuple(order.value() for order in self.orders) or tuple(implied),
            previous=self.previous,
            crash_nodes=self.crash_nodes,
            short_since=self.short_since,
            retired=self.retired,
        )
