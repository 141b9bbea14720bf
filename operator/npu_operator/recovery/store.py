"""Each job's stored state: read from the mirror, written by compare-and-swap."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from npu_cluster.cache.mirror import Mirror
from npu_cluster.kube.api import CONFIG_MAPS, Api, ApiError
from npu_cluster.store.job_state import StateError, state_config_map, state_name
from npu_core.huawei.adoption import Legacy, adopt
from npu_core.nodes import Hold
from npu_core.recovery.holds import with_hold
from npu_core.recovery.incidents import note_move
from npu_core.recovery.rules import Rules
from npu_core.recovery.state import JobState
from npu_core.workloads import Gang

log = logging.getLogger(__name__)


class Store:
    """Writes raise ApiError, or StateError for state that is there but cannot be read."""

    def __init__(
        self, api: Api, mirror: Mirror, namespace: str, rules: Rules, legacy: Legacy, dry_run: bool
    ) -> None:
        self._api, self._mirror, self._namespace = api, mirror, namespace
        self._rules, self._legacy, self._dry_run = rules, legacy, dry_run
        self._settled: set[str] = set()  # jobs whose legacy has been adopted or has lapsed
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def get(self, job_id: str) -> JobState | None:
        return self._mirror.states.by_job.get(job_id)

    async def set_hold(self, job: Gang, hold: Hold | None) -> None:
        """Persist a hold in place of the job's present one. The mirror shows it on return.

        Only a hold with victims replaces a recovery hold.
        """
        await self._update(job, lambda state: with_hold(state, hold, time.time(), self._rules))

    async def record_move(self, job: Gang, outcome: str) -> None:
        """Note a move that was refused. One that starts, through a hold, records itself."""
        await self._update(job, lambda state: note_move(state, outcome, time.time()))

    def lock(self, job_id: str) -> asyncio.Lock:
        """Hold it from reading a state to writing the next."""
        return self._locks.setdefault(job_id, asyncio.Lock())

    def check(self, job_id: str) -> None:
        unreadable = self._mirror.states.unreadable
        if unreadable and (problem := unreadable.get(state_name(job_id))):
            raise StateError(problem)

    def current(self, job: Gang) -> JobState:
        """The stored state, else what Volcano left, else a blank one."""
        self.check(job.id)
        if state := self.get(job.id):
            return state if state.uid == job.uid else JobState.of(job)
        return (job.id not in self._settled and adopt(job, self._legacy)) or JobState.of(job)

    async def save(self, job_id: str, state: JobState | None) -> None:
        """A blank state is not stored, so a job that never needs one costs no write."""
        if state and state == JobState(job_id, state.name, state.uid, state.owner):
            state = None
        if state != self.get(job_id) and not self._dry_run:
            await self._write(job_id, state)
        if job_id in self._legacy.budgets or job_id in self._legacy.histories:
            self._settled.add(job_id)

    async def _update(self, job: Gang, change: Callable[[JobState], JobState]) -> None:
        if self._dry_run:
            log.debug("dry run: not storing the state of %s", job.id)
            return
        async with self.lock(job.id):
            await self.save(job.id, change(self.current(job)))

    async def _write(self, job_id: str, state: JobState | None) -> None:
        self.check(job_id)
        name, namespace = state_name(job_id), self._namespace
        known = self._mirror.states.config_maps.get(name)
        if state is None:
            if known:
                await self._api.delete(CONFIG_MAPS, namespace, name, known["metadata"]["uid"])
                self._mirror.states.remove(known)
            return
        body = state_config_map(state, namespace)
        if known:
            body["metadata"]["resourceVersion"] = known["metadata"]["resourceVersion"]
        write = self._api.replace if known else self._api.create
        try:
            self._mirror.learn_state(await write(CONFIG_MAPS, namespace, body))
        except ApiError:
            # It may have been stored although the reply was lost.
            with suppress(ApiError):
                if stored := await self._api.get(CONFIG_MAPS, namespace, name):
                    self._mirror.learn_state(stored)
            raise
