"""Why a gang started when it did, was passed, or was evicted. The cycle's reasons do not last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from npu_core.options import quoted
from npu_core.orders import IDLE, OVERRAN, PREEMPTED, RECLAIMED, EvictionOrder
from npu_core.placement.reasons import counted
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Start, Wait
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.queues.accounts import Accounts
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.snapshot import Running, Waiting
from npu_core.workloads import Gang

NAMED = 3
Kind = Literal["started", "passed", "evicted", "put first"]
Namer = Callable[[Waiting], str]


@dataclass(frozen=True, slots=True)
class Note:
    time: float
    kind: Kind
    text: str  # it names no job of another namespace
    detail: str = ""  # the text for an administrator, if that names more


def _note(
    reader: Gang, kind: Kind, now: float, tree: QueueTree, say: Callable[[Namer], str]
) -> Note:
    def openly(other: Waiting) -> str:
        return f"{other.gang.namespace}/{other.gang.name}"

    def privately(other: Waiting) -> str:
        if other.gang.namespace == reader.namespace:
            return openly(other)
        queue = tree.charged(other.queue, other.gang.namespace)
        return f"a job of queue {quoted(queue)}" if tree.defined else "a job of another namespace"

    text, detail = say(privately), say(openly)
    return Note(now, kind, text, "" if detail == text else detail)


def rule_for_passing(start: Start, passed: Wait, tree: QueueTree, memory: Memory) -> str:
    """Why the gang that starts went before one that had waited longer."""
    first, second = start.waiting, passed.waiting
    mine, theirs = (tree.charged(each.queue, each.gang.namespace) for each in (first, second))
    if memory.loans.get(first.gang.id) == second.gang.id:
        terms = "is preemptible" if first.gang.preemptible else "ends before they are needed"
        return f"a job may borrow NPUs that are kept for another if it {terms}"
    if isinstance(passed.reason, reasons.AtCeiling):
        return f"queue {quoted(passed.reason.ceiling.queue)} was at its ceiling"
    if start.turn > passed.turn:
        return "the job that started fitted where the other did not"
    if first.admitted_to or first.request.layout or first.request.placed:
        return "a job that is coming back goes first"
    if first.top:
        return "an administrator put the job that started first in line"
    if mine != theirs:
        ranked = tree.queues[mine].priority > tree.queues[theirs].priority
        why = "has a higher priority" if ranked else "had had less of its share"
        return f"queue {quoted(mine)} {why} than queue {quoted(theirs)}"
    if first.request.priority > second.request.priority:
        return f"priority {first.request.priority} goes before {second.request.priority}"
    if second.gang.id in memory.turns:
        return "a job that has had a turn goes to the back"
    return "the queue's order puts short jobs first"


def start_note(
    start: Start, passed: Sequence[Wait], count: int, rule: str, tree: QueueTree, now: float
) -> Note:
    """`passed` are the first of the `count` gangs that it passed, and `rule` is for the first."""

    def say(name: Namer) -> str:
        names = ", ".join(dict.fromkeys(name(each.waiting) for each in passed[:NAMED]))
        more = ", ..." if count > NAMED else ""
        return f"It started before {counted(count, 'older job')} ({names}{more}): {rule}."

    return _note(start.waiting.gang, "started", now, tree, say)


def passed_note(start: Start, passed: Wait, rule: str, tree: QueueTree, now: float) -> Note:
    def say(name: Namer) -> str:
        return f"It was passed by {name(start.waiting)}: {rule}."

    return _note(passed.waiting.gang, "passed", now, tree, say)


def eviction_note(
    order: EvictionOrder, victim: Running, taker: Waiting, accounts: Accounts, now: float
) -> Note:
    """`accounts` are those from before the eviction."""
    assert victim.gang
    rule = _rule_for_evicting(order.cause, victim, taker, accounts)

    def say(name: Namer) -> str:
        return f"It was evicted for {name(taker)}: {rule}."

    return _note(victim.gang, "evicted", now, accounts.tree, say)


def _rule_for_evicting(cause: str, victim: Running, taker: Waiting, accounts: Accounts) -> str:
    if cause == PREEMPTED:
        return f"priority {taker.request.priority} preempts priority {victim.priority}"
    if cause == OVERRAN:
        return "it had run past its time limit"
    if cause == IDLE:
        return "it had left all its NPUs unused for its queue's idleTimeout"
    if cause != RECLAIMED:
        if taker.admitted_to or taker.request.layout:
            return "it is preemptible, and a job that is coming back goes first"
        return "it is preemptible, and had had its turn or borrowed NPUs kept for others"
    claimant, lender = accounts.queue_of(taker), accounts.queue_of_running(victim)
    pools = (accounts[pool] for pool in accounts.limited_pools if accounts.amount_of(victim, pool))
    owing = (each for each in pools if each.used[claimant] < each.owed[claimant])
    shares = next(owing, accounts[victim.resource])
    where = f" on {shares.key}" if shares.key != victim.resource else ""

    def standing(queue: str) -> str:
        return f"{shares.used[queue]:g} NPUs{where} of its share of {shares.entitled[queue]:.4g}"

    return (
        f"queue {quoted(claimant)} reclaimed its NPUs. That queue used {standing(claimant)}, "
        f"and queue {quoted(lender)} {standing(lender)}"
    )
