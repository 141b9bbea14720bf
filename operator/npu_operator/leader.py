"""Everything that runs only while this replica leads."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Gauge

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode.objects import dig, seconds
from npu_cluster.kube.api import LEASES, Api, ApiError
from npu_cluster.kube.config_maps import SharedMap, ensure_namespace
from npu_cluster.kube.events import Recorder, announce_set_aside
from npu_cluster.kube.leases import Election, show_life
from npu_cluster.kube.probes import new_registry
from npu_cluster.kube.retry import retry
from npu_cluster.live_settings import LiveSettings
from npu_cluster.settings.in_force import SettingsInForce
from npu_operator.context import Context
from npu_operator.faults.hangs import Hangs
from npu_operator.faults.reporting import DryRecorder
from npu_operator.faults.store import Store
from npu_operator.faults.worker import Worker
from npu_operator.ledger.extracting import Extractor
from npu_operator.ledger.metering import Metering
from npu_operator.ledger.observer import Observer
from npu_operator.ledger.standby import observe
from npu_operator.ledger.writer import LedgerWriter
from npu_operator.nodes.announcements import NodeEvents
from npu_operator.nodes.bypassing import BypassReporter
from npu_operator.nodes.checks import NodeChecks
from npu_operator.nodes.fleet import Fleet
from npu_operator.nodes.lingering import lingering_map
from npu_operator.nodes.pressure import PressureLabels
from npu_operator.nodes.quarantines import Quarantines
from npu_operator.nodes.scale_down import ScaleDownGuard
from npu_operator.orders.maintenance import Maintenance
from npu_operator.orders.time_limits import TimeLimits
from npu_operator.publishing.native_groups import NativeConditions
from npu_operator.publishing.pod_groups import PodGroups
from npu_operator.publishing.publisher import Publisher, read_published
from npu_operator.publishing.queue_status import QueueStatus
from npu_operator.publishing.switches import SwitchMap
from npu_operator.tenants.writer import StatusWriter

COMPONENT = "npusched-operator"

T = TypeVar("T")


class Operator:
    """A standby keeps its cache warm, and so takes over as soon as it has the Lease."""

    def __init__(
        self, api: Api, in_force: SettingsInForce, *, dry_run: bool, leader_elect: bool
    ) -> None:
        settings = in_force.settings
        if dry_run:
            # It is there to judge the jobs that another scheduler still runs.
            settings = settings.model_copy(update={"scheduler_names": frozenset()})
        self._api, self._home, self._dry_run = api, settings.namespace, dry_run
        self._cache = ClusterCache(api, settings, for_operator=True)
        self._cache.follow_daemons()
        self._observer = None if dry_run else Observer(self._cache)
        self._live = LiveSettings(api, self._cache, in_force, "operator", self._is_at_work)
        self._recorder = (DryRecorder if dry_run else Recorder)(api, COMPONENT)
        elects = leader_elect and not dry_run
        self._election = Election(api, settings.namespace, COMPONENT) if elects else None
        self._starting: str | None = "starting"
        self._worker: Worker | None = None
        self.config_maps: tuple[SharedMap, ...] = ()  # those that this term keeps up to date
        self.registry = new_registry(self._cache)
        self.registry.register(self._live)
        Gauge(
            "npusched_failing_writes",
            "Jobs, ConfigMaps and Leases for which the operator's writes keep failing",
            registry=self.registry,
        ).set_function(lambda: len(self._refusals()))

    @property
    def leading(self) -> bool:
        return self._worker is not None

    def _is_at_work(self) -> bool:
        return self.leading and not self._dry_run

    def not_ready_reason(self) -> str | None:
        """Why this replica is not ready."""
        refused = (f"a write keeps failing: {error}" for error in self._refusals())
        return self._cache.not_ready_reason() or self._starting or next(refused, None)

    def _refusals(self) -> list[ApiError]:
        errors = [each.refusal for each in (self._election, *self.config_maps) if each]
        errors += self._worker.queue.refusals.values() if self._worker else ()
        # Losing a race for a Lease or a ConfigMap is no refusal.
        return [error for error in errors if error and error.status != 409]

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._cache.run())
                tasks.create_task(self._live.run())
                await self._cache.workloads.learn_release(self._api)
                heard = 0.0
                if observer := self._observer:
                    tasks.create_task(observe(self._api, self._cache, observer, self._is_at_work))
                    await self._insist(partial(ensure_namespace, self._api, self._home))
                    if not self._election:
                        heard = await self._insist(self._last_renewal)
                if not self._election:
                    tasks.create_task(show_life(self._api, self._home, COMPONENT, self._is_at_work))
                    await self._lead(heard)
                while self._election:
                    self._starting = None
                    await self._election.acquire()
                    term = tasks.create_task(self._lead(self._election.predecessor_heard))
                    await self._election.keep()
                    term.cancel()
                    await asyncio.wait([term])
        finally:
            if self._election:
                await self._election.release()
            await self._api.finish_background()

    async def _insist(self, call: Callable[[], Awaitable[T]]) -> T:
        def failed(error: ApiError) -> None:
            self._starting = str(error)

        return await retry(call, ApiError, longest=1, doing="start", failed=failed)

    async def _last_renewal(self) -> float:
        lease = await self._api.get(LEASES, self._home, COMPONENT)
        return seconds(dig(lease, "spec", "renewTime"))

    async def _lead(self, predecessor_heard: float) -> None:
        api, cache = self._api, self._cache
        # Budgets that we could not read must be neither refilled nor overwritten.
        legacy, onsets = await self._insist(partial(read_published, api))
        await self._insist(partial(cache.workloads.learn_release, api))
        await cache.until_ready()
        store = Store(api, cache, self._home, legacy, self._dry_run)
        with self._term() as registry:
            context = Context(api, cache, store, self._recorder, registry, self._dry_run)
            fleet = Fleet(cache, onsets)
            publisher, quarantines = Publisher(context, fleet, legacy), Quarantines(context, fleet)
            pressure = PressureLabels(context)
            hangs = Hangs(context, lambda: pressure.readings)
            self._worker = Worker(context, fleet, publisher, quarantines, hangs)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._worker.run([*legacy.budgets, *legacy.histories]))
                tasks.create_task(fleet.run())
                tasks.create_task(hangs.run())
                # In a dry run another scheduler places the jobs, and only restarts are compared.
                if self._observer:
                    BypassReporter(context)
                    extractor = Extractor(context.cache.references.namespace_created)
                    metering = Metering(context, lambda: pressure.readings)
                    self.config_maps = (
                        *publisher.config_maps,
                        quarantines.config_map,
                        lingering_map(context),
                        metering.config_map,
                    )
                    for part in (
                        *self.config_maps,
                        LedgerWriter(
                            context, self._observer, extractor, metering, predecessor_heard
                        ),
                        metering,
                        extractor,
                        StatusWriter(context, extractor),
                        PodGroups(context),
                        NativeConditions(context),
                        QueueStatus(context),
                        Maintenance(context),
                        TimeLimits(context),
                        NodeChecks(context, quarantines),
                        NodeEvents(context, fleet),
                        pressure,
                        ScaleDownGuard(context),
                        SwitchMap(context),
                    ):
                        tasks.create_task(part.run())
                    tasks.create_task(announce_set_aside(cache.watches, self._recorder))
                self._starting = None

    @contextmanager
    def _term(self) -> Iterator[CollectorRegistry]:
        """Drop the term's metrics and listeners when it ends, so that the next starts clean."""
        cache, registry = self._cache, CollectorRegistry()
        lists: list[list[Callable[..., Any]]] = [
            cache.gang_listeners,
            cache.node_listeners,
            cache.health_listeners,
            cache.pod_listeners,
            cache.settings_listeners,
            cache.published.listeners,
            cache.workloads.group_listeners,
            cache.schedule.listeners,
            cache.inventory.rebuilt,
            cache.inventory.lingering.listeners,
        ]
        lengths = [len(listeners) for listeners in lists]
        self.registry.register(registry)
        try:
            yield registry
        finally:
            self._worker, self.config_maps = None, ()
            self.registry.unregister(registry)
            for listeners, length in zip(lists, lengths, strict=True):
                del listeners[length:]
