"""What the extender's cycle would decide now, worked out from what is stored in the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from npu_cluster.cache.mirror import Mirror
from npu_cluster.cache.snapshots import Snapshots
from npu_cluster.settings import Settings
from npu_cluster.settings.scheduling import scheduling_policy
from npu_core.nodes import Node
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.decisions import Decisions, Start, Wait
from npu_core.scheduling.eligibility import pods_of
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.wording import describe_wait
from npu_core.snapshot import Snapshot, Transaction, Waiting


@dataclass(frozen=True)
class Outlook:
    snapshot: Snapshot
    policy: SchedulingPolicy
    decisions: Decisions

    @property
    def line(self) -> list[Start | Wait]:
        return [*self.decisions.starts, *self.decisions.waits]

    def nodes_after(self) -> dict[str, Node]:
        """The nodes once the gangs that can start have, with the reservations that then stand."""
        transaction = Transaction(self.snapshot)
        for start in self.decisions.starts:
            transaction.assume(start.waiting.request, start.plan)
        return transaction.nodes


def outlook(
    mirror: Mirror, settings: Settings, now: float, imagined: Sequence[Waiting] = ()
) -> Outlook:
    """`imagined` gangs do not exist. They join the line in place of any entry with their id."""
    snapshots, policy = Snapshots(mirror), scheduling_policy(settings)
    snapshot = snapshots.take(now)
    snapshots.close()
    ids = {each.gang.id for each in imagined}
    real = (each for each in snapshot.waiting if each.gang.id not in ids)
    snapshot = replace(snapshot, waiting=(*real, *imagined))
    return Outlook(snapshot, policy, cycle(snapshot, mirror.schedule.memory, policy, now))


def why_waiting(decision: Start | Wait) -> str:
    if isinstance(decision, Wait):
        return describe_wait(decision)
    pod = pods_of(decision.waiting.gang, decision.waiting.request)[0]
    if pod.unschedulable:
        return f"There are NPUs for it now. kube-scheduler last said: {pod.unschedulable}"
    return f"There are NPUs for it, but scheduler {pod.scheduler!r} has not placed it yet."
