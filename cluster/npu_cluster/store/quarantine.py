"""The stored form of quarantines: one ConfigMap for all nodes."""

from collections.abc import Mapping
from typing import Any, Self

import orjson
from pydantic import BaseModel

from npu_cluster.store.job_state import VERSION, read_document, validated
from npu_core.health import Barred
from npu_core.recovery.quarantine import Chip, QuarantineRecord

NAME = "npusched-quarantine"
KEY = "quarantine.json"
# An annotation that starts so asks the operator to pardon its value, `NODE` or `NODE/CHIP`.
LIFT = "npusched.io/lift-"
_MAX_BYTES = 900 * 1024


class _ChipV1(BaseModel):
    faults: tuple[float, ...] = ()
    down: bool = False
    level: int = 0
    until: float = 0.0


class _NodeV1(BaseModel):
    chips: dict[int, _ChipV1] = {}
    crashes: dict[str, float] = {}
    level: int = 0
    until: float = 0.0

    @classmethod
    def of(cls, record: QuarantineRecord) -> Self:
        chips = {
            number: _ChipV1(faults=chip.faults, down=chip.down, level=chip.level, until=chip.until)
            for number, chip in record.chips.items()
        }
        return cls(chips=chips, crashes=record.crashes, level=record.level, until=record.until)

    def value(self) -> QuarantineRecord:
        chips = {n: Chip(c.faults, c.down, c.level, c.until) for n, c in self.chips.items()}
        return QuarantineRecord(chips, self.crashes, self.level, self.until)


class _QuarantineV1(BaseModel):
    nodes: dict[str, _NodeV1] = {}


def read_records(config_map: Mapping[str, Any]) -> dict[str, QuarantineRecord]:
    if not config_map.get("data"):
        return {}
    stored = validated(config_map, _QuarantineV1, read_document(config_map, KEY))
    return {name: node.value() for name, node in stored.nodes.items()}


def read_barred(config_map: Mapping[str, Any]) -> Mapping[str, Barred]:
    barred = {node: record.barred for node, record in read_records(config_map).items()}
    return {node: bar for node, bar in barred.items() if bar.node_until or bar.chips_until}


def quarantine_data(records: Mapping[str, QuarantineRecord]) -> dict[str, str]:
    """When it cannot all fit, the longest quarantines stay and mere suspicions go."""

    def last_barred(node: str) -> float:
        return max((records[node].until, *records[node].barred.chips_until.values()))

    names = sorted(sorted(records), key=last_barred, reverse=True)
    nodes = {
        n: _NodeV1.of(records[n]).model_dump(mode="json", exclude_defaults=True) for n in names
    }
    while True:
        document = {"version": VERSION, "nodes": {name: nodes[name] for name in names}}
        text = orjson.dumps(document, option=orjson.OPT_SORT_KEYS)
        if len(text) <= _MAX_BYTES:
            return {KEY: text.decode()}
        del names[len(names) * 3 // 4 :]
