"""What one recovery decision looks at, and what it can ask for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from npu_core.health import Health
from npu_core.recovery.state import GangState
from npu_core.workloads import Gang


@dataclass(frozen=True, slots=True)
class NodeView:
    health: Health = field(default_factory=Health)
    heartbeat: float = 0.0  # the last renewal of its Lease; 0 without one


@dataclass(frozen=True, slots=True)
class OwnerStatus:
    """The gang's owner, as far as restarting goes."""

    suspends: bool = False  # a whole restart is a suspension, then a resumption
    needs_suspension: bool = False  # its controller would hold pods deleted without one against it
    marked: bool = False  # it carries our note that its suspension is ours
    paused: bool = False  # it is suspended, and by us
    stopped: bool = False  # its controller has acted on the suspension
    halted: bool = True  # it makes no more pods, or there is no way to ask for that
    resizable: bool = False
    full_size: int = 0  # its size before we shrank it
    fails: bool = False  # a spent budget fails it; a service is halted instead
    fails_first: bool = False  # its controller deletes a pod that ends before it has failed
    drops_pods: bool = False  # once it has failed, its controller deletes their owners
    failed: bool = False  # it has the condition Failed


@dataclass(frozen=True, slots=True)
class Situation:
    gang: Gang
    nodes: Mapping[str, NodeView]  # those of its pods; for a gang without fault labels, the failing
    owner: OwnerStatus = field(default_factory=OwnerStatus)
    evicted: Mapping[str, str] = field(default_factory=dict)  # pod UID -> cause, from live orders
    revoked: bool = False  # an order gives its reserved chips to another gang
    ordered_size: int = 0  # the number of pods that an order gives an elastic gang
    notice: float = 0.0  # the shortest that an order gives its pods, if any does
    awaited_until: float = 0.0  # the end of the cycle's reservation of the chips that it lacks
    braked: bool = False
    burst_until: float = 0.0  # nodes are failing in quick succession, so the brake may yet engage
    before: Gang | None = None  # the gang at the last decision, if this operator made it
    is_cordoned: Callable[[str], bool] = lambda _: False
    hung: bool = False  # for as long as its hang-timeout allows


@dataclass(frozen=True, slots=True)
class Suspend:
    pass


@dataclass(frozen=True, slots=True)
class Resume:
    pass


@dataclass(frozen=True, slots=True)
class Halt:
    """Stop a service until its owner starts it again."""


@dataclass(frozen=True, slots=True)
class Fail:
    """Make the job fail, in its kind's own terms."""


@dataclass(frozen=True, slots=True)
class End:
    """Stop a pod's containers, and keep the pod with its logs."""

    uid: str
    name: str


@dataclass(frozen=True, slots=True)
class Keep:
    """Make the workload an owner of these pods, so that they outlive their own controller."""

    uids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Resize:
    size: int
    full: int  # the size that its user gave it


@dataclass(frozen=True, slots=True)
class Delete:
    uid: str
    name: str
    grace: int | None = None  # seconds, if less than its own; 0 removes the object at once


@dataclass(frozen=True, slots=True)
class MarkFaulty:
    """Ask the workload's own operator to replace this pod."""

    uid: str
    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class GracefulExit:
    """Tell the training agent to stop, or that it need not."""

    on: bool


@dataclass(frozen=True, slots=True)
class Announce:
    """Tell the training agent that these pods, in rank order, now make up the job."""

    uids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class NameRanks:
    """Tell the elastic agent which chip ranks were lost."""

    ranks: tuple[int, ...]
    detected: float


# Every action can be repeated without harm.
Action = (
    Suspend
    | Resume
    | Halt
    | Fail
    | End
    | Keep
    | Resize
    | Delete
    | MarkFaulty
    | GracefulExit
    | Announce
    | NameRanks
)


@dataclass(frozen=True, slots=True)
class Notice:
    reason: str
    message: str
    warning: bool = True


@dataclass(frozen=True, slots=True)
class Decision:
    """Carry out `first`, persist `state`, then carry out `actions` in order."""

    state: GangState
    actions: tuple[Action, ...] = ()
    first: tuple[Action, ...] = ()  # urgent, or the new state no longer shows that they are owed
    notices: tuple[Notice, ...] = ()
    due: float | None = None  # when to decide again although nothing has changed
