"""The stored form of the scheduling cycle's memory. Only the extender writes it."""

import base64
import zlib
from typing import Literal

from pydantic import BaseModel, ValidationError

from npu_cluster.kube.api import Json
from npu_cluster.store.job_state import StateError
from npu_core.nodes import Hold
from npu_core.orders import EvictionOrder
from npu_core.scheduling.memory import Memory, Reservation, Turn
from npu_core.scheduling.shares import RecentUse

NAME = "npusched-schedule"
KEY = "schedule.json"
# Orders for tens of thousands of pods would not fit in a ConfigMap as plain JSON.
_PACKED_KEY = "schedule.json.zlib.base64"
_PACK_ABOVE = 512 * 1024


class _ReservationV1(BaseModel):
    gang: str
    reason: Literal["waiting", "preemption"]
    until: float
    chips: dict[str, int]
    priority: int
    since: float
    busy: int
    needed: float = 0.0


class _OrderV1(BaseModel):
    gang: str
    pods: tuple[str, ...]
    cause: str
    until: float
    beneficiary: str


class _TurnV1(BaseModel):
    served: float
    ended: float


class _UseV1(BaseModel):
    """Chips by resource, then queue."""

    at: float = 0.0
    mean: dict[str, dict[str, float]] = {}
    current: dict[str, dict[str, float]] = {}


class _ScheduleV1(BaseModel):
    version: Literal[1]
    waiting: int = 0
    reservations: list[_ReservationV1] = []
    orders: list[_OrderV1] = []
    paused: dict[str, float] = {}
    turns: dict[str, _TurnV1] = {}
    recent: _UseV1 = _UseV1()
    loans: dict[str, str] = {}


def read_schedule(config_map: Json) -> tuple[Memory, int]:
    """The memory, and how many gangs were waiting."""
    data = config_map.get("data") or {}
    try:
        packed = data.get(_PACKED_KEY)
        text = zlib.decompress(base64.b64decode(packed)) if packed else data.get(KEY)
        stored = _ScheduleV1.model_validate_json(text) if text else _ScheduleV1(version=1)
    except (ValueError, zlib.error) as error:
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first else error
        raise StateError(
            f"cannot read ConfigMap {NAME}: {cause}. Delete it, and it is worked out again"
        ) from None
    reservations = {
        r.gang: Reservation(
            Hold(r.gang, r.reason, r.until, r.chips, r.priority, needed=r.needed), r.since, r.busy
        )
        for r in stored.reservations
    }
    orders = (EvictionOrder(o.gang, o.pods, o.cause, o.until, o.beneficiary) for o in stored.orders)
    turns = {gang: Turn(each.served, each.ended) for gang, each in stored.turns.items()}
    recent = RecentUse(stored.recent.at, stored.recent.mean, stored.recent.current)
    memory = Memory(reservations, tuple(orders), stored.paused, {}, turns, recent, stored.loans)
    return memory, stored.waiting


def schedule_data(memory: Memory, waiting: int) -> dict[str, str]:
    text = _ScheduleV1(
        version=1,
        waiting=waiting,
        reservations=[_reservation(each) for _, each in sorted(memory.reservations.items())],
        orders=[
            _OrderV1(
                gang=o.gang, pods=o.pods, cause=o.cause, until=o.until, beneficiary=o.beneficiary
            )
            for o in memory.orders
        ],
        paused=dict(sorted(memory.paused.items())),
        turns={g: _TurnV1(served=t.served, ended=t.ended) for g, t in sorted(memory.turns.items())},
        recent=_UseV1.model_validate(memory.recent, from_attributes=True),
        loans=dict(sorted(memory.loans.items())),
    ).model_dump_json()
    if len(text) > _PACK_ABOVE:
        return {_PACKED_KEY: base64.b64encode(zlib.compress(text.encode())).decode()}
    return {KEY: text}


def _reservation(reservation: Reservation) -> _ReservationV1:
    hold = reservation.hold
    return _ReservationV1(
        gang=hold.job,
        reason="waiting" if hold.reason == "waiting" else "preemption",
        until=hold.until,
        chips=dict(sorted(hold.chips.items())),
        priority=hold.priority,
        since=reservation.since,
        busy=reservation.busy,
        needed=hold.needed,
    )
