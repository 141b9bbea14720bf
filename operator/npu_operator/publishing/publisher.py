"""Keeps `vcjob-fault-npu-cm` and `job-reschedule-reason` in step with our own state."""

import logging
import time
from collections.abc import Mapping
from typing import TypeVar

from npu_cluster.decode.objects import strings
from npu_cluster.kube.api import CONFIG_MAPS, Api, Json
from npu_cluster.kube.config_maps import SharedMap
from npu_core.huawei import faults, jobs, records
from npu_core.huawei.adoption import Legacy, read_legacy, read_onsets
from npu_core.huawei.faults import Budget, FaultJob
from npu_core.huawei.nodes import fault_node
from npu_core.huawei.wire import MAX_CONFIG_MAP_BYTES, size_of
from npu_core.recovery.state import Incident, JobState
from npu_core.workloads import Gang
from npu_operator.context import Context
from npu_operator.nodes.fleet import Fleet

log = logging.getLogger(__name__)

FAULTS_NAMESPACE = "volcano-system"
RECORDS_NAMESPACE = "mindx-dl"
PUBLISHED_LABEL = "npusched.io/published"

T = TypeVar("T")


async def read_published(api: Api) -> tuple[Legacy, dict[str, float]]:
    """What an earlier writer left: budgets and records, and when each faulty node became so."""
    left = strings(await api.get(CONFIG_MAPS, FAULTS_NAMESPACE, faults.NAME), "data")
    history = strings(await api.get(CONFIG_MAPS, RECORDS_NAMESPACE, records.NAME), "data")
    legacy = read_legacy(left.get(faults.BUDGETS), history.get(records.KEY))
    return legacy, read_onsets(left.get(faults.NODES))


class Publisher:
    """It starts from what was already published, so no entry is missing until its job is judged."""

    def __init__(self, context: Context, fleet: Fleet, legacy: Legacy) -> None:
        self._mirror, self._fleet = context.mirror, fleet
        self._budgets, self._histories = dict(legacy.budgets), dict(legacy.histories)
        self._incidents: dict[str, tuple[Gang, Incident]] = {}
        self._nodes: set[str] = set()
        self._cut: list[str] = []
        self._faults = SharedMap(context.api, FAULTS_NAMESPACE, faults.NAME, self._edit_faults)
        self._records = SharedMap(context.api, RECORDS_NAMESPACE, records.NAME, self._edit_records)
        self.config_maps = (self._faults, self._records)
        for config_map in self.config_maps:
            config_map.touch()
        for node in self._mirror.inventory.machines:
            self._node_changed(node)
        fleet.listeners.append(self._node_changed)

    def note(self, job_id: str, job: Gang | None, state: JobState | None) -> None:
        """Call with the job's state once that is stored."""
        budget = None
        if job and job.options.fault_scheduling != "off":
            budget = Budget(job_id, job.uid, jobs.retries_to_publish(job, state))
        incident = state.incident if state and state.incident and state.incident.is_fault else None
        _, before = self._incidents.get(job_id, (None, None))
        _put(self._incidents, job_id, (job, incident) if job and incident else None)
        if _put(self._budgets, job_id, budget) or incident != before:
            self._faults.touch()
        history = None
        if state and state.total:
            history = JobState(job_id, total=state.total, records=state.records)
        if _put(self._histories, job_id, history):
            self._records.touch()

    def lists(self, job_id: str) -> bool:
        return job_id in self._budgets or job_id in self._histories

    def saw(self, name: str, version: str | None) -> None:
        """One of the ConfigMaps changed or, without a version, was deleted."""
        for config_map in self.config_maps:
            if config_map.name == name and config_map.version != version:
                config_map.touch()

    def _node_changed(self, node: str) -> None:
        listed = self._node_entry(node, 0) is not None
        if listed or node in self._nodes:
            self._faults.touch()
        (self._nodes.add if listed else self._nodes.discard)(node)

    def _node_entry(self, node: str, since: float) -> Mapping[str, object] | None:
        used = 0
        for pod in self._mirror.gangs.pods_on(node):
            used |= 0 if pod.finished else pod.chips
        lapsed = node in self._fleet.lapsed
        return fault_node(node, self._fleet.view(node), used, since, lapsed=lapsed)

    def _fault_job(self, job: Gang, incident: Incident) -> FaultJob:
        views = {member.node: self._fleet.view(member.node) for member in incident.faulty}
        hardware = ""
        if member := next((m for m in incident.members if m.resource), None):
            machine = self._mirror.inventory.machines.get(member.node)
            labels = (
                machine.labels
                if machine
                else dict(job.seats[0].shape.selector if job.seats else ())
            )
            hardware = jobs.hardware_key(member.resource, labels, job.options.sp_block)
        entry = jobs.fault_job(job, incident, views)
        return FaultJob(job.id, hardware, entry, jobs.rank_occurrences(incident))

    def _edit_faults(self, config_map: Json) -> None:
        onsets, now = read_onsets(config_map["data"].get(faults.NODES)), time.time()
        nodes = (self._node_entry(node, onsets.get(node, now)) for node in sorted(self._nodes))
        config_map["data"], cut = faults.render_faults(
            config_map["data"],
            self._budgets.values(),
            filter(None, nodes),
            [self._fault_job(*self._incidents[job_id]) for job_id in sorted(self._incidents)],
            _room(config_map),
        )
        if cut and cut != self._cut:
            log.warning("%s is full, so these keys are incomplete: %s", faults.NAME, ", ".join(cut))
        self._cut = cut
        _claim(config_map)

    def _edit_records(self, config_map: Json) -> None:
        room = _room(config_map) - size_of(config_map["data"] | {records.KEY: ""})
        limit = min(records.MAX_BYTES, room)
        config_map["data"][records.KEY] = records.render_records(self._histories.values(), limit)
        _claim(config_map)


def _room(config_map: Json) -> int:
    return MAX_CONFIG_MAP_BYTES - size_of(config_map.get("binaryData") or {})


def _claim(config_map: Json) -> None:
    """The label lets us watch these two without the health reports beside them."""
    config_map["metadata"].setdefault("labels", {})[PUBLISHED_LABEL] = "true"


def _put(table: dict[str, T], key: str, value: T | None) -> bool:
    """Set or remove an entry, and say whether that changed it."""
    before = table.pop(key, None)
    if value is not None:
        table[key] = value
    return value != before
