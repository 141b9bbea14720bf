"""Tells people what recovery did: Events, logs and metrics."""

import logging
from collections.abc import Iterable

from prometheus_client import Counter, Gauge, Histogram

from npu_cluster.kube.api import ApiError, Json
from npu_cluster.kube.events import Recorder
from npu_cluster.store.documents import StateError
from npu_core.huawei.nodes import eviction_message
from npu_core.recovery.situation import Decision
from npu_core.recovery.state import GangState, Incident
from npu_core.workloads import Gang, Pod, Ref
from npu_operator.context import Context
from npu_operator.nodes.fleet import Fleet

log = logging.getLogger(__name__)

MAX_EVICT_EVENTS = 32
RECOVERY_BUCKETS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1200, 3600)


class DryRecorder(Recorder):
    """Logs each Event, once, where the real recorder would write it."""

    async def _write(self, event: Json) -> None:
        about = event["involvedObject"]
        name = f"{about['kind']} {about['namespace']}/{about['name']}"
        log.warning("dry run, nothing done: %s: %s: %s", name, event["reason"], event["message"])


class Reporter:
    def __init__(self, context: Context, fleet: Fleet) -> None:
        self._recorder, self._fleet, self._dry_run = context.recorder, fleet, context.dry_run
        registry, cache = context.registry, context.cache
        self._incidents = Counter(
            "npusched_incidents", "Incidents opened, by cause", ["reason"], registry=registry
        )
        self._recovery = Histogram(
            "npusched_recovery_seconds",
            "From detecting a fault until the job runs again",
            buckets=RECOVERY_BUCKETS,
            registry=registry,
        )
        Gauge("npusched_holds", "Live holds", registry=registry).set_function(
            lambda: sum(1 for _ in cache.reservations)
        )
        Gauge("npusched_waiting_jobs", "Jobs that wait", registry=registry).set_function(
            lambda: cache.schedule.current.waiting
        )
        Gauge(
            "npusched_restarts_paused", "1 while a mass failure pauses restarts", registry=registry
        ).set_function(lambda: fleet.braked(cache.clock.now()))

    def warn(self, gang: Gang, about_owner: Iterable[tuple[str, str]]) -> None:
        if gang.finished:
            return
        if gang.options.warnings:
            self._recorder.emit(gang, "InvalidLabel", "; ".join(gang.options.warnings))
        for reason, message in about_owner:
            self._recorder.emit(gang, reason, message)

    def refused(self, gang: Gang, error: ApiError) -> None:
        message = f"Its recovery waits, because a write keeps failing: {error}"
        self._recorder.emit(gang, "WriteRefused", message)

    def unreadable(self, gang: Gang, error: StateError) -> None:
        message = f"Recovery is off until this is repaired or deleted: {error}"
        self._recorder.emit(gang, "StateUnreadable", message)

    def evicted(self, pod: Pod, cause: str) -> None:
        ref = Ref("v1", "Pod", pod.name, pod.uid)
        self._recorder.emit_on(pod.namespace, ref, cause, "Pod is evicted: a job needs its room")

    def report(self, gang: Gang, before: GangState, decision: Decision) -> None:
        """Call once the decision's state is stored."""
        state = decision.state
        for notice in decision.notices:
            self._recorder.emit(gang, notice.reason, notice.message, warning=notice.warning)
        if self._dry_run or state == before:
            return
        for notice in decision.notices:
            log.info("%s: %s: %s", gang.id, notice.reason, notice.message)
        if state.incident and state.incidents > before.incidents:
            self._incidents.labels(state.incident.cause).inc()
            if not state.incident.force:
                self._announce_evictions(gang, state.incident)
        was = before.unfolding
        for record in state.records:
            if was and record.detected == was.detected and record.running and record.published:
                self._recovery.observe(record.running - record.detected)

    def _announce_evictions(self, gang: Gang, incident: Incident) -> None:
        targets = sorted(incident.targets.values(), key=lambda member: not member.reason)
        for member in [member for member in targets if not member.delegated][:MAX_EVICT_EVENTS]:
            message = eviction_message(member, self._fleet.view(member.node))
            if not (incident.is_fault and incident.faulty):
                message = f"Pod is evicted: {incident.cause}"
            pod = Ref("v1", "Pod", member.name, member.uid)
            self._recorder.emit_on(gang.namespace, pod, "Evict", message)
