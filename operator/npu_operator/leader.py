"""Everything that runs only while this replica leads."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry

from npu_cluster.cache.mirror import Mirror
from npu_cluster.kube.api import Api, ApiError
from npu_cluster.kube.config_maps import ensure_namespace
from npu_cluster.kube.events import Recorder
from npu_cluster.kube.leases import Election
from npu_cluster.kube.probes import new_registry
from npu_cluster.settings import Settings
from npu_core.huawei.adoption import Legacy
from npu_operator import scheduling
from npu_operator.context import Context
from npu_operator.ledger.writer import LedgerWriter
from npu_operator.nodes.fleet import Fleet
from npu_operator.nodes.quarantines import Quarantines
from npu_operator.publishing.publisher import Publisher, read_published
from npu_operator.recovery.reporting import DryRecorder
from npu_operator.recovery.store import Store
from npu_operator.recovery.worker import Worker

log = logging.getLogger(__name__)

COMPONENT = "npusched-operator"
RETRY_SECONDS = 1.0


class Replica:
    """A standby keeps its mirror warm, and so takes over as soon as it has the Lease."""

    def __init__(self, api: Api, settings: Settings, *, dry_run: bool, leader_elect: bool) -> None:
        if dry_run:
            # It is there to judge the jobs that another scheduler still runs.
            settings = settings.model_copy(update={"scheduler_names": frozenset()})
        self._api, self._settings, self._dry_run = api, settings, dry_run
        self._mirror = Mirror(api, settings, for_operator=True)
        self._recorder = (DryRecorder if dry_run else Recorder)(api, COMPONENT)
        elects = leader_elect and not dry_run
        self._election = Election(api, settings.namespace, COMPONENT) if elects else None
        self._starting = "starting"
        self.registry = new_registry(self._mirror)
        self.publisher: Publisher | None = None

    def problem(self) -> str:
        return self._mirror.problem() or self._starting

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._mirror.run())
                await self._prepare()
                if not self._election:
                    await self._lead()
                while self._election:
                    self._starting = ""
                    await self._election.acquire()
                    term = tasks.create_task(self._lead())
                    await self._election.keep()
                    term.cancel()
                    await asyncio.wait([term])
        finally:
            if self._election:
                await self._election.release()
            await self._recorder.flush()

    async def _prepare(self) -> None:
        while not self._dry_run:
            try:
                await ensure_namespace(self._api, self._settings.namespace)
                return
            except ApiError as error:
                await self._wait_out(error)

    async def _read_published(self) -> tuple[Legacy, dict[str, float]]:
        """Budgets that we could not read must be neither refilled nor overwritten."""
        while True:
            try:
                await self._mirror.workloads.learn_release(self._api)
                return await read_published(self._api)
            except ApiError as error:
                await self._wait_out(error)

    async def _wait_out(self, error: ApiError) -> None:
        if str(error) != self._starting:
            log.warning("cannot start yet, retrying: %s", error)
        self._starting = str(error)
        await asyncio.sleep(RETRY_SECONDS)

    async def _lead(self) -> None:
        api, mirror, settings = self._api, self._mirror, self._settings
        legacy, onsets = await self._read_published()
        await mirror.until_ready()
        rules = settings.recovery_rules(settings.rebalance.hold_timeout_seconds)
        store = Store(api, mirror, settings.namespace, rules, legacy, self._dry_run)
        with self._term() as registry:
            context = Context(
                api,
                mirror,
                settings,
                settings.policy(),
                store,
                self._recorder,
                registry,
                self._dry_run,
            )
            ledger = None if self._dry_run else LedgerWriter(context)
            fleet = Fleet(mirror, rules, onsets)
            publisher = self.publisher = Publisher(context, fleet, legacy)
            quarantines = Quarantines(context, fleet, rules)
            worker = Worker(context, rules, fleet, publisher, quarantines)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(worker.run([*legacy.budgets, *legacy.histories]))
                tasks.create_task(fleet.run())
                if ledger:
                    tasks.create_task(ledger.run())
                tasks.create_task(scheduling.run(context))
                if not self._dry_run:
                    for config_map in (*publisher.config_maps, quarantines.config_map):
                        tasks.create_task(config_map.run())
                self._starting = ""

    @contextmanager
    def _term(self) -> Iterator[CollectorRegistry]:
        """Drop the term's metrics and listeners when it ends, so that the next starts clean."""
        mirror, registry = self._mirror, CollectorRegistry()
        lists: list[list[Callable[..., Any]]] = [
            mirror.job_listeners,
            mirror.node_listeners,
            mirror.health_listeners,
            mirror.pod_listeners,
            mirror.inventory.rebuilt,
        ]
        lengths = [len(listeners) for listeners in lists]
        self.registry.register(registry)
        try:
            yield registry
        finally:
            self.publisher = None
            self.registry.unregister(registry)
            for listeners, length in zip(lists, lengths, strict=True):
                del listeners[length:]
