"""Keeps the quarantine ConfigMap. It is the only record, so deleting it pardons everything."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from npu_cluster.kube.api import Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.store.quarantine import LIFT, NAME, quarantine_data, read_records
from npu_core.recovery import quarantine
from npu_core.recovery.quarantine import QuarantineRecord
from npu_core.text import utc
from npu_operator.context import Context
from npu_operator.nodes.fleet import Fleet
from npu_operator.publishing.publisher import watch_over

MAX_PENDING = 50_000


@dataclass(frozen=True, slots=True)
class _Sighting:
    node: str
    at: float
    unhealthy: int = 0
    crashed_job: str = ""


class Quarantines:
    def __init__(self, context: Context, fleet: Fleet) -> None:
        self._cache, self._fleet = context.cache, fleet
        self._recorder = context.recorder
        self._news: list[tuple[str, str, str]] = []  # Events to emit once the edit is stored
        self._unhealthy: dict[str, int] = {}
        self._pending: deque[_Sighting] = deque()
        self._applied = 0
        self.config_map = SharedMap(
            context.api, context.cache.settings.namespace, NAME, self._edit, self._saved
        )
        for node in self._cache.inventory.machines:
            self._node_changed(node)
        fleet.listeners.append(self._node_changed)
        self.config_map.touch()  # someone may have asked for a pardon while nobody led

    def blame(self, node: str, gang_id: str) -> None:
        self._note(_Sighting(node, self._cache.clock.now(), crashed_job=gang_id))

    def _node_changed(self, node: str) -> None:
        health = self._cache.health(node)
        if not health.exists:
            self._unhealthy.pop(node, None)
            self.config_map.touch()
        elif health.devices and health.devices.unhealthy != self._unhealthy.get(node):
            self._unhealthy[node] = health.devices.unhealthy
            self._note(_Sighting(node, self._cache.clock.now(), health.devices.unhealthy))

    def _note(self, sighting: _Sighting) -> None:
        if len(self._pending) < MAX_PENDING:
            self._pending.append(sighting)
        self.config_map.touch()

    def _edit(self, config_map: Json) -> None:
        stored, rules = read_records(config_map), self._cache.policy.recovery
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
        notes = config_map["metadata"].get("annotations") or {}
        for key in [key for key in notes if key.startswith(LIFT)]:
            node, _, chip = notes.pop(key).partition("/")
            if node in records:
                number = int(chip) if chip.isdecimal() and len(chip) < 5 else None
                records[node] = quarantine.lifted(records[node], number)
        self._applied, now = len(self._pending), self._cache.clock.now()
        kept = {
            node: rest
            for node, record in records.items()
            if node in self._cache.inventory.machines
            and (rest := quarantine.forgiven(record, now, rules)) != QuarantineRecord()
        }
        if kept != stored:
            config_map["data"] |= quarantine_data(kept)
        self._news = list(_news(stored, kept, now))
        watch_over(config_map)

    def _saved(self) -> None:
        for _ in range(self._applied):
            self._pending.popleft()
        self._applied = 0
        for node, reason, message in self._news:
            self._recorder.emit_on_node(node, reason, message, warning=reason == "Quarantined")


def _news(
    before: Mapping[str, QuarantineRecord], after: Mapping[str, QuarantineRecord], now: float
) -> Iterator[tuple[str, str, str]]:
    nothing = QuarantineRecord()
    for node in before.keys() | after.keys():
        was, bars = (quarantine.in_force(each.get(node, nothing), now) for each in (before, after))
        if set(bars) - set(was):
            parts = (f"{bar.subject} until {utc(bar.until)}, as {bar.reason}" for bar in bars)
            yield node, "Quarantined", f"No new NPU pods on {'; '.join(parts)}."
        elif lifted := [bar.subject for bar in was if bar not in bars]:
            yield node, "QuarantineLifted", f"New pods may use {', '.join(lifted)} again."
