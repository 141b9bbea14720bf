"""The extender's parts, wired together and kept running."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from npu_cluster.cache.mirror import Mirror
from npu_cluster.kube.api import Api, ApiError
from npu_cluster.kube.events import Recorder
from npu_cluster.settings import Settings
from npu_cluster.settings.scheduling import scheduling_policy
from npu_core.scheduling.decisions import Decisions
from npu_core.scheduling.rebalance import fragmentation
from npu_core.snapshot import Snapshot
from npu_core.workloads import Pod
from npu_extender.announcing import Announcer
from npu_extender.backlog import Backlog
from npu_extender.binding.assumptions import Assumptions
from npu_extender.binding.barrier import Barrier
from npu_extender.binding.binder import Binder
from npu_extender.binding.bystanders import Bystanders
from npu_extender.binding.direct import DirectBinder
from npu_extender.binding.overtaking import Overtaker
from npu_extender.hints.nominations import Nominator
from npu_extender.hints.wakeups import Waker
from npu_extender.line import Line
from npu_extender.loop import SETTLE_SECONDS, Loop
from npu_extender.metrics import Metrics
from npu_extender.placer import Placer
from npu_extender.saving import ScheduleWriter

log = logging.getLogger(__name__)

COMPONENT = "npusched-extender"
TICK_SECONDS = 0.25


class Service:
    def __init__(
        self,
        api: Api,
        mirror: Mirror,
        settings: Settings,
        metrics: Metrics,
        problem: Callable[[], str | None],
    ) -> None:
        """`problem` says why nothing may be placed now."""
        self._mirror, self._unfit, self._draining = mirror, problem, False
        policy = scheduling_policy(settings)
        self.assumptions = assumptions = Assumptions(mirror)
        self.line = line = Line(mirror, settings, assumptions)
        self.placer = placer = Placer(mirror, settings, assumptions, metrics)
        self.loop = Loop(mirror, policy, line, assumptions, placer, self.problem)
        self.backlog = backlog = Backlog(mirror, line, assumptions, placer)
        binder = Binder(api, mirror, settings, assumptions, problem)
        self.barrier = barrier = Barrier(
            mirror, settings, assumptions, line.backoff, binder, metrics
        )
        self.bystanders = Bystanders(mirror, binder)
        self.direct = DirectBinder(
            mirror, settings, assumptions, backlog, barrier, binder, self._may_place_ahead
        )
        self.overtaker = Overtaker(
            mirror,
            line,
            self.loop,
            assumptions,
            backlog,
            self.bystanders,
            self.direct,
            self._may_place_ahead,
        )
        self.nominator = Nominator(api, mirror, settings, assumptions, backlog, self._is_direct)
        self.waker = Waker(api, mirror, line, assumptions, self.nominator, self.direct)
        self._announcer = Announcer(Recorder(api, COMPONENT), mirror, assumptions, policy)
        self._writer = ScheduleWriter(api, mirror, settings.namespace, self.problem)
        self.loop.nudge = self.waker.wake
        self.loop.listeners.append(self._decided)
        metrics.claims.set_function(lambda: sum(len(each.slots) for each in assumptions))
        metrics.fragmentation.set_function(lambda: fragmentation(mirror.nodes(), policy.placement))

    def problem(self) -> str | None:
        return "it is stopping" if self._draining else self._unfit()

    def drain(self) -> None:
        """Let gangs that are being written finish. The next extender plans the others again."""
        self._draining = True
        self.assumptions.drop_uncommitted("npusched is stopping")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for work in (self.loop.run, self._writer.run, self._keep_time, self._look_ahead):
                tasks.create_task(work())

    def _decided(self, snapshot: Snapshot, decisions: Decisions) -> None:
        now = time.time()
        for assumption in self.assumptions if decisions.starts else ():
            self.waker.wake_absent(assumption, now)
        self._writer.save(decisions)
        self._announcer.announce(snapshot, decisions, now)

    async def _keep_time(self) -> None:
        while True:
            self.loop.wake()
            await asyncio.sleep(TICK_SECONDS)
            if problem := self.problem():
                self.assumptions.drop_uncommitted(f"npusched is not ready: {problem}")
                continue
            now = time.time()
            self.barrier.expire(now)
            for assumption in self.assumptions:
                self.waker.wake_absent(assumption, now)
            self.nominator.withdraw_stale()
            self._announcer.announce_incomplete(now)

    async def _look_ahead(self) -> None:
        while True:
            await self.nominator.due.wait()
            await asyncio.sleep(SETTLE_SECONDS)
            self.nominator.due.clear()
            if await self._may_place_ahead():
                self.nominator.look_ahead(time.time())

    async def _may_place_ahead(self) -> bool:
        """The gangs in line go first."""
        with suppress(ApiError):
            if not self.problem():
                await self.loop.catch_up(None)
                return not self.problem()
        return False

    def _is_direct(self, pod: Pod) -> bool:
        gang = self.assumptions.gang_of(self._mirror.gangs.job_of[pod.uid])
        return self.direct.takes(pod) and not (gang and gang.indirect)
