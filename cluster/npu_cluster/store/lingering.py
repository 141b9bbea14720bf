"""The stored form of containers that have outlived their pods: one ConfigMap for all nodes."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from npu_cluster.cache.lingering import Leftover
from npu_cluster.store.job_state import read_document, validated

NAME = "npusched-lingering"
KEY = "lingering.json"
MOST = 2000  # so many fit into a ConfigMap, even with the longest node names


class _LeftoverV1(BaseModel):
    node: str
    chips: int
    seconds: float
    grace: int
    boot_id: str


class _LingeringV1(BaseModel):
    version: int = 1
    pods: dict[str, _LeftoverV1] = {}


def read_leftovers(config_map: Mapping[str, Any]) -> dict[str, Leftover]:
    if not config_map.get("data"):
        return {}
    stored = validated(config_map, _LingeringV1, read_document(config_map, KEY))
    return {uid: Leftover(**dict(each)) for uid, each in stored.pods.items()}


def lingering_data(leftovers: Mapping[str, Leftover]) -> dict[str, str]:
    """If there are too many, those that may run longest are kept."""
    longest = sorted(leftovers, key=lambda uid: (-leftovers[uid].seconds, uid))[:MOST]
    pods = {u: _LeftoverV1.model_validate(leftovers[u], from_attributes=True) for u in longest}
    return {KEY: _LingeringV1(pods=pods).model_dump_json()} if pods else {}
