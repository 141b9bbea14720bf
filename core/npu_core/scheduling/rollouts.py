"""Gets a LeaderWorkerSet's rolling update past a surge group that has no room.

The set marks as many old groups for replacement as `maxUnavailable` allows. But the StatefulSet
of its leaders replaces none while a higher one is pending, and on a full cluster that is for ever.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from npu_core.workloads import Gang, SchedulerRefusal

PATIENCE_SECONDS = 3.0  # for room that is being made already


@dataclass(frozen=True, slots=True)
class Update:
    """A LeaderWorkerSet in the middle of a rolling update."""

    groups: Mapping[int, Gang]  # those that have pods, by index
    partition: int  # its controller lets the groups from this index up be replaced
    revision: str  # that new leaders have


def group_to_replace(update: Update, now: float) -> Gang | None:
    """The highest old group that may go, if a new group above it lacks room."""
    if any(pod.terminating for gang in update.groups.values() for pod in gang.pods):
        return None
    stuck = False
    for index, gang in sorted(update.groups.items(), reverse=True):
        leader = next((pod for pod in gang.pods if gang.seat_of.get(pod.uid) == "leader/0"), None)
        if not leader or index < update.partition:
            return None
        if leader.labels.get("controller-revision-hash") != update.revision:
            return gang if stuck else None
        # Another old group's chips would not cure a bad label or a missing volume.
        curable = not (
            gang.problem or leader.problem or leader.scheduler_refusal > SchedulerRefusal.NONE
        )
        stuck |= curable and bool(leader.unschedulable) and now - leader.created > PATIENCE_SECONDS
    return None
