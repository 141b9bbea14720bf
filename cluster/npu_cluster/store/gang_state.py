"""The stored form of a gang's state: versioned JSON in a ConfigMap of our namespace."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import orjson
from pydantic import TypeAdapter

from npu_cluster.store.documents import (
    VERSION,
    pack,
    read_document,
    read_json,
    stored_as,
    validated,
)
from npu_core.orders import REBALANCED, EvictionOrder
from npu_core.recovery.policy import GIVE_UP_SECONDS, RecoveryPolicy
from npu_core.recovery.state import ROLLED_BACK, GangState, Incident, IncidentPod, Record

STATE_LABEL = "npusched.io/job-state"
HOLD_LABEL = "npusched.io/hold"
STATE_KEY = "state.json"
# The incident of a gang with thousands of pods would not fit in a ConfigMap as plain JSON.
_PACKED_KEY = "incident.json.zlib.base64"
_PACK_ABOVE = 256 * 1024

_KEYS = stored_as(gang_id="job_id", reservation="hold", holder="job", purpose="reason")
# pydantic takes a configuration for a dataclass only if that is nested in another type.
_STATE = TypeAdapter[GangState](cast(Any, GangState | None), config=_KEYS)


def state_name(gang_id: str) -> str:
    """Readable, and unique although gang ids may be longer than a name and hold a slash."""
    readable = re.sub("[^a-z0-9]+", "-", gang_id.lower())[:40].strip("-")
    return f"job-{readable}-{hashlib.sha256(gang_id.encode()).hexdigest()[:16]}"


def read_state(config_map: Mapping[str, Any]) -> GangState:
    document = read_document(config_map, STATE_KEY)
    if _PACKED_KEY in config_map["data"]:
        document["incident"] = read_json(config_map, _PACKED_KEY)
    # Earlier releases kept moves and orders here, and wrote no amount with a reservation.
    hold = document.get("hold")
    if not isinstance(hold, dict) or "amount" in hold:
        return validated(config_map, _STATE, document)
    hold["reason"] = "move" if hold.get("reason") == "rebalance" else hold.get("reason")
    earlier = validated(config_map, _EARLIER, hold | document)
    return _migrated(validated(config_map, _STATE, document), earlier)


@dataclass(frozen=True)
class _Earlier:
    orders: tuple[EvictionOrder, ...] = ()
    victims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # before there were orders
    victims_gone: bool = False


_EARLIER = TypeAdapter(_Earlier)


def _migrated(state: GangState, earlier: _Earlier) -> GangState:
    """Work out the reservation's amount, and open the incident of an order to stop the gang.

    Orders to stop other gangs are dropped. The cycle makes them again if they are still needed.
    """
    kept = state.reservation
    assert kept
    members = state.incident.members if state.incident else ()
    amount = sum(map(int.bit_count, [m.chips for m in members] or kept.chips.values()))
    resource = max((member.resource for member in members), default="")
    since = state.incident.detected if state.incident else 0.0
    state = replace(state, reservation=replace(kept, amount=amount, resource=resource, since=since))
    own = [order for order in earlier.orders if order.gang == state.gang_id]
    pods = () if earlier.victims_gone else earlier.victims.get(state.gang_id, ())
    if state.incident or state.unfolding or not (own or pods):
        return replace(state, displaced=kept.purpose == "recovery" and not state.incident)
    cause = own[0].cause if own else REBALANCED if kept.purpose == "move" else ROLLED_BACK
    deadline = kept.until - GIVE_UP_SECONDS
    detected = deadline - RecoveryPolicy().grace_over_time
    targets = tuple(IncidentPod(uid, "", "", target=True) for uid in (own[0].pods if own else pods))
    incident = Incident(state.incidents + 1, cause, detected, targets, "pods", deadline=deadline)
    state = state.recorded(Record(cause, detected))
    return replace(state, incident=incident, incidents=incident.number)


def state_config_map(state: GangState, namespace: str) -> dict[str, Any]:
    document = {"version": VERSION} | _STATE.dump_python(state, mode="json")
    data = {}
    if len(incident := orjson.dumps(document["incident"])) > _PACK_ABOVE:
        data[_PACKED_KEY], document["incident"] = pack(incident), None
    data[STATE_KEY] = orjson.dumps(document).decode()
    labels = {STATE_LABEL: "true"} | ({HOLD_LABEL: "true"} if state.reservation else {})
    meta = {"name": state_name(state.gang_id), "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data}
