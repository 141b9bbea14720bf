"""The extender's parts, wired together and kept running."""

import asyncio
import logging
from collections.abc import Callable

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Api
from npu_cluster.kube.events import Recorder
from npu_cluster.kube.leases import show_life
from npu_cluster.live_settings import LiveSettings
from npu_cluster.prometheus import Readings, loads_of, poll_readings
from npu_cluster.settings.in_force import SettingsInForce
from npu_core.scheduling.decisions import Decisions
from npu_core.scheduling.rebalance import fragmentation
from npu_core.snapshot import Snapshot
from npu_extender.announcing import Announcer
from npu_extender.answering import AnswerWriter
from npu_extender.assumptions import Assumptions
from npu_extender.chronicle import Chronicle
from npu_extender.delivery.backlog import Backlog
from npu_extender.delivery.barrier import Barrier
from npu_extender.delivery.binder import Binder
from npu_extender.delivery.direct import DirectBinder
from npu_extender.delivery.non_npu_pods import NonNpuPods
from npu_extender.delivery.overtaking import Overtaker
from npu_extender.delivery.trials import BindingTrials
from npu_extender.delivery.wakeups import Waker
from npu_extender.estimates import Estimates
from npu_extender.idleness import Idleness
from npu_extender.keeper import Keeper
from npu_extender.loop import Loop
from npu_extender.metrics import Metrics
from npu_extender.newcomers import Newcomers
from npu_extender.saving import schedule_map
from npu_extender.steering_events import SteeringEvents
from npu_extender.waiting import WaitingList

log = logging.getLogger(__name__)

COMPONENT = "npusched-extender"
TICK_SECONDS = 0.25


class Service:
    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        in_force: SettingsInForce,
        metrics: Metrics,
        not_ready_reason: Callable[[], str | None],
    ) -> None:
        """`not_ready_reason` says why nothing may be placed now."""
        self._cache, self._unfit, self._draining = cache, not_ready_reason, False
        self._api, home = api, cache.settings.namespace
        self.settings = LiveSettings(api, cache, in_force, "extender", self._is_at_work)
        self.assumptions = assumptions = Assumptions(cache)
        self.waiting = waiting = WaitingList(cache, assumptions)
        keeper = Keeper(cache)
        self.newcomers = newcomers = Newcomers(cache, waiting, assumptions, keeper, metrics)
        self.loop = Loop(cache, waiting, assumptions, newcomers, keeper, self.not_ready_reason)
        self.backlog = backlog = Backlog(cache, waiting, assumptions, newcomers)
        self.binder = binder = Binder(api, cache, assumptions, waiting.backoff, not_ready_reason)
        self.barrier = barrier = Barrier(cache, assumptions, waiting.backoff, binder, metrics)
        self.non_npu_pods = NonNpuPods(cache, binder)
        self.direct = DirectBinder(
            cache, assumptions, backlog, barrier, binder, self._may_place_ahead
        )
        self.overtaker = Overtaker(
            cache,
            waiting,
            assumptions,
            backlog,
            self.non_npu_pods,
            self.direct,
            self._may_place_ahead,
        )
        self.waker = Waker(api, cache, waiting, assumptions, self.direct)
        estimates, self._chronicle = Estimates(cache), Chronicle(cache, assumptions)
        recorder = Recorder(api, COMPONENT)
        self._announcer = Announcer(recorder, cache, assumptions, estimates)
        self._steering, self._idleness = SteeringEvents(cache, recorder), Idleness(cache, recorder)
        self._answers = AnswerWriter(api, cache, estimates, self._chronicle, self._is_at_work)
        self._writer = schedule_map(api, cache.schedule, home, self.not_ready_reason)
        self.loop.nudge, self.loop.idle = self.waker.wake, self._idleness.idle
        self.loop.denied = BindingTrials(api, cache, waiting.backoff).denied
        self.loop.listeners.append(self._decided)
        metrics.claims.set_function(lambda: sum(len(each.slots) for each in assumptions))
        metrics.paused.set_function(lambda: bool(cache.steering.current.pause))
        metrics.at_risk.set_function(lambda: len(cache.schedule.memory.at_risk))
        metrics.fragmentation.set_function(
            lambda: fragmentation(cache.nodes(), cache.policy.placement)
        )

    def not_ready_reason(self) -> str | None:
        return "it is stopping" if self._draining else self._unfit()

    def _is_at_work(self) -> bool:
        return not self.not_ready_reason()

    def _is_answering(self) -> bool:
        return self._is_at_work() and self._answers.is_stored

    def drain(self) -> None:
        """Let gangs that are being written finish. The next extender plans the others again."""
        self._draining = True
        self.assumptions.drop_uncommitted("npusched is stopping")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for work in (self.loop.run, self._writer.run, self._keep_time):
                tasks.create_task(work())
            tasks.create_task(self.settings.run())
            tasks.create_task(self._answers.run())
            tasks.create_task(poll_readings(lambda: self._cache.settings.metrics, self._measured))
            home = self._cache.settings.namespace
            tasks.create_task(show_life(self._api, home, COMPONENT, self._is_answering))

    def _measured(self, readings: Readings) -> None:
        self._cache.inventory.set_loads(loads_of(readings))
        self._idleness.observe(readings, at_work=self._is_at_work())

    def _decided(self, snapshot: Snapshot, decisions: Decisions) -> None:
        now = self._cache.clock.now()
        for assumption in self.assumptions if decisions.starts else ():
            self.waker.wake_absent(assumption, now)
        self._announcer.announce(snapshot, decisions, now)
        self._steering.announce(decisions.memory)
        self._chronicle.note_cycle(snapshot, decisions, now)
        self._answers.note_cycle(decisions)

    async def _keep_time(self) -> None:
        while True:
            self.loop.wake()
            await asyncio.sleep(TICK_SECONDS)
            if problem := self.not_ready_reason():
                self.assumptions.drop_uncommitted(f"npusched is not ready: {problem}")
                continue
            now = self._cache.clock.now()
            self.barrier.expire(now)
            for assumption in self.assumptions:
                self.waker.wake_absent(assumption, now)
            self._announcer.announce_incomplete(now)

    async def _may_place_ahead(self) -> bool:
        """Let the waiting gangs go first, and say whether pods may still be placed."""
        if not self.not_ready_reason():
            await self.loop.catch_up(None)
        return not self.not_ready_reason()
