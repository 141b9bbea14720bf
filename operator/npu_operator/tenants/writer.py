"""Writes each namespace's status when it has changed, or when somebody else has changed it.

Of a stored status it keeps only a digest, so nothing that a tenant writes there is ever used.
"""

import asyncio
import hashlib
import logging
import math
from collections import defaultdict
from dataclasses import dataclass, replace

import orjson

from npu_cluster.kube.api import CONFIG_MAPS, ApiError, Json
from npu_cluster.store.status import NAME, OVERVIEW_KEY, Status, status_data
from npu_core.ledger.entries import Ledger, namespace_of
from npu_core.scheduling.answers import Answers
from npu_operator.context import Context
from npu_operator.ledger.extracting import Extractor
from npu_operator.rounds import in_rounds
from npu_operator.tenants.overview import overview
from npu_operator.tenants.statuses import answers_now, status_of

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0
WRITES_PER_SECOND = 2  # for all namespaces together
PAUSE_SECONDS = 5.0  # between two writes in one namespace
# The pause after a refusal, and for a namespace without jobs, whose queue others use.
LONG_PAUSE_SECONDS = 60.0
# A new leader waits this long for the ledger, and then goes on without it.
LEDGER_SECONDS = 10.0


@dataclass
class _Written:
    at: float
    status: Status | None = None
    ledger: Ledger | None = None
    digest: bytes = b""
    due: float = -math.inf  # it is not looked at before this
    refusal: str = ""


class StatusWriter:
    def __init__(self, context: Context, extractor: Extractor) -> None:
        self._api, self._cache, self._extractor = context.api, context.cache, extractor
        self._began = self._last_round = self._cache.clock.now()
        self._stored: dict[str, bytes] = {}  # digests, by namespace
        self._written: dict[str, _Written] = defaultdict(lambda: _Written(self._began))
        self._stale = {""}  # namespaces; "" means all
        self._deleted: set[str] = set()  # namespaces that only the ledger remembers
        self._extender_runs = False
        self._watch = self._cache.watch(
            CONFIG_MAPS, self._on_status, fieldSelector=f"metadata.name={NAME}"
        )
        self._cache.gang_listeners.append(lambda gang: self._stale.add(namespace_of(gang)))
        self._cache.health_listeners.append(self._on_health)
        self._cache.published.listeners.append(lambda _: self._stale.add(""))
        self._cache.schedule.listeners.append(lambda: self._stale.add(""))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch.run())
            await in_rounds(self._cache, self._round, asyncio.Event(), ROUND_SECONDS)

    def _on_health(self, node: str) -> None:
        self._stale.update(pod.namespace for pod in self._cache.gangs.pods_on(node))

    def _on_status(self, item: Json) -> None:
        meta = item["metadata"]
        self._stored.pop(namespace := meta["namespace"], None)
        if "resourceVersion" in meta:  # a deleted one arrives without it
            self._stored[namespace] = _digest(item)
        if not self._is_intact(namespace):
            self._stale.add(namespace)

    def _is_intact(self, namespace: str) -> bool:
        stored, written = self._stored.get(namespace), self._written.get(namespace)
        return bool(stored and written and stored == written.digest)

    async def _round(self) -> None:
        cache, extractor, now = self._cache, self._extractor, self._cache.clock.now()
        if not extractor.is_loaded and now < self._began + LEDGER_SECONDS:
            return
        allowed = max(int(min(now - self._last_round, PAUSE_SECONDS * 2) * WRITES_PER_SECOND), 1)
        self._last_round = now
        if self._extender_runs != cache.published.is_running("extender"):
            self._extender_runs = not self._extender_runs
            self._stale.add("")
        self._stale |= extractor.changed
        extractor.changed.clear()
        if all(name and self._written[name].due > now for name in self._stale):
            return
        gang_ids: dict[str, list[str]] = defaultdict(list)
        for gang_id in cache.gangs:
            gang_ids[namespace_of(gang_id)].append(gang_id)
        if "" in self._stale:
            self._stale.remove("")
            self._stale.update(gang_ids, extractor.namespaces, self._stored, self._written)
        due = [name for name in self._stale if self._written[name].due <= now]
        answers = answers_now(cache)
        self._stale.difference_update(due)
        # The longest unwritten go first, and those without jobs can wait longer.
        turns = {n: self._written[n].at + LONG_PAUSE_SECONDS * (not gang_ids[n]) for n in due}
        for namespace in sorted(due, key=lambda name: (turns[name], name)):
            if not allowed:
                self._stale.add(namespace)
                continue
            try:
                allowed -= await self._bring_up(namespace, gang_ids[namespace], answers)
            except Exception:  # one namespace must not hold the others up
                log.exception("cannot work out the status of namespace %s", namespace)
            await asyncio.sleep(0)  # fault recovery shares the loop

    async def _bring_up(self, namespace: str, gang_ids: list[str], answers: Answers) -> bool:
        """Returns whether that took a write."""
        cache, last, now = self._cache, self._written[namespace], self._cache.clock.now()
        gangs = [g for g in map(cache.gangs.get, gang_ids) if g and cache.workloads.ours(g)]
        if gangs:
            self._deleted.discard(namespace)
        ledger = self._extractor.ledger_of(namespace)
        remembered = namespace in self._extractor.namespaces or (
            not self._extractor.is_loaded and namespace in self._stored
        )
        wanted = bool(gangs) or (remembered and namespace not in self._deleted)
        if not wanted and namespace not in self._stored:
            del self._written[namespace]
            return False
        status = status_of(cache, namespace, gangs, answers)
        if wanted and last.status and last.ledger == ledger and self._is_intact(namespace):
            if status == last.status:
                return False
            only_queues = status == replace(last.status, queues=status.queues)
            if only_queues and not gangs and now < last.at + LONG_PAUSE_SECONDS:
                self._stale.add(namespace)
                last.due = now + PAUSE_SECONDS
                return False
        last.at, last.due = now, now + PAUSE_SECONDS
        try:
            if wanted:
                await self._write(namespace, status, ledger, now)
            else:
                await self._delete(namespace)
            last.refusal = ""
        except ApiError as error:
            self._note_refusal(namespace, error)
        return True

    def _note_refusal(self, namespace: str, error: ApiError) -> None:
        """A quota or a policy of one namespace must not hold the others up."""
        last = self._written[namespace]
        self._stale.add(namespace)
        if error.status == 404 or "because it is being terminated" in str(error):
            self._deleted.add(namespace)
        elif str(error) != last.refusal:
            log.warning("cannot write ConfigMap %s/%s, retrying: %s", namespace, NAME, error)
        last.refusal = str(error)
        if error.status in (403, 422):
            last.due = last.at + LONG_PAUSE_SECONDS

    async def _write(
        self, namespace: str, status: Status, ledger: Ledger | None, now: float
    ) -> None:
        delay = ROUND_SECONDS + max(PAUSE_SECONDS, len(self._stored) / WRITES_PER_SECOND)
        delay += 0 if status.jobs else LONG_PAUSE_SECONDS
        status = replace(status, written=round(now, 2), delay=delay)
        data = {OVERVIEW_KEY: overview(status, ledger)} | status_data(status, ledger)
        body, last = {"metadata": {"name": NAME}, "data": data}, self._written[namespace]
        last.status, last.ledger, last.digest = status, ledger, _digest(body)
        try:
            stored = await self._api.replace(CONFIG_MAPS, namespace, body)
        except ApiError as error:
            if error.status not in (404, 422):
                raise
            if error.status == 422:  # somebody has made it immutable
                await self._delete(namespace)
            stored = await self._api.create(CONFIG_MAPS, namespace, body)
        # An admission policy of the site may have added to it.
        last.digest = self._stored[namespace] = _digest(stored)
        self._watch.offer(stored)

    async def _delete(self, namespace: str) -> None:
        if item := await self._api.get(CONFIG_MAPS, namespace, NAME):
            if item["metadata"].pop("finalizers", None):
                await self._api.replace(CONFIG_MAPS, namespace, item)
            await self._api.delete(CONFIG_MAPS, namespace, NAME, item["metadata"]["uid"])
        self._stored.pop(namespace, None)


def _digest(item: Json) -> bytes:
    content = [item.get(key) or None for key in ("data", "binaryData", "immutable")]
    return hashlib.sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).digest()
