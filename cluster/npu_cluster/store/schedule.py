"""The stored form of what the extender has decided. Only the extender writes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

import orjson
from pydantic import TypeAdapter

from npu_cluster.kube.api import Json
from npu_cluster.store.documents import VERSION, pack, read_document, stored_as, validated
from npu_core.nodes import Reservation
from npu_core.scheduling.memory import Memory

NAME = "npusched-schedule"
KEY = "schedule.json"
# Orders for tens of thousands of pods would not fit in a ConfigMap as plain JSON.
_PACKED_KEY = "schedule.json.zlib.base64"
_PACK_ABOVE = 512 * 1024


@dataclass(frozen=True, slots=True)
class Schedule:
    memory: Memory = field(default_factory=Memory)
    # By holder: the reservations of gangs that are moving, or whose lost pods are being replaced.
    kept: Mapping[str, Reservation] = field(default_factory=dict)
    waiting: int = 0  # gangs
    idle: frozenset[str] = frozenset()  # the gangs that are past their queue's `idleTimeout`


_KEYS = stored_as(holder="gang", purpose="reason")
_RESERVATIONS = TypeAdapter(list[Reservation], config=_KEYS)
_MEMORY, _COUNT, _IDLE = TypeAdapter(Memory), TypeAdapter(int), TypeAdapter(frozenset[str])
_LISTS = ("reservations", "spares", "bookings")
_STORED = {each.name for each in fields(Memory) if each.compare} - {*_LISTS}


def read_schedule(config_map: Json) -> Schedule:
    if not (data := config_map.get("data")):
        return Schedule()
    document = read_document(config_map, _PACKED_KEY if _PACKED_KEY in data else KEY)
    kept, reservations, spares, bookings = (
        {each.holder: each for each in validated(config_map, _RESERVATIONS, document.get(key, []))}
        for key in ("kept", *_LISTS)
    )
    memory = validated(config_map, _MEMORY, {k: v for k, v in document.items() if k in _STORED})
    waiting = validated(config_map, _COUNT, document.get("waiting", 0))
    memory = replace(memory, reservations=reservations, spares=spares, bookings=bookings)
    return Schedule(memory, kept, waiting, validated(config_map, _IDLE, document.get("idle", [])))


def schedule_data(schedule: Schedule) -> dict[str, str]:
    document = _MEMORY.dump_python(schedule.memory, mode="json", include=_STORED)
    lists = {"kept": schedule.kept} | {key: getattr(schedule.memory, key) for key in _LISTS}
    for key, by_gang in lists.items():
        ordered = [by_gang[gang] for gang in sorted(by_gang)]
        document[key] = _RESERVATIONS.dump_python(ordered, mode="json")
    document |= {"version": VERSION, "waiting": schedule.waiting, "idle": sorted(schedule.idle)}
    text = orjson.dumps(document, option=orjson.OPT_SORT_KEYS)
    return {_PACKED_KEY: pack(text)} if len(text) > _PACK_ABOVE else {KEY: text.decode()}
