"""Keeps `vcjob-fault-npu-cm` and `job-reschedule-reason` in step with our own state."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from npu_cluster.decode.objects import strings
from npu_cluster.kube.api import CONFIG_MAPS, Api, Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.store.settings import HOME
from npu_core.huawei import faults, jobs, records
from npu_core.huawei.adoption import Legacy, read_legacy, read_onsets
from npu_core.huawei.faults import Budget, FaultJob
from npu_core.huawei.nodes import fault_node
from npu_core.huawei.wire import MAX_CONFIG_MAP_BYTES, size_of
from npu_core.recovery.state import GangState, Incident
from npu_core.workloads import Gang
from npu_operator.context import Context
from npu_operator.nodes.fleet import Fleet

log = logging.getLogger(__name__)

FAULTS_NAMESPACE = "volcano-system"
RECORDS_NAMESPACE = "mindx-dl"
PUBLISHED_LABEL = "npusched.io/published"

MOST_WARNINGS = 100
NOT_PUBLISHED = (
    f"ConfigMap {faults.NAME} is full, and this namespace has had its share. Ascend Operator "
    "will take this job to have no retries left. Delete jobs that are no longer needed."
)

T = TypeVar("T")


async def read_published(api: Api) -> tuple[Legacy, dict[str, float]]:
    """What an earlier writer left: budgets and records, and when each faulty node became so."""
    left = strings(await api.get(CONFIG_MAPS, FAULTS_NAMESPACE, faults.NAME), "data")
    history = strings(await api.get(CONFIG_MAPS, RECORDS_NAMESPACE, records.NAME), "data")
    legacy = read_legacy(left.get(faults.BUDGETS), history.get(records.KEY))
    return legacy, read_onsets(left.get(faults.NODES))


class Publisher:
    """It starts from what was already published, so no entry is missing until its job is judged.

    A service's published total is the sum of its replicas' states, so those states replace it from
    the start. Beside it, each would count twice.
    """

    def __init__(self, context: Context, fleet: Fleet, legacy: Legacy) -> None:
        self._cache, self._fleet, self._recorder = context.cache, fleet, context.recorder
        stored = {gang_id: _history(state) for gang_id, state in self._cache.states.by_gang.items()}
        ours = {gang_id: history for gang_id, history in stored.items() if history}
        summed = {history.gang_id for history in ours.values()}
        self._budgets = dict(legacy.budgets)
        self._histories = {**legacy.without(summed).histories, **ours}
        self._incidents: dict[str, tuple[Gang, Incident]] = {}
        self._nodes: set[str] = set()
        self._cut: dict[str, list[str]] = {}
        self._faults = SharedMap(context.api, FAULTS_NAMESPACE, faults.NAME, self._edit_faults)
        self._records = SharedMap(context.api, RECORDS_NAMESPACE, records.NAME, self._edit_records)
        self.config_maps = (self._faults, self._records)
        for config_map in self.config_maps:
            config_map.touch()
        for node in self._cache.inventory.machines:
            self._node_changed(node)
        fleet.listeners.append(self._node_changed)

    def note(self, gang_id: str, gang: Gang | None, state: GangState | None) -> None:
        """Call with the gang's state once that is stored."""
        incident = state.incident if state and state.incident and state.incident.is_fault else None
        budget = None
        if gang and gang.options.fault_scheduling != "off":
            times = jobs.retries_to_publish(gang, state)
            budget = Budget(gang.workload.id, gang.uid, times, bool(incident or gang.bound))
        _, before = self._incidents.get(gang_id, (None, None))
        _put(self._incidents, gang_id, (gang, incident) if gang and incident else None)
        known = self._budgets.get(gang_id)
        # Whether it runs matters only when there is no room for everyone.
        started = known and budget and replace(known, running=budget.running) == budget
        changed = _put(self._budgets, gang_id, budget) and (bool(self._cut) or not started)
        if changed or incident != before:
            self._faults.touch()
        if _put(self._histories, gang_id, _history(state)):
            self._records.touch()

    def lists(self, gang_id: str) -> bool:
        return gang_id in self._budgets or gang_id in self._histories

    def _node_changed(self, node: str) -> None:
        listed = self._node_entry(node, 0) is not None
        if listed or node in self._nodes:
            self._faults.touch()
        (self._nodes.add if listed else self._nodes.discard)(node)

    def _node_entry(self, node: str, since: float) -> Mapping[str, object] | None:
        used = 0
        for pod in self._cache.gangs.pods_on(node):
            used |= 0 if pod.finished else pod.chips
        lapsed = node in self._fleet.lapsed
        return fault_node(node, self._fleet.view(node), used, since, lapsed=lapsed)

    def _fault_job(self, gang: Gang, incident: Incident) -> FaultJob:
        views = {member.node: self._fleet.view(member.node) for member in incident.faulty}
        hardware = ""
        if member := next((m for m in incident.members if m.resource), None):
            machine = self._cache.inventory.machines.get(member.node)
            labels = (
                machine.labels
                if machine
                else dict(gang.seats[0].shape.selector if gang.seats else ())
            )
            super_pod = bool(gang.options.sp_block) or gang.options.schedule_policy.endswith("-sp")
            hardware = jobs.hardware_key(member.resource, labels, super_pod)
        entry = jobs.fault_job(gang, incident, views)
        return FaultJob(gang.workload.id, hardware, entry, jobs.rank_occurrences(incident))

    def _edit_faults(self, config_map: Json) -> None:
        onsets, now = read_onsets(config_map["data"].get(faults.NODES)), self._cache.clock.now()
        nodes = (self._node_entry(node, onsets.get(node, now)) for node in sorted(self._nodes))
        config_map["data"], cut = faults.render_faults(
            config_map["data"],
            self._budgets.values(),
            filter(None, nodes),
            [self._fault_job(*self._incidents[gang_id]) for gang_id in sorted(self._incidents)],
            _room(config_map),
        )
        if cut and cut.keys() != self._cut.keys():
            log.warning("%s is full, so these keys are incomplete: %s", faults.NAME, ", ".join(cut))
        self._cut = cut
        for gang_id in cut.get(faults.BUDGETS, ())[:MOST_WARNINGS]:
            if (gang := self._cache.gangs.get(gang_id)) and gang.options.retry_times > 0:
                self._recorder.emit(gang, "BudgetNotPublished", NOT_PUBLISHED)
        watch_over(config_map)

    def _edit_records(self, config_map: Json) -> None:
        room = _room(config_map) - size_of(config_map["data"] | {records.KEY: ""})
        limit = min(records.MAX_BYTES, room)
        config_map["data"][records.KEY] = records.render_records(self._histories.values(), limit)
        config_map["metadata"].setdefault("annotations", {})[HOME] = self._cache.settings.namespace
        watch_over(config_map)


def _history(state: GangState | None) -> GangState | None:
    """The part of a gang's state that is published, under its workload's id."""
    if not (state and state.total):
        return None
    return GangState(state.workload or state.gang_id, total=state.total, records=state.records)


def _room(config_map: Json) -> int:
    return MAX_CONFIG_MAP_BYTES - size_of(config_map.get("binaryData") or {})


def watch_over(config_map: Json) -> None:
    """The label lets kopf watch what we write without the health reports beside it."""
    config_map["metadata"].setdefault("labels", {})[PUBLISHED_LABEL] = "true"


def _put(table: dict[str, T], key: str, value: T | None) -> bool:
    """Set or remove an entry, and say whether that changed it."""
    before = table.pop(key, None)
    if value is not None:
        table[key] = value
    return value != before
