"""What one scheduling cycle decides."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from npu_core.plans import Plan
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.reasons import Reason
from npu_core.snapshot import Waiting


@dataclass(frozen=True, slots=True)
class Start:
    waiting: Waiting
    plan: Plan
    displaces: Set[str] = frozenset()  # incomplete gangs that must give up their promised chips


@dataclass(frozen=True, slots=True)
class Wait:
    waiting: Waiting
    reason: Reason
    ahead: int = 0  # gangs that go before it and want the same hardware


@dataclass(frozen=True, slots=True)
class Decisions:
    """Starts and waits are in the order in which the gangs were taken."""

    starts: Sequence[Start]
    waits: Sequence[Wait]
    memory: Memory  # with every reservation and eviction order that now stands
    due: float | None = None  # when to decide again although nothing has changed
