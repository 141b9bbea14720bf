"""A what-if: what the cycle would decide now, worked out from what the cluster holds."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from npu_cluster.cache.answers import why_unjudged
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.snapshots import Snapshots
from npu_core.scheduling.advice import advise
from npu_core.scheduling.answers import Answers, Prospects, answer_for, line_of, queues_of
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.decisions import Decisions, Start, Wait
from npu_core.scheduling.forecast import forecast
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues.accounts import accounts_of
from npu_core.snapshot import MoveRequest, Snapshot, Waiting


@dataclass(frozen=True)
class Outlook:
    snapshot: Snapshot
    policy: SchedulingPolicy
    decisions: Decisions
    memory: Memory  # as stored, and so from before the decisions
    now: float
    # The gangs to advise and to estimate. With None, all are estimated and none is advised.
    focus: Collection[str] | None = None

    @cached_property
    def prospects(self) -> Prospects:
        snapshot, waits = self.snapshot, self.decisions.waits
        asked = [wait for wait in waits if wait.waiting.gang.id in (self.focus or ())]
        return Prospects(
            forecast(snapshot, self.memory, self.policy, self.now, self.focus),
            advise(snapshot, self.decisions, asked, self.policy.placement, most=20),
            frozenset(wait.waiting.gang.id for wait in waits),
        )

    @property
    def line(self) -> list[Start | Wait]:
        return [*self.decisions.starts, *self.decisions.waits]

    def answers(self) -> Answers:
        """In the form that the extender publishes. Gangs that could start come first."""
        tree, starts = self.snapshot.queues, self.decisions.starts
        starting = (
            replace(
                answer_for(
                    each.waiting, tree, f"There are NPUs for it. {why_unjudged(each.waiting)}"
                ),
                position=position,
                start=None if each.waiting.doubted else self.now,
            )
            for position, each in enumerate(starts, 1)
        )
        line = line_of(self.decisions.waits, tree, self.prospects)
        behind = (replace(each, position=each.position + len(starts)) for each in line)
        accounts = accounts_of(self.snapshot, self.decisions.memory.all_kept())
        accounts.homes = self.decisions.memory.homes
        for start in starts:
            accounts.want(start.waiting, 1, frozenset(start.plan.chips))
        queues = queues_of(accounts, self.decisions.waits, self.decisions.memory)
        return Answers(self.now, (*starting, *behind), queues, notes_since=self.now)


def outlook(
    cache: ClusterCache, imagined: Sequence[Waiting] = (), moves: Iterable[MoveRequest] = ()
) -> Outlook:
    snapshots, policy, now = Snapshots(cache), cache.policy, cache.clock.now()
    snapshot = snapshots.take(now, moves=list(moves), imagined=imagined)
    snapshots.close()
    memory, ids = replace(cache.schedule.memory, refused_moves={}), {w.gang.id for w in imagined}
    return Outlook(snapshot, policy, cycle(snapshot, memory, policy, now), memory, now, ids or None)
