"""The stored form of administrators' orders. Only their commands write it."""

import orjson
from pydantic import TypeAdapter

from npu_cluster.kube.api import Json
from npu_cluster.store.documents import VERSION, read_document, validated
from npu_core.steering import Steering

NAME = "npusched-steering"
KEY = "steering.json"
_STEERING = TypeAdapter(Steering)


def read_steering(config_map: Json) -> Steering:
    if not config_map.get("data"):
        return Steering()
    return validated(config_map, _STEERING, read_document(config_map, KEY))


def steering_data(steering: Steering) -> dict[str, str]:
    document = {"version": VERSION} | _STEERING.dump_python(steering, mode="json")
    return {KEY: orjson.dumps(document).decode()}
