"""Runs the scheduling cycle whenever something changes, and commits what it decides."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from npu_cluster.cache.mirror import Mirror
from npu_cluster.kube.api import ApiError
from npu_core.scheduling.changes import has_closed
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.decisions import Decisions, Start
from npu_core.scheduling.eligibility import pods_of
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.reasons import Reason
from npu_core.snapshot import Snapshot
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumptions
from npu_extender.line import Line
from npu_extender.placer import Placer

log = logging.getLogger(__name__)

SETTLE_SECONDS = 0.01  # a burst of changes costs one cycle
LONGEST_SETTLE_SECONDS = 0.1
# Some changes announce nothing, such as a gang that may be preempted again.
RESYNC_SECONDS = 2.0
# Unless chips have come free, a cycle is followed by a rest this many times as long.
REST_FACTOR = 8


class Loop:
    def __init__(
        self,
        mirror: Mirror,
        policy: SchedulingPolicy,
        line: Line,
        assumptions: Assumptions,
        placer: Placer,
        problem: Callable[[], str | None],
    ) -> None:
        """`problem` says why nothing may be decided now."""
        self._mirror, self._policy, self._problem = mirror, policy, problem
        self._line, self._assumptions, self._placer = line, assumptions, placer
        self.listeners: list[Callable[[Snapshot, Decisions], None]] = []
        self.nudge: Callable[[Pod], None] = lambda _: None
        self._wakeup = asyncio.Event()
        self._next_done = asyncio.Event()  # set when a cycle that has yet to begin is committed
        self._openings_seen = -1
        self._releases_seen = 0
        self._line_changed, self._awaited = True, False
        self._reasons: dict[str, Reason] = {}
        self._due = self._rested = 0.0
        self._settle = SETTLE_SECONDS
        mirror.job_listeners.append(self.wake)
        mirror.node_listeners.append(self.wake)

    def wake(self, _: object = None) -> None:
        self._wakeup.set()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            await asyncio.sleep(0 if self._awaited else self._settle)
            self._wakeup.clear()
            awaited, self._awaited = self._awaited, False
            done, self._next_done = self._next_done, asyncio.Event()
            try:
                if self._problem():
                    self._mirror.schedule.follow()
                    self._openings_seen = -1
                elif self._is_due(time.time()) or (awaited and self._line.asking):
                    with suppress(ApiError):  # the next tick tries again
                        await self.read_holds()
                        await self.run_once(time.time())
            except Exception:  # one gang must not stop the line for all
                log.exception("the scheduling cycle failed")
            finally:
                done.set()

    async def catch_up(self, gang_id: str | None) -> None:
        """Let the gangs in line have whatever has come free, before a newcomer can take it."""
        await self.read_holds()
        returning = gang_id in self._mirror.inventory.holds  # a fault never waits for the queue
        if not returning and self._is_behind(time.time()):
            await self.next_cycle()

    async def next_cycle(self) -> None:
        """Have a cycle run at once, and wait until it is committed."""
        done, self._awaited = self._next_done, True
        self.wake()
        await done.wait()

    def reason_for(self, gang_id: str) -> Reason | None:
        """Why the last cycle left the gang waiting, if it did."""
        return self._reasons.get(gang_id)

    async def read_holds(self) -> None:
        """Before freed chips go to anyone, see whether the operator has held them meanwhile."""
        if (releases := self._mirror.releases) != self._releases_seen:
            await self._mirror.refresh_holds()
            self._releases_seen = releases

    async def run_once(self, now: float) -> Decisions:
        started = time.monotonic()
        self._line.tick(now)
        snapshot = self._line.snapshots.take(now, self._assumptions.tentative())
        openings = self._placer.openings.count()
        self._line_changed = False
        memory = self._mirror.schedule.memory
        # In a thread, so that probes, binds and watches go on during a long search.
        decisions = await asyncio.to_thread(cycle, snapshot, memory, self._policy, now)
        rest = REST_FACTOR * (time.monotonic() - started)
        self._rested = now + rest
        self._due = min(decisions.due or float("inf"), now + max(RESYNC_SECONDS, 4 * rest))
        if not self._problem():
            current = self._placer.openings.count() == openings
            if self._commit(snapshot, decisions, now) and current:
                self._openings_seen = self._placer.openings.count()
            else:
                self._openings_seen = -1
                self.wake()
        return decisions

    def _is_behind(self, now: float) -> bool:
        """Whether something has opened up that the gangs in line have not been tried on."""
        began = time.thread_time()
        self._line.tick(now)
        self._line_changed |= self._line.snapshots.refresh(now)
        # Each pod of a large gang changes it, and each look at it costs as much as all its pods.
        rest = REST_FACTOR * (time.thread_time() - began)
        self._settle = min(max(SETTLE_SECONDS, rest), LONGEST_SETTLE_SECONDS)
        waiting = self._line.snapshots.waiting
        return bool(waiting) and self._placer.openings.count() != self._openings_seen

    def _is_due(self, now: float) -> bool:
        if self._is_behind(now):
            return True
        memory = self._mirror.schedule.memory
        # A queue's use must be seen to fall even while nobody waits.
        matters = self._line.snapshots.waiting or memory.reservations or memory.recent.current
        timely = self._line_changed or bool(matters and now >= self._due)
        return timely and now >= self._rested

    def _commit(self, snapshot: Snapshot, decisions: Decisions, now: float) -> bool:
        """False if the cluster has moved on so far that some start has to be decided again."""
        self._line_changed |= self._line.snapshots.refresh(now)
        # Judged before any is made, since each start changes its nodes.
        stands = [self._stands(start, snapshot) for start in decisions.starts]
        before, memory = self._mirror.schedule.memory, decisions.memory
        for start, good in zip(decisions.starts, stands, strict=True):
            gang_id = start.waiting.gang.id
            if good:
                self._start(start, now)
            elif kept := before.reservations.get(gang_id):
                memory = replace(memory, reservations={**memory.reservations, gang_id: kept})
        self._mirror.schedule.decide(memory)
        self._reasons = {wait.waiting.gang.id: wait.reason for wait in decisions.waits}
        for listener in self.listeners:
            listener(snapshot, decisions)
        return all(stands)

    def _stands(self, start: Start, snapshot: Snapshot) -> bool:
        planned, nodes = start.waiting, self._mirror.nodes()
        waiting = self._line.snapshots.waiting.get(planned.gang.id)
        if not waiting or waiting.obstacle or not start.displaces <= self._assumptions.tentative():
            return False
        slots = (self._assumptions.by_pod.get(each.member.key) for each in start.plan.placements)
        if any(slot and slot.assumption.committed for slot in slots):
            return False  # it is being bound as a member of its former gang
        same = waiting is planned or waiting.request == planned.request
        return same and not any(
            each.node not in nodes or has_closed(snapshot.nodes[each.node], nodes[each.node])
            for each in start.plan.placements
        )

    def _start(self, start: Start, now: float) -> None:
        gang, request = start.waiting.gang, start.waiting.request
        for other in start.displaces:
            if assumption := self._assumptions.gang_of(other):
                self._line.backoff.failed(other, frozenset(), now)
                self._assumptions.drop(assumption, "the gang is incomplete, and another is ready")
        pods = pods_of(gang, request)
        if strangers := [pod for pod in pods if pod.scheduler not in self._line.schedulers]:
            for pod in strangers:
                self._line.note_nudge(pod)
                self.nudge(pod)
            self.wake()
        else:
            self._placer.assume(request, start.plan, now)
            self._line.snapshots.touch(gang.id)
