"""One run of one strategy. Jobs are tried by priority, then age, and later ones may pass."""

import heapq
from bisect import insort
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from npu_core.nodes import Hold
from npu_core.placement.hardware.profiles import ASCEND_910
from npu_core.plans import Member, Plan, Request
from npu_core.scheduling.reservations import accumulate, held_chips
from npu_core.shapes import Shape
from npu_core.simulation.cluster import ALL_CHIPS, Cluster
from npu_core.simulation.strategies import Strategy
from npu_core.simulation.traces import Fault, TraceJob, window


@dataclass(frozen=True, slots=True)
class Costs:
    checkpoint_seconds: float = 3600  # a fault undoes the work since the last one
    restart_seconds: float = 300  # from a new start until work resumes
    hold_seconds: float = 600
    pause_seconds: float = 60  # between a waiting job's holds, so that each of them ends


@dataclass(slots=True)
class Outcome:
    """Amounts are in chip-seconds."""

    used: float = 0.0  # work that was kept, done within the trace's window
    lost: float = 0.0  # undone work, time stopped and restarts
    interruptions: int = 0
    waits: list[tuple[TraceJob, float]] = field(default_factory=list)  # until the first start
    unfinished: int = 0


@dataclass(slots=True, eq=False)
class _Run:
    job: TraceJob
    request: Request
    left: float
    plan: Plan | None = None
    working_from: float = 0.0
    stopped: float | None = None
    paused_until: float = 0.0
    wanted: Mapping[str, int] | None = None  # what it would hold
    wanted_at: int = -1


def replay(
    jobs: Sequence[TraceJob],
    faults: Sequence[Fault],
    nodes: int,
    strategy: Strategy,
    costs: Costs,
    on_finish: Callable[[], None] = lambda: None,
) -> Outcome:
    return _Replay(nodes, strategy, costs, window(jobs), on_finish).run(jobs, faults)


class _Replay:
    def __init__(
        self,
        nodes: int,
        strategy: Strategy,
        costs: Costs,
        end: float,
        on_finish: Callable[[], None],
    ) -> None:
        self._cluster, self._strategy, self._costs = Cluster(nodes), strategy, costs
        self._window, self._on_finish = end, on_finish
        self._now = 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._sequence = count()
        self._runs: dict[str, _Run] = {}
        self._queue: list[_Run] = []
        self._outcome = Outcome()

    def run(self, jobs: Sequence[TraceJob], faults: Sequence[Fault]) -> Outcome:
        for fault in faults:
            self._at(fault.start, partial(self._fail, fault))
            self._at(fault.end, partial(self._cluster.repair, fault))
        for index, job in enumerate(jobs):
            name, shape = f"trace/{index}", Shape(ASCEND_910, job.pod_chips)
            members = tuple(Member(f"{name}-{rank}", rank, shape) for rank in range(job.pods))
            # The index is its age: unlike the time of submission, it never ties.
            request = Request(name, members, (), job.pods, priority=job.priority, created=index)
            self._runs[name] = run = _Run(job, request, job.duration)
            self._at(job.submitted, partial(self._enqueue, run))
        while self._events and self._runs:
            self._now, _, happen = heapq.heappop(self._events)
            happen()
            if not self._events or self._events[0][0] > self._now:
                self._schedule()
        self._outcome.unfinished = len(self._runs)
        return self._outcome

    def _at(self, time: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._events, (time, next(self._sequence), happen))

    def _enqueue(self, run: _Run) -> None:
        insort(self._queue, run, key=lambda each: (-each.job.priority, each.request.created))

    def _schedule(self) -> None:
        cluster, gatherer = self._cluster, ""
        free = cluster.free_chips()
        refused: set[int] = set()  # sizes: a later job of the same size would fare no better
        for run in self._queue:
            name, chips = run.request.job, run.job.chips
            if chips <= free and (chips not in refused or name in cluster.holds):
                if plan := self._strategy.place(run.request, cluster.nodes):
                    self._start(run, plan)
                    free -= chips
                    continue
                refused.add(chips)
            if not gatherer and self._gather(run):
                gatherer = name
                self._end_waiting_holds(but=name)
        self._queue = [run for run in self._queue if run.plan is None]

    def _end_waiting_holds(self, but: str) -> None:
        for job, hold in list(self._cluster.holds.items()):
            if hold.reason == "waiting" and job != but:
                self._cluster.hold(job, None)

    def _gather(self, run: _Run) -> bool:
        """Whether it is this job's turn to accumulate. Its chips are chosen at every change."""
        cluster, request, policy = self._cluster, run.request, self._strategy.accumulates
        old = cluster.holds.get(request.job)
        if not policy or run.job.chips < 2 or (old and old.reason == "recovery"):
            return False
        if not old and self._now < run.paused_until:
            return True
        if run.wanted_at != cluster.changes:
            run.wanted = accumulate(request, cluster.nodes, policy, old.chips if old else {})
            run.wanted_at = cluster.changes
        chips = run.wanted
        if chips is None:
            cluster.hold(request.job, None)
            return False
        until = old.until if old else self._now + self._costs.hold_seconds
        hold = Hold(request.job, "waiting", until, chips, request.priority, request.created)
        cluster.hold(request.job, hold)
        if not old:
            run.paused_until = until + self._costs.pause_seconds
            self._at(until, partial(self._expire, request.job, until))
            self._at(run.paused_until, lambda: None)
        return True

    def _start(self, run: _Run, plan: Plan) -> None:
        self._cluster.hold(run.request.job, None)
        self._cluster.admit(run.request, plan)
        run.plan, run.working_from = plan, self._now
        if run.stopped is None:
            self._outcome.waits.append((run.job, self._now - run.job.submitted))
        else:
            run.working_from += self._costs.restart_seconds
            self._outcome.lost += (self._now - run.stopped) * run.job.chips
            run.stopped = self._now
        self._at(run.working_from + run.left, partial(self._finish, run, plan))

    def _finish(self, run: _Run, plan: Plan) -> None:
        if run.plan is plan:
            self._stop(run, plan, run.left)
            del self._runs[run.request.job]
            self._on_finish()

    def _stop(self, run: _Run, plan: Plan, kept: float) -> None:
        """Of the time since its start, `kept` seconds were work that counts."""
        started = run.working_from if run.stopped is None else run.stopped
        self._outcome.used += max(0.0, min(kept, self._window - run.working_from)) * run.job.chips
        self._outcome.lost += max(0.0, round(self._now - started - kept, 3)) * run.job.chips
        self._cluster.release(run.request.job, held_chips(plan))
        run.plan, run.left, run.stopped = None, run.left - kept, self._now

    def _fail(self, fault: Fault) -> None:
        for name in self._cluster.fail(fault):
            run = self._runs[name]
            if plan := run.plan:
                worked = max(0.0, self._now - run.working_from)
                self._stop(run, plan, worked - worked % self._costs.checkpoint_seconds)
                self._outcome.interruptions += 1
                self._keep_place(run, plan)
                self._enqueue(run)

    def _keep_place(self, run: _Run, plan: Plan) -> None:
        nodes, request = self._cluster.nodes, run.request
        faulty = frozenset(p.node for p in plan.placements if p.chips & nodes[p.node].unhealthy)
        layout = {p.member.rank: p.node for p in plan.placements if p.node not in faulty}
        run.request = replace(request, layout=layout, avoid=faulty)
        chips = {name: mask for name, mask in held_chips(plan).items() if name not in faulty}
        if self._strategy.recovery_hold == "nodes":
            chips = dict.fromkeys(held_chips(plan), ALL_CHIPS)
        if self._strategy.recovery_hold != "none" and chips:
            until = self._now + self._costs.hold_seconds
            hold = Hold(request.job, "recovery", until, chips, request.priority, request.created)
            self._cluster.hold(request.job, hold)
            self._at(until, partial(self._expire, request.job, until))

    def _expire(self, job: str, until: float) -> None:
        hold = self._cluster.holds.get(job)
        if hold and hold.until == until:
            self._cluster.hold(job, None)
