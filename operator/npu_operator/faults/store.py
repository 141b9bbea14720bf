"""Each gang's stored state: read from the cache, written by compare-and-swap."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import CONFIG_MAPS, Api, ApiError
from npu_cluster.store.documents import StateError
from npu_cluster.store.gang_state import state_config_map, state_name
from npu_core.huawei.adoption import Legacy, adopt
from npu_core.recovery.incidents import note_refusal
from npu_core.recovery.migration import heir_of, is_for_whole_service, merge, split
from npu_core.recovery.state import GangState
from npu_core.workloads import Gang


class Store:
    """Writes raise ApiError, or StateError for state that is there but cannot be read."""

    def __init__(
        self, api: Api, cache: ClusterCache, namespace: str, legacy: Legacy, dry_run: bool
    ) -> None:
        self._api, self._cache, self._namespace = api, cache, namespace
        self._dry_run = dry_run
        # What is published under an id that has a state was written from that state.
        self._legacy = legacy.without(cache.states.by_gang.keys())
        # Jobs with nothing more to adopt. What is published for a workload of which any replica
        # has a state was written by us, and adopting it would count it twice.
        self._settled = {state.workload for state in cache.states.by_gang.values()}
        self._adopting: set[str] = set()  # perhaps from an entry under another id
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def get(self, gang_id: str) -> GangState | None:
        return self._cache.states.by_gang.get(gang_id)

    async def record_refusal(self, gang: Gang, cause: str, why: str) -> None:
        """Note a move or a restart that was refused. One that starts records itself."""
        async with self.lock(gang.id):
            now = self._api.clock.now()
            await self.save(gang.id, note_refusal(self.current(gang), cause, why, now))

    async def migrate(self, gang: Gang) -> Mapping[str, GangState | None]:
        """Bring what the first release stored for the gang's workload up to date, and return it."""
        stored = self._cache.states.unmigrated.get(gang.uid)
        if not stored or self._dry_run:
            return {}
        changed: dict[str, GangState | None] = {}
        for old_id in sorted(stored):
            if old_id not in self._cache.gangs and old_id.startswith(f"{gang.namespace}/"):
                changed |= await self._rename(old_id, gang)
        return {**changed, **await self._divide(gang)}

    async def _rename(self, old_id: str, gang: Gang) -> Mapping[str, GangState | None]:
        async with self.lock(old_id):
            if not (old := self.get(old_id)) or not (heir := heir_of(old, gang)):
                return {}
            async with self.lock(heir.gang_id):
                known = self.get(heir.gang_id)
                if known and not known.workload:
                    heir = merge(known, heir)
                elif known and known != heir:
                    return {}  # the gang has gone on under its new id, so this stays as history
                await self.save(heir.gang_id, heir)
                await self.save(old_id, None)
        return {old_id: None, heir.gang_id: heir}

    async def _divide(self, gang: Gang) -> Mapping[str, GangState]:
        """Give each replica its share of what the first release stored for their whole service."""
        workload = gang.workload.id
        if not (state := self.get(workload)) or not is_for_whole_service(state, gang):
            return {}
        async with self.lock(workload):
            if not (state := self.get(workload)) or not is_for_whole_service(state, gang):
                return {}
            shares = split(state, list(self._cache.gangs.replicas_of(gang)) or [gang])
            # The whole is overwritten last, so a crash before that only repeats the division.
            for gang_id in shares.keys() - self._cache.states.by_gang.keys():
                await self.save(gang_id, shares[gang_id])
            await self.save(workload, shares.get(workload))
        return shares

    def lock(self, gang_id: str) -> asyncio.Lock:
        """Hold it from reading a state to writing the next."""
        return self._locks.setdefault(gang_id, asyncio.Lock())

    def check(self, gang_id: str) -> None:
        unreadable = self._cache.states.unreadable
        if unreadable and (problem := unreadable.get(state_name(gang_id))):
            raise StateError(problem)

    def current(self, gang: Gang) -> GangState:
        """The stored state, else what Volcano left, else a blank one."""
        self.check(gang.id)
        if state := self.get(gang.id):
            return state if state.uid == gang.uid else GangState.of(gang)
        adopted = gang.id not in self._settled and adopt(gang, self._legacy)
        if adopted:
            self._adopting.add(gang.id)
        return adopted or GangState.of(gang)

    async def save(self, gang_id: str, state: GangState | None) -> None:
        """A blank state is not stored, so a job that never needs one costs no write."""
        if state and state.is_blank:
            state = None
        if state != self.get(gang_id) and not self._dry_run:
            await self._write(gang_id, state)
        if (
            gang_id in self._adopting
            or gang_id in self._legacy.budgets
            or gang_id in self._legacy.histories
        ):
            self._settled.add(gang_id)

    async def _write(self, gang_id: str, state: GangState | None) -> None:
        self.check(gang_id)
        name, namespace = state_name(gang_id), self._namespace
        known = self._cache.states.config_maps.get(name)
        if state is None:
            if known:
                await self._api.delete(CONFIG_MAPS, namespace, name, known["metadata"]["uid"])
                self._cache.states.apply({"metadata": {"name": name}})
            return
        body = state_config_map(state, namespace)
        if known:
            body["metadata"]["resourceVersion"] = known["metadata"]["resourceVersion"]
        write = self._api.replace if known else self._api.create
        try:
            self._cache.learn_state(await write(CONFIG_MAPS, namespace, body))
        except ApiError:
            # It may have been stored although the reply was lost.
            with suppress(ApiError):
                if stored := await self._api.get(CONFIG_MAPS, namespace, name):
                    self._cache.learn_state(stored)
            raise
