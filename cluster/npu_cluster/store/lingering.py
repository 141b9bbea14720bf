"""The stored form of containers that have outlived their pods: one ConfigMap for all nodes."""

from collections.abc import Mapping
from typing import Any

import orjson
from pydantic import TypeAdapter

from npu_cluster.cache.lingering import Leftover
from npu_cluster.store.documents import VERSION, read_document, validated

NAME = "npusched-lingering"
KEY = "lingering.json"
MOST = 2000  # so many fit into a ConfigMap, even with the longest node names

_PODS = TypeAdapter(dict[str, Leftover])


def read_leftovers(config_map: Mapping[str, Any]) -> dict[str, Leftover]:
    if not config_map.get("data"):
        return {}
    return validated(config_map, _PODS, read_document(config_map, KEY).get("pods", {}))


def lingering_data(leftovers: Mapping[str, Leftover]) -> dict[str, str]:
    """If there are too many, those that may run longest are kept."""
    longest = sorted(leftovers, key=lambda uid: (-leftovers[uid].seconds, uid))[:MOST]
    unstored = {"__all__": {"until", "unadmitted"}}
    pods = _PODS.dump_python({uid: leftovers[uid] for uid in longest}, exclude=unstored)
    return {KEY: orjson.dumps({"version": VERSION, "pods": pods}).decode()} if pods else {}
