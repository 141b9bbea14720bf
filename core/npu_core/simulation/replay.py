"""One run of one strategy: a virtual clock that drives the real cycle and the real recovery."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count

from npu_core.goodput import TimeSpent
from npu_core.health import ChipFault, Devices, Health
from npu_core.masks import ids_of
from npu_core.nodes import Node, Reservation, chips_of
from npu_core.plans import Plan
from npu_core.recovery import track_record
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.situation import Decision, Delete, NodeView, Situation
from npu_core.recovery.step import step
from npu_core.recovery.stopping import FORCE_GRACE
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.playback import Playback
from npu_core.simulation.hardware import Hardware
from npu_core.simulation.runs import Run
from npu_core.simulation.strategies import Strategy
from npu_core.simulation.traces import Fault, TraceJob, window
from npu_core.snapshot import Snapshot

# After this many reservations' worth of nothing happening, whoever still waits never starts.
IDLE_RESERVATIONS = 2

# Called after every cycle, with the cluster, the time, and the jobs that have just arrived.
Observer = Callable[[Playback, float, Sequence[Run]], None]


@dataclass(frozen=True, slots=True)
class Costs:
    checkpoint_seconds: float = 3600  # a fault undoes the work since the last one
    restart_seconds: float = 300  # from a new start until work resumes
    stop_seconds: float = 30  # from an eviction until the pods are gone


@dataclass(slots=True)
class Outcome:
    """Amounts are in chip-seconds."""

    used: float = 0.0  # work that was kept, done within the trace's window
    lost: float = 0.0  # undone work, stops and restarts, and the wait after a fault
    interruptions: int = 0
    evictions: int = 0  # of those
    runs: list[Run] = field(default_factory=list)  # in the order of the trace


def replay(
    jobs: Sequence[TraceJob],
    faults: Sequence[Fault],
    hardware: Hardware,
    strategy: Strategy,
    costs: Costs,
    observer: Observer | None = None,
    until_first_ends: bool = False,
) -> Outcome:
    """Every job must fit the hardware."""
    replaying = _Replay(hardware, strategy, costs, window(jobs), observer)
    return replaying.run(jobs, faults, until_first_ends)


class _Replay:
    def __init__(
        self,
        hardware: Hardware,
        strategy: Strategy,
        costs: Costs,
        end: float,
        observer: Observer | None,
    ) -> None:
        self._hardware, self._strategy, self._costs = hardware, strategy, costs
        self._window, self._observer = end, observer
        empty = Snapshot(hardware.nodes, queues=strategy.queues)
        self._cluster = Playback(empty, Memory(), strategy.policy)
        self._rules = RecoveryPolicy(strategy.policy.grace_seconds, strategy.policy.hold_seconds)
        self._names = list(hardware.nodes)
        self._now = 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._sequence = count()
        self._runs: dict[str, Run] = {}  # those that have arrived and not finished
        self._arrived: list[Run] = []
        self._faults: list[Fault] = []
        self._marks: dict[str, tuple[track_record.Mark, ...]] = {}  # each node's record so far
        self._scores_fall = math.inf
        self._outcome = Outcome()

    def run(
        self, jobs: Sequence[TraceJob], faults: Sequence[Fault], until_first_ends: bool
    ) -> Outcome:
        for fault in sorted((each for each in faults if each.end < 0), key=lambda each: each.end):
            self._remember(fault)
        for fault in (each for each in faults if each.end >= 0):
            self._at(fault.start, partial(self._fail, fault))
            self._at(fault.end, partial(self._repair, fault))
        cut = cache(self._hardware.cut)
        for index, job in enumerate(jobs):
            pods = cut(job.npus, job.hardware)
            assert pods
            run = Run.of(index, job, pods, self._strategy.reads_labels, self._strategy.queues)
            self._outcome.runs.append(run)
            self._at(job.submitted, partial(self._arrive, run))
        due = last_event = 0.0
        patience = IDLE_RESERVATIONS * self._strategy.policy.longest_hold_seconds
        while self._events or due < last_event + patience:
            self._now = min(due, self._events[0][0] if self._events else math.inf)
            while self._events and self._events[0][0] <= self._now:
                heapq.heappop(self._events)[-1]()
                last_event = self._now
            due = self._schedule()
            if until_first_ends and self._outcome.runs[0].finished is not None:
                return self._outcome
        for run in self._runs.values():
            if run.first_start is not None:
                run.spent += TimeSpent(waiting=max(self._window - run.stopped, 0.0))
        return self._outcome

    def _at(self, time: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._events, (time, next(self._sequence), happen))

    def _arrive(self, run: Run) -> None:
        self._runs[run.gang.id] = run
        self._arrived.append(run)
        self._cluster.join(run.waiting(self._now))

    def _schedule(self) -> float:
        """Returns when the cycle asks to be run again."""
        cluster = self._cluster
        memory, with_spares = cluster.memory, cluster.snapshot.with_spares
        if not (cluster.waiting or memory.recent.current or memory.spares or with_spares):
            return math.inf
        if self._now >= self._scores_fall:
            self._score_nodes()
        decisions = cluster.decide(self._now)
        for start in decisions.starts:
            self._start(self._runs[start.waiting.gang.id], start.plan)
        for order in decisions.memory.orders:
            if not order.pods and (state := self._runs[order.gang].state):
                self._runs[order.gang].state = replace(state, reservation=None, incident=None)
            elif order.gang in cluster.running:
                evicted = dict.fromkeys(order.pods, order.cause)
                self._interrupt(self._runs[order.gang], evicted, order.notice)
        if self._observer:
            self._observer(cluster, self._now, self._arrived)
        self._arrived = []
        return math.inf if decisions.due is None else decisions.due

    def _start(self, run: Run, plan: Plan) -> None:
        run.plan, run.started, run.working_from = plan, self._now, self._now
        if run.first_start is None:
            run.first_start = self._now
        else:
            run.working_from += self._costs.restart_seconds
            run.spent += TimeSpent(waiting=self._now - run.stopped)
            self._recover(run)
        if run.failed is not None:
            self._outcome.lost += (self._now - run.failed) * run.cut.chips
            run.failed = None
        self._at(run.working_from + run.left, partial(self._finish, run, plan))

    def _finish(self, run: Run, plan: Plan) -> None:
        if run.plan is plan and run.gang.id in self._cluster.running:
            self._settle(run, run.left, self._now)
            self._cluster.leave(run.gang.id)
            del self._runs[run.gang.id]
            run.finished, run.plan, run.state = self._now, None, None

    def _settle(self, run: Run, kept: float, gone: float) -> None:
        """Of the time for which it had its chips, `kept` seconds were work that counts."""
        chips = run.cut.chips
        used = max(0.0, min(kept, self._window - run.working_from)) * chips
        run.used, self._outcome.used = run.used + used, self._outcome.used + used
        self._outcome.lost += max(0.0, round(gone - run.started - kept, 3)) * chips
        starting = min(run.working_from, self._now) - run.started
        undone = max(self._now - run.started - starting - kept, 0.0)
        run.spent += TimeSpent(kept, gone - self._now, 0.0, starting, round(undone, 3))
        run.left, run.stopped = run.left - kept, gone

    def _interrupt(self, run: Run, evicted: Mapping[str, str], notice: float = 0.0) -> None:
        """Stop the job if recovery says so. Only a preemptible one checkpoints, given the time."""
        actions = self._recover(run, evicted).actions
        if not (deletions := [action for action in actions if isinstance(action, Delete)]):
            return
        stop = min(self._costs.stop_seconds, notice or math.inf)
        forced = all(each.grace in (0, FORCE_GRACE) for each in deletions)
        gone = self._now + (0 if forced else stop)
        worked = max(0.0, self._now - run.working_from)
        saved = bool(evicted) and run.job.preemptible and stop == self._costs.stop_seconds
        self._settle(run, worked - (0 if saved else worked % self._costs.checkpoint_seconds), gone)
        self._outcome.interruptions += 1
        self._outcome.evictions += bool(evicted)
        run.failed = None if evicted else gone
        self._cluster.stop(run.gang.id)
        self._at(gone, partial(self._replace_pods, run))

    def _replace_pods(self, run: Run) -> None:
        self._cluster.leave(run.gang.id)
        run.plan, run.attempt = None, run.attempt + 1
        self._while_waiting(run, run.attempt)
        self._cluster.join(run.waiting(self._now))

    def _while_waiting(self, run: Run, attempt: int) -> None:
        waiting = run.attempt == attempt and not run.plan and run.finished is None
        if waiting and (due := self._recover(run).due):
            self._at(due, partial(self._while_waiting, run, attempt))

    def _recover(self, run: Run, evicted: Mapping[str, str] | None = None) -> Decision:
        gang, nodes = run.with_pods(), self._cluster.nodes
        views = {pod.node: _view(nodes[pod.node]) for pod in gang.pods if pod.node}
        awaited = self._cluster.memory.awaited_until(gang.id)
        situation = Situation(gang, views, evicted=evicted or {}, awaited_until=awaited)
        decision = step(run.state, situation, self._now, self._rules)
        run.state = decision.state
        self._cluster.reserve(gang.id, self._as_the_strategy_would(decision.state.reservation))
        return decision

    def _as_the_strategy_would(self, kept: Reservation | None) -> Reservation | None:
        if kept and self._strategy.recovery_hold == "nodes":
            return replace(kept, chips={n: self._cluster.nodes[n].chips for n in kept.chips})
        return kept if self._strategy.recovery_hold == "chips" else None

    def _fail(self, fault: Fault) -> None:
        self._faults.append(fault)
        node = self._refresh(fault.node)
        for gang in dict.fromkeys(tenant.job for tenant in node.tenants):
            if gang in self._cluster.running:
                self._interrupt(self._runs[gang], {})

    def _repair(self, fault: Fault) -> None:
        self._faults.remove(fault)
        self._remember(fault)
        self._refresh(fault.node)

    def _remember(self, fault: Fault) -> None:
        name, self._scores_fall = self._names[fault.node], 0.0
        marks = self._marks.get(name, ())
        self._marks[name] = track_record.marked(marks, track_record.FAULT, fault.end)

    def _score_nodes(self) -> None:
        nodes, self._scores_fall = self._cluster.nodes, math.inf
        for name, marks in self._marks.items():
            points, falls = track_record.score((mark.at for mark in marks), self._now)
            self._scores_fall = min(self._scores_fall, falls)
            if points != nodes[name].fault_score:
                nodes[name] = replace(nodes[name], fault_score=points)

    def _refresh(self, index: int) -> Node:
        node, broken = self._cluster.nodes[self._names[index]], 0
        for fault in self._faults:
            broken |= fault.chips if fault.node == index else 0
        free = node.chips & ~broken & ~chips_of(node.tenants)
        self._cluster.nodes[node.name] = node = replace(node, free=free, unhealthy=broken)
        return node


def _view(node: Node) -> NodeView:
    faults = (
        ChipFault(chip, "CardUnhealthy", "", *["SeparateNPU"] * 3)
        for chip in ids_of(node.unhealthy)
    )
    devices = Devices(node.resource, node.free, node.unhealthy, faults=tuple(faults))
    return NodeView(Health(devices=devices))
