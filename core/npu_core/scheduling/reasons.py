"""Why a gang waits. `wording` puts each reason into words."""

from dataclasses import dataclass, field

from npu_core.nodes import Reservation
from npu_core.plans import Plan, Refusal
from npu_core.scheduling.queues.shares import Ceiling
from npu_core.steering import Pause


@dataclass(frozen=True, slots=True)
class Invalid:
    """It can never be placed as it is written."""

    problem: str


@dataclass(frozen=True, slots=True)
class Stopped:
    suspended: bool  # otherwise it is over


@dataclass(frozen=True, slots=True)
class Restarting:
    """Its old pods are about to go, and the new ones must not join them."""


@dataclass(frozen=True, slots=True)
class Releasing:
    """Old pods still have the chips, or the room under a ceiling, that it is to return to."""


@dataclass(frozen=True, slots=True)
class BackingOff:
    until: float


@dataclass(frozen=True, slots=True)
class Incomplete:
    existing: int
    size: int
    gated: int = 0


@dataclass(frozen=True, slots=True)
class RefusedByScheduler:
    """kube-scheduler refuses one of its pods, for a cause that more chips would not cure."""

    pod: str
    message: str


@dataclass(frozen=True, slots=True)
class ClaimNotReady:
    """One of its claims can be used on no node for now."""

    problem: str


@dataclass(frozen=True, slots=True)
class BindingRefused:
    """The API server, or an admission policy, has refused to bind one of its pods."""

    message: str


@dataclass(frozen=True, slots=True)
class NoRoom:
    refusal: Refusal
    reservation: Reservation | None = None  # what is being kept for it
    budgets: tuple[str, ...] = ()  # disruption budgets that forbid making room for it


@dataclass(frozen=True, slots=True)
class WrongQueue:
    """Its queue is unknown, closed or not for its namespace, or refuses its time limit."""

    problem: str


@dataclass(frozen=True, slots=True)
class Paused:
    pause: Pause


@dataclass(frozen=True, slots=True)
class AtCeiling:
    ceiling: Ceiling
    chips: float  # that it asks for
    behind: bool = False  # there is room, but a larger gang has long been waiting for it
    budgets: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Evicting:
    """Room is being made for it."""

    gangs: int  # 0 when the pods in its way were leaving anyway
    plan: Plan | None = field(default=None, compare=False)  # in the cycle that chose its victims


Blocked = NoRoom | AtCeiling  # making room, or waiting for it, could start the gang
Reason = (
    Invalid
    | Stopped
    | Restarting
    | Releasing
    | BackingOff
    | Incomplete
    | RefusedByScheduler
    | ClaimNotReady
    | BindingRefused
    | WrongQueue
    | Paused
    | AtCeiling
    | NoRoom
    | Evicting
)


def is_permanent(reason: Reason) -> bool:
    """Whether no amount of waiting would help."""
    return isinstance(reason, Invalid) or (isinstance(reason, NoRoom) and reason.refusal.permanent)


def is_in_line(reason: Reason) -> bool:
    """Whether it needs only its turn."""
    if isinstance(reason, AtCeiling):
        return reason.chips <= reason.ceiling.chips
    return isinstance(reason, NoRoom | Evicting) and not is_permanent(reason)
