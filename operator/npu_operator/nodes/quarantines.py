"""Keeps the quarantine ConfigMap. It is the only record, so deleting it pardons everything."""

import time
from collections import deque
from dataclasses import dataclass

from npu_cluster.kube.api import Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.store.quarantine import NAME, quarantine_data, read_records
from npu_core.recovery import quarantine
from npu_core.recovery.quarantine import QuarantineRecord
from npu_core.recovery.rules import Rules
from npu_operator.context import Context
from npu_operator.nodes.fleet import Fleet

MAX_PENDING = 50_000


@dataclass(frozen=True, slots=True)
class _Sighting:
    node: str
    at: float
    unhealthy: int = 0
    crashed_job: str = ""


class Quarantines:
    def __init__(self, context: Context, fleet: Fleet, rules: Rules) -> None:
        self._mirror, self._fleet, self._rules = context.mirror, fleet, rules
        self._unhealthy: dict[str, int] = {}
        self._pending: deque[_Sighting] = deque()
        self._applied = 0
        self.config_map = SharedMap(
            context.api, context.settings.namespace, NAME, self._edit, self._saved
        )
        for node in self._mirror.inventory.machines:
            self._node_changed(node)
        fleet.listeners.append(self._node_changed)

    def blame(self, node: str, job_id: str) -> None:
        self._note(_Sighting(node, time.time(), crashed_job=job_id))

    def _node_changed(self, node: str) -> None:
        health = self._mirror.health(node)
        if not health.exists:
            self._unhealthy.pop(node, None)
            self.config_map.touch()
        elif health.devices and health.devices.unhealthy != self._unhealthy.get(node):
            self._unhealthy[node] = health.devices.unhealthy
            self._note(_Sighting(node, time.time(), health.devices.unhealthy))

    def _note(self, sighting: _Sighting) -> None:
        if len(self._pending) < MAX_PENDING:
            self._pending.append(sighting)
        self.config_map.touch()

    def _edit(self, config_map: Json) -> None:
        stored, rules = read_records(config_map), self._rules
        records = dict(stored)
        for seen in self._pending:
            record = quarantine.forgiven(records.get(seen.node, QuarantineRecord()), seen.at, rules)
            if seen.crashed_job:
                room = quarantine.may_bar_another(
                    records, len(self._fleet.npu_nodes), seen.at, rules
                )
                record = quarantine.blame(record, seen.crashed_job, seen.at, rules, may_bar=room)
            else:
                record = quarantine.observe(record, seen.unhealthy, seen.at, rules)
            records[seen.node] = record
        self._applied, now = len(self._pending), time.time()
        kept = {
            node: rest
            for node, record in records.items()
            if node in self._mirror.inventory.machines
            and (rest := quarantine.forgiven(record, now, rules)) != QuarantineRecord()
        }
        if kept != stored:
            config_map["data"] |= quarantine_data(kept)

    def _saved(self) -> None:
        for _ in range(self._applied):
            self._pending.popleft()
        self._applied = 0
