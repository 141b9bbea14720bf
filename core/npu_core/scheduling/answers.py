"""What the cycle decided, in the words and figures that people are shown."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Wait
from npu_core.scheduling.forecast import Forecast
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.notes import Note
from npu_core.scheduling.queues.accounts import Accounts
from npu_core.scheduling.queues.shares import Shares
from npu_core.scheduling.queues.tree import ROOT, Queue, QueueTree, chips_in
from npu_core.scheduling.wording import describe_estimate, describe_wait, next_minute
from npu_core.snapshot import Waiting

MOST_LISTED = 5000
MOST_OF_A_NAMESPACE = 2000  # so that one tenant's flood leaves room for the others' jobs


@dataclass(frozen=True, slots=True)
class Answer:
    """Why one gang waits, and until when. Only `detail` may name another namespace's objects."""

    gang: str
    name: str
    queue: str
    priority: int
    chips: int | float
    time_limit: float
    since: float
    reason: str
    position: int = 0  # from 1
    detail: str = ""  # the reason for an administrator, if that says more
    estimate: str = ""  # in words; empty unless the gang needs only its turn
    start: float | None = None
    advice: str = ""


@dataclass(frozen=True, slots=True)
class BookingAnswer:
    name: str
    start: float
    end: float
    nodes: tuple[str, ...]
    chips: int
    risk: str = ""


@dataclass(frozen=True, slots=True)
class QueueAnswer:
    name: str
    parent: str
    state: str  # open, closed or detached
    weight: int
    priority: int
    resources: Mapping[str, Mapping[str, int | float | None]]  # its figures, by resource
    ceilings: Mapping[str, Mapping[str, int | float]]  # its capability and use of CPU or memory
    # Its figures again: by hardware kind where a resource has several, and by pool.
    pools: Mapping[str, Mapping[str, int | float | None]] = field(default_factory=dict)
    bookings: tuple[BookingAnswer, ...] = ()
    limits: Mapping[str, float] = field(default_factory=dict)  # its settings that are times
    confined_to: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Answers:
    decided: float = field(default=0.0, compare=False)  # when any of the rest last changed
    waiting: tuple[Answer, ...] = ()
    queues: tuple[QueueAnswer, ...] = ()  # parents before their children
    notes: Mapping[str, tuple[Note, ...]] = field(default_factory=dict)  # by gang, oldest first
    notes_since: float = 0.0  # every start since then that passed another gang has its note
    estimating: bool = False  # some of the waiting gangs are about to get an estimate


@dataclass(frozen=True, slots=True)
class Prospects:
    """What takes long to work out about the waiting gangs, and so may lag the cycle."""

    forecast: Forecast = field(default_factory=Forecast)
    advice: Mapping[str, str] = field(default_factory=dict)
    covered: frozenset[str] = frozenset()  # the gangs that were waiting then

    def estimate(self, wait: Wait) -> str:
        gang = wait.waiting.gang.id
        known = gang in self.covered and reasons.is_in_line(wait.reason)
        return describe_estimate(self.forecast, gang) if known else ""


def answer_for(waiting: Waiting, tree: QueueTree, reason: str) -> Answer:
    gang, queue = waiting.gang, tree.resolve(waiting.queue, waiting.gang.namespace)
    facts = gang.priority, plain(waiting.chips), gang.time_limit, waiting.since
    return Answer(gang.id, gang.name, queue, *facts, reason)


def line_of(waits: Sequence[Wait], tree: QueueTree, prospects: Prospects) -> tuple[Answer, ...]:
    """Gangs that need more than their turn come last."""
    line: list[Answer] = []
    listed: Counter[str] = Counter()
    for position, wait in enumerate(
        sorted(waits, key=lambda w: not reasons.is_in_line(w.reason)), 1
    ):
        gang = wait.waiting.gang
        listed[gang.namespace] += 1
        if listed[gang.namespace] > MOST_OF_A_NAMESPACE or len(line) >= MOST_LISTED:
            continue
        reason, estimate = describe_wait(wait), prospects.estimate(wait)
        detail = describe_wait(wait, private=False) if getattr(wait.reason, "budgets", ()) else ""
        start = prospects.forecast.starts.get(gang.id) if estimate else None
        line.append(
            replace(
                answer_for(wait.waiting, tree, reason),
                position=position,
                detail="" if detail == reason else detail,
                estimate=estimate,
                start=None if start is None else next_minute(start),
                advice=prospects.advice.get(gang.id, "")
                if isinstance(wait.reason, reasons.Blocked)
                else "",
            )
        )
    return tuple(line)


def queues_of(accounts: Accounts, waits: Iterable[Wait], memory: Memory) -> tuple[QueueAnswer, ...]:
    """`accounts` must not have been told of the waiting gangs yet."""
    for each in waits:
        accounts.want(each.waiting, 1, each.suitable)
    tree, sorts = accounts.tree, accounts.allocations.sorts
    kinds = Counter(resource for resource, _ in {(sort.resource, sort.kind) for sort in sorts})
    apart = {p for sort in sorts for p in sort.pools if p != sort.kind or kinds[sort.resource] > 1}
    pools = sorted(apart | tree.named_pools)
    # Queues whose parent is missing come last.
    names = sorted(tree.queues, key=lambda name: tree.lineage.get(name, (name, "~"))[::-1])
    return tuple(_queue(name, accounts, pools, memory) for name in names if name != ROOT)


def _queue(name: str, accounts: Accounts, pools: Sequence[str], memory: Memory) -> QueueAnswer:
    tree = accounts.tree
    queue, lineage = tree.queues[name], tree.lineage.get(name, ())
    closed = any(tree.queues[each].closed for each in lineage)
    resources, in_pools = (
        {key: _figures(queue, accounts[key]) for key in each if lineage}
        for each in (accounts.resources, pools)
    )
    ceilings = {
        resource: {"capability": most, "used": plain(accounts[resource].used[name])}
        for resource, most in queue.capability.items()
        if resource in tree.host_limits
    }
    bookings = tuple(
        BookingAnswer(
            *(each.holder, each.since, each.until, tuple(sorted(each.chips))),
            sum(mask.bit_count() for mask in each.chips.values()),
            memory.at_risk.get(each.holder, ""),
        )
        for each in sorted(memory.bookings.values(), key=lambda each: (each.since, each.holder))
        if tree.existing(each.queue) == name
    )
    times = {
        "defaultTimeLimit": queue.default_time_limit,
        "maxTimeLimit": queue.max_time_limit,
        "idleTimeout": queue.idle_timeout,
    }
    limits = {setting: seconds for setting, seconds in times.items() if seconds}
    state = "detached" if not lineage else "closed" if closed else "open"
    return QueueAnswer(
        name,
        queue.parent,
        state,
        queue.weight,
        queue.priority,
        resources,
        ceilings,
        in_pools,
        bookings,
        limits,
        queue.pools,
    )


def _figures(queue: Queue, shares: Shares) -> dict[str, int | float | None]:
    name, key = queue.name, shares.key
    guarantee = chips_in(queue.guarantee, key)
    return {
        "deserved": chips_in(queue.deserved, key),
        "guarantee": shares.housed.get(name) if guarantee is None else guarantee,
        "capability": chips_in(queue.capability, key),
        "perUser": chips_in(queue.per_user, key),
        "share": plain(shares.entitled[name]),
        "used": plain(shares.used[name]),
        "borrowed": plain(shares.borrowed(name)),
        "wanted": plain(shares.waiting[name]),
    }


def plain(chips: float) -> float:
    return math.floor(chips) if chips == math.floor(chips) else round(chips, 1)
