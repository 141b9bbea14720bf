"""The stored form of quarantines, node checks and records: one ConfigMap for all nodes."""

from collections.abc import Mapping
from typing import Any

import orjson
from pydantic import TypeAdapter

from npu_cluster.store.documents import VERSION, read_document, validated
from npu_core.health import Barred
from npu_core.recovery.quarantine import QuarantineRecord

NAME = "npusched-quarantine"
KEY = "quarantine.json"
# An annotation that starts so asks the operator to pardon its value, `NODE` or `NODE/CHIP`.
LIFT = "npusched.io/lift-"
_MAX_BYTES = 900 * 1024


_NODES = TypeAdapter(dict[str, QuarantineRecord])


def read_records(config_map: Mapping[str, Any]) -> dict[str, QuarantineRecord]:
    if not config_map.get("data"):
        return {}
    return validated(config_map, _NODES, read_document(config_map, KEY).get("nodes", {}))


def barred_by(records: Mapping[str, QuarantineRecord]) -> Mapping[str, Barred]:
    barred = {node: record.barred for node, record in records.items()}
    return {node: bar for node, bar in barred.items() if bar != Barred()}


def quarantine_data(records: Mapping[str, QuarantineRecord]) -> dict[str, str]:
    """When it cannot all fit, checks and the longest quarantines stay, and the oldest marks go."""

    def last_barred(node: str) -> tuple[bool, float]:
        bar = records[node].barred
        times = bar.node_until, *bar.chips_until.values(), *bar.marks
        return bar.held or bool(bar.untested), max(times)

    names = sorted(sorted(records), key=last_barred, reverse=True)
    nodes = _NODES.dump_python(dict(records), mode="json", exclude_defaults=True)
    while True:
        document = {"version": VERSION, "nodes": {name: nodes[name] for name in names}}
        text = orjson.dumps(document, option=orjson.OPT_SORT_KEYS)
        if len(text) <= _MAX_BYTES:
            return {KEY: text.decode()}
        del names[len(names) * 3 // 4 :]
