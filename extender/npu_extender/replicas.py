"""Requests for a large job's independent replicas, without rebuilding the job for each one."""

import time
from dataclasses import dataclass, field, replace

from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import dig
from npu_core.options import OPTION_KEYS
from npu_core.plans import Member, Placement, Request
from npu_core.scheduling.requests import vacant_seats
from npu_core.workloads import Gang, Pod

LARGE = 32  # pods; a smaller job is cheap to rebuild
# Ranks are always exact. The rest of a request may lag by this much, as if the watch were slow.
SECONDS = 1.0


@dataclass
class _Series:
    request: Request
    traits: tuple[object, ...]
    until: float
    vacant: list[int]  # ranks, the lowest last
    seats: dict[str, int]  # the ranks of pods that are born with a seat
    given: dict[str, int] = field(default_factory=dict)  # by pod UID


class Replicas:
    """Copies the last request that was made the slow way, for pods just like its own."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._series: dict[str, _Series] = {}

    def follow(self, job: Gang, pod: Pod, request: Request, claimed: dict[str, Placement]) -> None:
        """Call with every request made from the whole job, since each may take a rank."""
        now = time.monotonic()
        self._series = {k: s for k, s in self._series.items() if k != job.id and s.until > now}
        if job.gang or len(job.pods) < LARGE or not job.owner or not pod.shape.resource:
            return
        if [member.key for member in request.members] != [pod.uid] or not self._is_plain(pod):
            return
        rank = request.members[0].rank
        vacant = {seat.rank for seat in vacant_seats(job, pod, claimed)} - {rank, -1}
        seats = {seat.key: seat.rank for seat in job.seats}
        self._series[job.id] = _Series(
            request, self._traits(pod), now + SECONDS, sorted(vacant)[::-1], seats, {pod.uid: rank}
        )

    def request(self, pod: Pod) -> Request | None:
        """None if the pod needs a look at its whole job."""
        series = self._series.get(self._mirror.gangs.job_of[pod.uid])
        if not series or time.monotonic() > series.until:
            return None
        if not self._is_plain(pod) or self._traits(pod) != series.traits:
            return None
        if seat := self._mirror.workloads.seat_of(pod):
            rank = series.seats.get(seat)
        else:
            if pod.uid not in series.given and series.vacant:
                series.given[pod.uid] = series.vacant.pop()
            rank = series.given.get(pod.uid)
        if rank is None:
            return None
        member = Member(pod.uid, rank, pod.shape, pod.labels)
        return replace(series.request, members=(member,), created=pod.created)

    def _is_plain(self, pod: Pod) -> bool:
        held = self._mirror.gangs.job_of[pod.uid] in self._mirror.inventory.holds
        return not (held or pod.problem or keys.RANK in pod.annotations)

    def _traits(self, pod: Pod) -> tuple[object, ...]:
        marks = [
            {key: source[key] for key in OPTION_KEYS.intersection(source)}
            for source in (pod.labels, pod.annotations)
        ]
        generation = dig(self._mirror.gangs.top_owner(pod), "metadata", "generation")
        return pod.owner, generation, pod.shape, pod.priority, marks
