"""Publishes what the extender decided, for the CLI, the page and each tenant's status."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Api, Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.store.answers import NAME, answers_data
from npu_core.scheduling import reasons
from npu_core.scheduling.answers import Answers, line_of, queues_of
from npu_core.scheduling.decisions import Decisions, Wait
from npu_extender.chronicle import Chronicle
from npu_extender.estimates import Estimates

POLL_SECONDS = 0.1
LEAST_PAUSE_SECONDS = 0.5
# Wording a long line is costly, and placement shares the core.
PAUSE_FACTOR = 100
LONGEST_PAUSE_SECONDS = 5.0


class AnswerWriter:
    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        estimates: Estimates,
        chronicle: Chronicle,
        at_work: Callable[[], bool],
    ) -> None:
        self._cache, self._estimates, self._chronicle = cache, estimates, chronicle
        self._at_work = at_work
        self._map = SharedMap(api, cache.settings.namespace, NAME, self._edit)
        self._waits: Sequence[Wait] = ()
        self._answers: Answers | None = None  # None while another extender may be answering
        self._stale = True
        for listeners in (cache.gang_listeners, cache.node_listeners):
            listeners.append(self._touch)
        estimates.listeners.append(self._touch)
        cache.published.listeners.append(self._restore)

    @property
    def is_stored(self) -> bool:
        return bool(self._answers and self._map.version and not self._map.refusal)

    def note_cycle(self, decisions: Decisions) -> None:
        self._waits, self._stale = decisions.waits, True

    async def run(self) -> None:
        await asyncio.gather(self._map.run(), self._keep_up())

    def _touch(self, _: str = "") -> None:
        self._stale = True

    def _restore(self, name: str) -> None:
        if name == NAME and name not in self._cache.published.config_maps:
            self._map.touch()

    async def _keep_up(self) -> None:
        while True:
            pause = POLL_SECONDS
            if not self._at_work():
                self._answers, self._stale = None, True
            elif self._stale:
                began = time.process_time()
                self._update()
                cost = PAUSE_FACTOR * (time.process_time() - began)
                pause = min(max(cost, LEAST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    def _update(self) -> None:
        cache, prospects, self._stale = self._cache, self._estimates.current, False
        if not self._answers:
            self._chronicle.take_over()
        waits = [wait for wait in self._waits if wait.waiting.gang.id in cache.gangs.waiting]
        in_line = (wait.waiting.gang.id for wait in waits if reasons.is_in_line(wait.reason))
        answers = Answers(
            waiting=line_of(waits, cache.queues.tree, prospects),
            queues=queues_of(
                cache.accounts(even_without_queues=True), waits, cache.schedule.memory
            ),
            notes=self._chronicle.current(),
            notes_since=self._chronicle.since,
            estimating=not prospects.covered.issuperset(in_line),
        )
        if answers != self._answers:
            self._answers = replace(answers, decided=cache.clock.now())
            self._map.touch()

    def _edit(self, config_map: Json) -> None:
        if self._answers and self._at_work():
            config_map["data"] = answers_data(self._answers)
