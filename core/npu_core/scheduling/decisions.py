"""What one scheduling cycle decides."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from npu_core.nodes import Reservation
from npu_core.orders import EvictionOrder
from npu_core.plans import Plan, Request
from npu_core.scheduling.disruption import CannotStop
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.reasons import Reason
from npu_core.snapshot import MoveRequest, Waiting
from npu_core.workloads import Pod


@dataclass(frozen=True, slots=True)
class Start:
    waiting: Waiting
    plan: Plan
    queue: str = ""  # that admits it, if queues are defined
    displaces: Set[str] = frozenset()  # incomplete gangs that must give up their promised chips
    turn: float = math.inf  # how many gangs the cycle had tried before it; a newcomer comes last

    @property
    def request(self) -> Request:
        request, gang = self.waiting.request, self.waiting.gang
        user = "" if gang.user == gang.namespace else gang.user
        return replace(request, queue=self.queue, user=user) if self.queue or user else request


@dataclass(frozen=True, slots=True)
class Wait:
    waiting: Waiting
    reason: Reason
    ahead: int = 0  # gangs that go before it and want the same hardware
    turn: int = 0  # how many gangs the cycle had tried when it, or one just like it, failed
    suitable: frozenset[str] = frozenset()  # the nodes that suit it, if it is in line or paused


@dataclass(frozen=True, slots=True)
class Move:
    """The answer to a `MoveRequest`. Unless it is `refused`, it has an order."""

    request: MoveRequest
    pods: tuple[Pod, ...]  # all that restart
    destination: Plan | None = None
    refused: CannotStop | None = None
    budgets: tuple[str, ...] = ()  # the disruption budgets in its way
    gains: Mapping[str, float] = field(default_factory=dict)  # of a rebalancing move, by part
    order: EvictionOrder | None = None
    reservation: Reservation | None = None

    @property
    def sources(self) -> list[str]:
        return sorted({pod.node for pod in self.request.pods})

    @property
    def targets(self) -> list[str]:
        return sorted({p.node for p in self.destination.placements}) if self.destination else []

    @property
    def why_not(self) -> str:
        names = ", ".join(name.partition("/")[2] for name in self.budgets)
        return f"{self.refused} ({names})" if names else str(self.refused)


@dataclass(frozen=True, slots=True)
class Decisions:
    """Starts and waits are in the order in which the gangs were taken."""

    starts: Sequence[Start]
    waits: Sequence[Wait]
    memory: Memory  # with every eviction order that now stands
    due: float | None = None  # when to decide again although nothing has changed
    moves: Sequence[Move] = ()
