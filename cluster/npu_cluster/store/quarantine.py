"""The stored form of quarantines: one ConfigMap for all nodes."""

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


def read_barred(config_map: Mapping[str, Any]) -> Mapping[str, Barred]:
    barred = {node: record.barred for node, record in read_records(config_map).items()}
    return {node: bar for node, bar in barred.items() if bar.node_until or bar.chips_until}


def quarantine_data(records: Mapping[str, QuarantineRecord]) -> dict[str, str]:
    """When it cannot all fit, the longest quarantines stay and mere suspicions go."""

    def last_barred(node: str) -> float:
        return max((records[node].until, *records[node].barred.chips_until.values()))

    names = sorted(sorted(records), key=last_barred, reverse=True)
    nodes = _NODES.dump_python(dict(records), mode="json", exclude_defaults=True)
    while True:
        document = {"version": VERSION, "nodes": {name: nodes[name] for name in names}}
        text = orjson.dumps(document, option=orjson.OPT_SORT_KEYS)
        if len(text) <= _MAX_BYTES:
            return {KEY: text.decode()}
        del names[len(names) * 3 // 4 :]
