"""Runs the scheduling cycle whenever something changes, and commits what it decides."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.moves import MoveRequests
from npu_core.plans import Plan, Request
from npu_core.scheduling.commit import why_lapsed
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.decisions import Decisions, Move, Start
from npu_core.scheduling.eligibility import pods_of
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.queues.ceilings import Ceilings
from npu_core.scheduling.reasons import NoRoom, Reason
from npu_core.scheduling.requests import restart_request
from npu_core.snapshot import Snapshot
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumptions
from npu_extender.keeper import Keeper
from npu_extender.newcomers import Newcomers
from npu_extender.waiting import WaitingList

log = logging.getLogger(__name__)

SETTLE_SECONDS = 0.01  # a burst of changes costs one cycle
LONGEST_SETTLE_SECONDS = 0.1
# Some changes announce nothing, such as a gang that may be preempted again.
RESYNC_SECONDS = 2.0
# Unless chips have come free, a cycle is followed by a pause this many times as long.
PAUSE_FACTOR = 8


class Loop:
    def __init__(
        self,
        cache: ClusterCache,
        waiting: WaitingList,
        assumptions: Assumptions,
        newcomers: Newcomers,
        keeper: Keeper,
        not_ready_reason: Callable[[], str | None],
    ) -> None:
        self._cache, self._not_ready_reason = cache, not_ready_reason
        self._waiting, self._assumptions, self._newcomers = waiting, assumptions, newcomers
        self._keeper, self._moves = keeper, MoveRequests(cache)
        self.listeners: list[Callable[[Snapshot, Decisions], None]] = []
        self.nudge: Callable[[Pod], None] = lambda _: None
        # Names the gangs whose Bindings would be denied, of those that the new memory favours.
        self.denied: Callable[[Memory, Memory], Awaitable[Sequence[str]]] | None = None
        self.idle: Callable[[], frozenset[str]] = frozenset
        self._decided_under: tuple[object, ...] = ()  # the `_rules` of the last cycle
        self._wakeup = asyncio.Event()
        self._next_done = asyncio.Event()  # set when a cycle that has yet to begin is committed
        # The count of openings on which every waiting gang has been tried. None: try them again.
        self._tried_on: int | None = None
        self._waiting_changed, self._awaited = True, False
        self._reasons: dict[str, Reason] = {}
        self._due = self._paused_until = 0.0
        self._settle = SETTLE_SECONDS
        cache.gang_listeners.append(self.wake)
        cache.node_listeners.append(self.wake)
        cache.settings_listeners.append(self._rules_changed)
        cache.steering.listeners.append(self._rules_changed)
        cache.steering.listeners.append(self._recall_starts)

    def _rules_changed(self) -> None:
        self._tried_on, self._waiting_changed = None, True
        self.wake()

    def _recall_starts(self) -> None:
        """A pause also holds for gangs that have a plan, and still wait for kube-scheduler."""
        if self._cache.steering.current.pause:
            for assumption in self._assumptions:
                if not (assumption.committed or assumption.request.placed):
                    self._assumptions.drop(assumption, "scheduling is paused")

    def wake(self, _: object = None) -> None:
        self._wakeup.set()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            await asyncio.sleep(0 if self._awaited else self._settle)
            self._wakeup.clear()
            done, self._next_done, self._awaited = self._next_done, asyncio.Event(), False
            try:
                await self._turn()
            except Exception:  # one gang must not stop the line for all
                log.exception("the scheduling cycle failed")
            finally:
                done.set()

    async def catch_up(self, gang_id: str | None) -> None:
        """Let the waiting gangs have whatever has come free, before a newcomer can take it."""
        self._refresh(self._cache.clock.now())
        # A gang that is coming back goes first anyway.
        if gang_id not in self._cache.reservations.returning and self._is_behind():
            done, self._awaited = self._next_done, True
            self.wake()
            await done.wait()

    def reason_for(self, gang_id: str) -> Reason | None:
        """Why the last cycle left the gang waiting, if it did."""
        return self._reasons.get(gang_id)

    def lacks_room(self, gang_id: str) -> NoRoom | None:
        """That reason, if it is a want of room. A gang that is coming back is always tried anew."""
        reason = self._reasons.get(gang_id)
        returning = gang_id in self._cache.reservations.returning
        return reason if isinstance(reason, NoRoom) and not returning else None

    async def _turn(self) -> None:
        if self._not_ready_reason():
            self._cache.schedule.follow()
            self._tried_on = None
            return
        now = self._cache.clock.now()
        self._keeper.release_unneeded(self.reason_for, now)
        if (idle := self.idle()) != self._cache.schedule.current.idle:
            self._cache.schedule.decide(idle=idle)
            self._waiting_changed = True
        self._refresh(now)
        timely = self._waiting_changed or self._moves.changed or now >= self._due
        if self._is_behind() or (timely and now >= self._paused_until):
            await self.run_once(now)

    async def run_once(self, now: float) -> None:
        started, memory = time.monotonic(), self._cache.schedule.memory
        self._refresh(now)
        waiting, self._waiting_changed = self._waiting.snapshots.waiting, False
        moves = self._moves.take(waiting.values(), now)
        self._due = now + RESYNC_SECONDS
        # A queue's use must be seen to change even while nobody waits.
        remembers = memory.reservations or memory.orders or memory.refused_moves or self._reasons
        spares = self._waiting.snapshots.spares.take(now) or memory.spares
        steering, rules = self._cache.steering.current, self._rules()
        kept = spares or memory.bookings or rules != self._decided_under
        if not (waiting or moves or remembers or kept or self._use_has_changed(memory)):
            return
        snapshot = self._waiting.snapshots.take(now, self._assumptions.tentative(), moves)
        openings, policy = self._openings(), self._cache.policy
        # In a thread, so that probes, binds and watches go on during a long search.
        decisions = await asyncio.to_thread(cycle, snapshot, memory, policy, now)
        pause = PAUSE_FACTOR * (time.monotonic() - started)
        self._paused_until = now + pause
        self._due = min(decisions.due or math.inf, now + max(RESYNC_SECONDS, 4 * pause))
        if self.denied and (denied := await self.denied(memory, decisions.memory)):
            self._decide_again(denied)
            return
        # Nothing is started or evicted under settings or orders that have been replaced meanwhile.
        same = policy is self._cache.policy and steering is self._cache.steering.current
        if same and not self._not_ready_reason():
            self._decided_under = rules
            self._refresh(self._cache.clock.now())
            current = self._openings() == openings
            if self._commit(snapshot, decisions, now) and current:
                self._tried_on = self._openings()
            else:
                self._tried_on = None
                self.wake()

    def _decide_again(self, changed: Iterable[str]) -> None:
        for gang_id in changed:
            self._waiting.snapshots.touch(gang_id)
        self._tried_on, self._moves.changed = None, True
        self.wake()

    def _use_has_changed(self, memory: Memory) -> bool:
        return self._cache.accounts().current_use() != memory.recent.current

    def _refresh(self, now: float) -> None:
        began = time.thread_time()
        self._keeper.keep_for_lost_pods(now)
        self._waiting.tick(now)
        self._waiting_changed |= self._waiting.snapshots.refresh(now)
        # Each pod of a large gang changes it, and each look at it costs as much as all its pods.
        pause = PAUSE_FACTOR * (time.thread_time() - began)
        self._settle = min(max(SETTLE_SECONDS, pause), LONGEST_SETTLE_SECONDS)

    def _openings(self) -> int:
        self._cache.nodes()
        return self._newcomers.openings.count

    def _is_behind(self) -> bool:
        """Whether the rules have changed, or something has opened up that has not been tried."""
        snapshots = self._waiting.snapshots
        wanting = snapshots.waiting or self._cache.schedule.memory.missing_spares
        if snapshots.spares.is_new or self._decided_under != self._rules():
            return True
        return bool(wanting) and self._openings() != self._tried_on

    def _rules(self) -> tuple[object, ...]:
        """What only a cycle turns into the reservations and homes that newcomers must respect."""
        cache, now = self._cache, self._cache.clock.now()
        bookings = [(each, each.start <= now) for each in cache.steering.bookings(now)]
        return (*bookings, *([cache.queues.tree] if cache.queues.tree.defined else ()))

    def _commit(self, snapshot: Snapshot, decisions: Decisions, now: float) -> bool:
        """False if the cluster has moved on so far that something has to be decided again."""
        before, memory = self._cache.schedule.memory, decisions.memory
        # All are judged before any is made, since each changes its nodes.
        starts, lapsed = self._standing_starts(decisions.starts, snapshot)
        void = [move for move in decisions.moves if move.order and not self._stands(move, snapshot)]
        moves = [move for move in decisions.moves if move not in void]
        for start in starts:
            self._start(start, now)
        # A gang whose start has lapsed keeps what it had, for its next try.
        restored = {gang: each for gang, each in before.reservations.items() if gang in lapsed}
        orders = tuple(each for each in memory.orders if all(each != m.order for m in void))
        memory = replace(memory, reservations={**memory.reservations, **restored}, orders=orders)
        self._cache.schedule.decide(memory=memory, waiting=len(decisions.waits))
        for reservation in filter(None, (move.reservation for move in moves)):
            self._keeper.keep_for_move(reservation)
        self._reasons = {wait.waiting.gang.id: wait.reason for wait in decisions.waits}
        for listener in self.listeners:
            listener(snapshot, replace(decisions, memory=memory, moves=moves))
        self._moves.changed |= bool(void)
        return not (lapsed or void)

    def _standing_starts(
        self, starts: Sequence[Start], snapshot: Snapshot
    ) -> tuple[list[Start], set[str]]:
        """The starts that still hold, and the gangs of the others."""
        ceilings, standing, lapsed = Ceilings(self._cache.accounts()), [], set()
        for start in starts:
            planned = start.waiting
            waiting = self._waiting.snapshots.waiting.get(planned.gang.id)
            same = waiting and not waiting.cannot_start and waiting.request == planned.request
            slots = (self._assumptions.by_pod.get(p.member.key) for p in start.plan.placements)
            # A pod that has changed gang may be getting its Binding as a member of the former one.
            same = same and not any(slot and slot.assumption.committed for slot in slots)
            same = same and (
                not start.displaces or start.displaces <= self._assumptions.tentative()
            )
            # Newcomers may have been admitted meanwhile.
            if (
                same
                and not ceilings.blocking(planned, start.plan)
                and self._holds(start.request, start.plan, snapshot)
            ):
                ceilings.accounts.start(planned, start.plan)
                standing.append(start)
            else:
                lapsed.add(planned.gang.id)
        return standing, lapsed

    def _stands(self, move: Move, snapshot: Snapshot) -> bool:
        gang, plan = self._cache.gangs.get(move.request.gang.id), move.destination
        if not gang or {p.uid for p in gang.bound} != {p.uid for p in move.request.gang.bound}:
            return False
        if gang.id in self._assumptions:
            return False
        return not plan or self._holds(restart_request(gang, ()), plan, snapshot)

    def _holds(self, request: Request, plan: Plan, snapshot: Snapshot) -> bool:
        nodes = self._cache.nodes()
        return not any(
            why_lapsed(
                request, each, snapshot.nodes[each.node], nodes.get(each.node), assumed=False
            )
            for each in plan.placements
        )

    def _start(self, start: Start, now: float) -> None:
        for other in start.displaces:
            if assumption := self._assumptions.gang_of(other):
                self._waiting.backoff.failed(other, now)
                self._assumptions.drop(assumption, "the gang is incomplete, and another is ready")
        gang = start.waiting.gang
        pods = pods_of(gang, start.request)
        if strangers := [pod for pod in pods if pod.scheduler not in self._waiting.schedulers]:
            for pod in strangers:
                self._waiting.note_nudge(pod)
                self.nudge(pod)
            self.wake()
        else:
            self._newcomers.assume(start, now)
            self._waiting.snapshots.touch(gang.id)
