"""The jobs that wait, in the order in which they should start."""

from collections.abc import Callable
from dataclasses import dataclass

from npu_cluster.cache.mirror import Mirror
from npu_core.nodes import Node
from npu_core.plans import Request
from npu_core.scheduling.requests import request_for
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Gang, Pod


def likeness(request: Request) -> int:
    """Equal for requests that the same cluster would refuse alike, holds aside."""
    members = request.members
    personal = request.placed or request.layout or any(m.shape.anti_affinity for m in members)
    return hash(
        (
            tuple((member.shape, member.refused) for member in members),
            request.npu_pods,
            request.options,
            request.namespace,
            (request.job, len(request.placed), *(m.rank for m in members)) if personal else (),
        )
    )


@dataclass(frozen=True, slots=True)
class Waiter:
    job: Gang
    pod: Pod  # the first that was refused
    request: Request
    likeness: int


class WaitingList:
    """Jobs with a pod that was refused, by kube-scheduler or by us."""

    def __init__(self, mirror: Mirror, refused: Callable[[Pod], bool]) -> None:
        self._mirror, self._refused = mirror, refused
        self._waiters: dict[str, Waiter] = {}
        self._order: list[Waiter] | None = None
        self._dirty = set(mirror.gangs.waiting)
        mirror.job_listeners.append(self.touch)

    def touch(self, job_id: str) -> None:
        if job_id in self._waiters or job_id in self._mirror.gangs.waiting:
            self._dirty.add(job_id)

    def __contains__(self, job_id: object) -> bool:
        return job_id in self._waiters

    def in_order(self, skip: Callable[[str], bool] = lambda _: False) -> list[Waiter]:
        """By priority, then age. Jobs to `skip` are not worth bringing up to date yet."""
        for job_id in [job_id for job_id in self._dirty if not skip(job_id)]:
            self._dirty.remove(job_id)
            before, waiter = self._waiters.pop(job_id, None), self._waiter(job_id)
            if waiter:
                self._waiters[job_id] = waiter
            if before or waiter:
                self._order = None
        if self._order is None:
            self._order = sorted(self._waiters.values(), key=lambda w: turn(w.request))
        return self._order

    def _waiter(self, job_id: str) -> Waiter | None:
        jobs = self._mirror.gangs
        refused = [pod for uid in jobs.waiting[job_id] if self._refused(pod := jobs.pods[uid])]
        if not refused or not self._mirror.workloads.ours(job := jobs[job_id]):
            return None
        if job.suspended or job.finished:
            return None
        pod = min(refused, key=lambda pod: (bool(pod.problem), pod.created, pod.name))
        request = request_for(job, pod, self._mirror.inventory.holds.get(job_id))
        return Waiter(job, pod, request, likeness(request))


def turn(request: Request) -> tuple[int, float, str]:
    return -request.priority, request.created, request.job


class Openings:
    """Counts the changes that could let a refused job fit."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._count = 0
        self._last = dict(mirror.nodes())
        mirror.inventory.rebuilt.append(self._rebuilt)

    def count(self) -> int:
        self._mirror.nodes()
        return self._count

    def _rebuilt(self, name: str, node: Node | None) -> None:
        before = self._last.pop(name, None)
        if node:
            self._last[name] = node
            self._count += not before or _opened(before, node)


def _opened(before: Node, after: Node) -> bool:
    def setting(node: Node) -> tuple[object, ...]:
        health = node.withheld, node.ready, node.sub_healthy, node.network_unhealthy, node.draining
        return health, node.holds, node.labels, node.taints, node.super_pod, node.switch, node.chips

    return (
        bool(after.free & ~before.free)
        or setting(before) != setting(after)
        or any(amount > before.room.get(name, 0) for name, amount in after.room.items())
        or (after.resource == DYNAMIC_VNPU and before.tenants != after.tenants)
    )
