"""What the ledger holds.

Every entry has a key, and a later version replaces an earlier one with the same key. Writing an
entry twice therefore never counts it twice. An `end` of 0 means that it is still going on.
They are named tuples because a report reads up to a million of them.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

Key = tuple[object, ...]
Gap = tuple[float, float]  # from when until when no operator saw the cluster
WHOLE_NODE = -1
NO_NODE = "-"  # among the totals by node, the one for waits


class Use(StrEnum):
    CAPACITY = "capacity"  # the node has them
    BOUND = "bound"  # a pod has them
    RECOVERY = "recovery"  # kept for a gang that is coming back from a fault
    RESERVED = "reserved"  # kept for any other gang
    BOOKED = "booked"  # a queue's for the period of its booking, and no gang has them
    BROKEN = "broken"  # faulty or quarantined, and no pod has them
    CLOSED = "closed"  # healthy, on a node that takes no pods
    FAULT = "fault"  # one failure of a chip or a node, whoever has its chips
    BORROWED = "borrowed"  # a queue has this many above its share, of one kind if it names one


class Span(NamedTuple):
    """Some chips in one use, for a time."""

    use: Use
    start: float
    end: float = 0.0
    chips: float = 0.0  # a slice of a chip is a fraction
    node: str = ""
    hardware: str = ""
    gang: str = ""
    queue: str = ""
    pod: str = ""  # the end of its UID, which is enough on one node
    ids: tuple[int, ...] = ()  # which chips, for a pod or a chip's fault
    estimated: bool = False  # it ended unseen, while no operator ran
    user: str = ""  # in every entry, empty for the gang's namespace

    @property
    def key(self) -> Key:
        if self.pod:
            return self.node, self.pod
        if self.use is Use.BORROWED:
            return self.use, self.queue, self.hardware, self.start
        return self.use, self.node, self.gang, self.queue, self.ids, self.start


class Run(NamedTuple):
    """From a gang's first pod getting chips until its last gives them up."""

    gang: str
    name: str
    queue: str
    resource: str
    submitted: float
    priority: int = 0
    preemptible: bool = False
    time_limit: float = 0.0
    hardware: str = ""
    number: int = 0  # how many runs the gang had before
    start: float = 0.0
    end: float = 0.0
    chips: float = 0.0  # the most at one time
    outcome: str = ""  # one of OUTCOMES
    user: str = ""
    spares: int = 0

    @property
    def key(self) -> Key:
        return "run", self.gang, self.number, self.start


class Submission(NamedTuple):
    """A gang that had not run yet, from when it was seen to wait until it no longer did."""

    gang: str
    name: str
    queue: str
    user: str
    resource: str
    hardware: str  # empty unless only one kind suits it
    submitted: float
    priority: int
    preemptible: bool
    time_limit: float
    spares: int
    chips: float
    start: float
    end: float = 0.0

    @property
    def key(self) -> Key:
        return "submission", self.gang, self.start


class Usage(NamedTuple):
    """What Prometheus read of a gang's chips in a period that is over, in chip-seconds."""

    gang: str
    hardware: str
    queue: str
    user: str
    start: float
    end: float
    measured: float = 0.0  # these three as in `utilisation.Measure`
    busy: float = 0.0
    unused: float = 0.0

    @property
    def key(self) -> Key:
        return "usage", self.gang, self.hardware, self.start


# A run's outcome is the worst of its pods', and the worst comes last.
OUTCOMES = ("", "succeeded", "stopped", "failed")


class Interruption(NamedTuple):
    """An incident, from its detection until the gang ran again or never would."""

    gang: str
    name: str
    queue: str
    hardware: str
    cause: str
    fault: bool
    start: float
    end: float
    chips: float
    scope: str = "job"
    charged: bool = False
    restarted: bool = True
    deleted: float = 0.0
    placed: float = 0.0
    running: float = 0.0
    outcome: str = ""
    culprits: tuple[tuple[str, str, str, int, str], ...] = ()  # reason, pod, node, rank, detail
    omitted: int = 0
    user: str = ""

    @property
    def key(self) -> Key:
        return "interruption", self.gang, self.start

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(node for _, _, node, _, _ in self.culprits))


class Total(NamedTuple):
    """What is left of up to a day's entries once they are summarised.

    The day is summed twice: by node, and by namespace, queue and user. Both have the hardware.
    """

    start: float
    end: float
    node: str
    namespace: str
    queue: str
    hardware: str
    amounts: tuple[float, ...]  # the fields of `accounts.Amounts`
    user: str = ""

    @property
    def key(self) -> Key:
        return "total", self.start, self.node, self.namespace, self.queue, self.hardware, self.user


class Failures(NamedTuple):
    """How often a chip, or with WHOLE_NODE a node, failed in a period."""

    start: float
    end: float
    node: str
    chip: int
    times: float
    seconds: float

    @property
    def key(self) -> Key:
        return "failures", self.start, self.node, self.chip


Entry = Span | Run | Submission | Usage | Interruption | Total | Failures


class Ledger(NamedTuple):
    """Entries, and the period for which they are complete."""

    entries: list[Entry]
    since: float
    detailed_since: float  # before this there are only `Total` and `Failures`
    until: float
    gaps: tuple[Gap, ...] = ()


def latest(entries: Iterable[Entry]) -> list[Entry]:
    """The last version of each entry."""
    return list({entry.key: entry for entry in entries}.values())


def namespace_of(gang: str) -> str:
    return gang.partition("/")[0]
