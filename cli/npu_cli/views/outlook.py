"""What the extender's cycle would decide now, worked out from what is stored in the cluster."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.snapshots import Snapshots
from npu_cluster.settings import Settings
from npu_cluster.settings.scheduling import scheduling_policy
from npu_core.nodes import Node
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.decisions import Decisions, Start, Wait
from npu_core.scheduling.eligibility import pods_of
from npu_core.scheduling.forecast import Forecast, forecast
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.reasons import is_in_line
from npu_core.scheduling.wording import describe_estimate, describe_wait
from npu_core.snapshot import MoveRequest, Snapshot, Transaction, Waiting


@dataclass(frozen=True)
class Outlook:
    snapshot: Snapshot
    policy: SchedulingPolicy
    decisions: Decisions
    memory: Memory  # as stored, and so from before the decisions
    now: float
    focus: Collection[str] | None = None  # the gangs whose start times are wanted, if not all

    @cached_property
    def forecast(self) -> Forecast:
        return forecast(self.snapshot, self.memory, self.policy, self.now, self.focus)

    def estimate(self, decision: Start | Wait | None) -> str:
        """In words. Empty for a gang that does not wait for its turn."""
        if isinstance(decision, Wait) and is_in_line(decision.reason):
            return describe_estimate(self.forecast, decision.waiting.gang.id)
        return ""

    @property
    def line(self) -> list[Start | Wait]:
        return [*self.decisions.starts, *self.decisions.waits]

    def nodes_after(self) -> dict[str, Node]:
        """The nodes once the gangs that can start have, with the reservations that then stand."""
        transaction = Transaction(self.snapshot)
        for start in self.decisions.starts:
            transaction.assume(start.request, start.plan)
        return transaction.nodes


def outlook(
    cache: ClusterCache,
    settings: Settings,
    imagined: Sequence[Waiting] = (),
    moves: Iterable[MoveRequest] = (),
) -> Outlook:
    """`imagined` gangs do not exist. They join the line in place of any entry with their id."""
    snapshots, policy, now = Snapshots(cache), scheduling_policy(settings), cache.clock.now()
    snapshot = snapshots.take(now, moves=list(moves))
    snapshots.close()
    ids = {each.gang.id for each in imagined}
    real = (each for each in snapshot.waiting if each.gang.id not in ids)
    snapshot = replace(snapshot, waiting=(*real, *imagined))
    memory = replace(cache.schedule.memory, refused_moves={})
    return Outlook(snapshot, policy, cycle(snapshot, memory, policy, now), memory, now, ids or None)


def why_waiting(decision: Start | Wait) -> str:
    if isinstance(decision, Wait):
        return describe_wait(decision, private=False)
    pod = pods_of(decision.waiting.gang, decision.waiting.request)[0]
    if pod.unschedulable:
        return f"There are NPUs for it now. kube-scheduler last said: {pod.unschedulable}"
    return f"There are NPUs for it, but scheduler {pod.scheduler!r} has not placed it yet."
