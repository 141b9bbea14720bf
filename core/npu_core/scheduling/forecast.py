"""When each waiting gang will start, found by running the cycle forward.

Every gang is taken to run for its whole time limit, one without a limit for ever, and nothing
new to arrive. Gangs mostly end sooner, so an estimate is a late bound rather than a best guess.
"""

import heapq
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from npu_core.orders import EvictionOrder
from npu_core.scheduling.eligibility import request_signature
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.playback import Playback
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.requests import restart_request, what_if
from npu_core.snapshot import Running, Snapshot, Waiting
from npu_core.workloads import LEAST_GRACE

# Cycles times the nodes and gangs that each looks at: a second or two of work.
WORK = 2_000_000
FIXED_WORK = 200  # what a cycle costs however small the cluster is
CLASS_WORK = 10


@dataclass(frozen=True, slots=True)
class Forecast:
    starts: Mapping[str, float] = field(default_factory=dict)  # by gang id; absent if unknown
    complete: bool = True  # False: it ran out of work, so the absent ones may merely be far back
    doubted: frozenset[str] = frozenset()  # gangs that free chips alone may not start
    evictions: tuple[EvictionOrder, ...] = ()  # all that it took


def forecast(
    snapshot: Snapshot,
    memory: Memory,
    policy: SchedulingPolicy,
    now: float,
    until_started: Collection[str] | None = None,
    work: int = WORK,
) -> Forecast:
    """It stops as soon as it knows of the gangs in `until_started`, or of all."""
    hopeful = {
        each.gang.id: replace(each, request=what_if(each.request), vetted=True)
        for each in reversed(list(snapshot.waiting))
        if not (each.cannot_start or each.doubted) and each.gang.id not in memory.refused
    }
    wanted = set(hopeful)
    doubted = frozenset(each.gang.id for each in snapshot.waiting if each.doubted)
    wanted &= wanted if until_started is None else set(until_started)
    future = _Future(
        replace(snapshot, waiting=hopeful.values(), tentative=frozenset()), memory, policy, now
    )
    while not wanted <= future.starts.keys() and future.now < math.inf:
        work -= FIXED_WORK + len(snapshot.nodes) + len(future.cluster.running)
        work -= CLASS_WORK * len(future.cluster.waiting.classes)
        if work < 0:
            break
        future.step()
    return Forecast(future.starts, work >= 0, doubted, tuple(future.evictions))


class _Future:
    def __init__(
        self, snapshot: Snapshot, memory: Memory, policy: SchedulingPolicy, now: float
    ) -> None:
        self.cluster, self._policy, self.now = Playback(snapshot, memory, policy), policy, now
        self.starts: dict[str, float] = {}
        self._asked = {each.gang.id: each for each in snapshot.waiting}
        # When which pods of a gang are gone, with the start of the run that this is about.
        self._ends: list[tuple[float, str, tuple[str, ...], float]] = []
        self._evicted: dict[str, Running] = {}
        self.evictions: list[EvictionOrder] = []
        self._moved = now
        for running in snapshot.running.values():
            if now < running.ends < math.inf and running.gang:
                self._end(running.ends, running.gang.id, running.pods, running.started)
        for time in (
            each for booking in snapshot.bookings for each in (booking.start, booking.end)
        ):
            if time > now:
                self._end(time, "", ())  # nothing ends, but it is worth a cycle
        for name, node in self.cluster.nodes.items():
            if node.draining:
                self.cluster.nodes[name] = replace(node, free=node.free | node.draining, draining=0)
            for tenant in (each for each in node.tenants if each.terminating):
                gone = min(max(tenant.stops_by, now + LEAST_GRACE), now + policy.grace_seconds)
                self._end(gone, tenant.job, (tenant.key,))

    def step(self) -> None:
        cluster, now = self.cluster, self.now
        for ended in [each for each in cluster.snapshot.returning.values() if each.until <= now]:
            cluster.reserve(ended.holder, None)
        decisions = cluster.decide(now)
        for gang in (start.waiting.gang for start in decisions.starts):
            if gang.id not in self.starts:
                self.starts[gang.id] = self._moved = now
            if gang.time_limit:
                self._end(now + gang.time_limit, gang.id, (), now)
        for order in decisions.memory.orders:
            if running := order.pods and cluster.running.get(order.gang):
                cluster.stop(order.gang)
                self._evicted[order.gang] = running
            lone = filter(None, [cluster.running.pop(pod, None) for pod in order.pods])
            if victim := running or next(lone, None):
                self.evictions.append(order)
                self._end(now + self._grace_of(victim), order.gang, order.pods)
        self._advance(decisions.due)

    def _grace_of(self, victim: Running) -> float:
        """An evicted pod gets its own grace period, up to `graceOverTime`."""
        most, pods = self._policy.grace_seconds, victim.gang.pods if victim.gang else ()
        return min(max((max(pod.grace, LEAST_GRACE) for pod in pods), default=most), most)

    def _advance(self, due: float | None) -> None:
        # With nothing left to end, only a timer that is near can start anything.
        near = self._moved + self._policy.turn_seconds + self._policy.hold_seconds
        timers = [due or math.inf, *(r.until for r in self.cluster.snapshot.returning.values())]
        timer = min(timers) if self._ends or min(timers) <= near else math.inf
        self.now = min(timer, self._ends[0][0] if self._ends else math.inf)
        while self._ends and self._ends[0][0] <= self.now:
            _, gang, pods, started = heapq.heappop(self._ends)
            running = self.cluster.running.get(gang)
            if started == -math.inf:
                self._remove(gang, pods)
            elif running and running.started == started:
                self.cluster.leave(gang, pods)
                self._moved = self.now

    def _remove(self, gang: str, pods: tuple[str, ...]) -> None:
        """Pods that were terminating are gone. If they were evicted, their gang queues again."""
        survivors = self.cluster.running.get(gang)
        self.cluster.leave(gang, pods)
        if survivors:
            self.cluster.running[gang] = survivors
        evicted = self._evicted.pop(gang, None)
        if evicted and evicted.gang and gang not in self.cluster.waiting.by_id:
            if gang not in self._asked and evicted.gang.owner:
                request = restart_request(evicted.gang, evicted.gang.bound)
                self._asked[gang] = Waiting(evicted.gang, request, request_signature(request), 0)
            if gang in self._asked:
                self.cluster.join(self._asked[gang])

    def _end(
        self, time: float, gang: str, pods: tuple[str, ...], started: float = -math.inf
    ) -> None:
        heapq.heappush(self._ends, (time, gang, pods, started))
