"""The stored form of a gang's state: versioned JSON in a ConfigMap of our namespace."""

import base64
import hashlib
import re
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from npu_cluster.store.job_state_v1 import StateV1
from npu_core.recovery.state import JobState

VERSION = 1
STATE_LABEL = "npusched.io/job-state"
HOLD_LABEL = "npusched.io/hold"
STATE_KEY = "state.json"

# The incident of a gang with thousands of pods would not fit in a ConfigMap as plain JSON.
_PACKED_KEY = "incident.json.zlib.base64"
_PACK_ABOVE = 256 * 1024

_T = TypeVar("_T", bound=BaseModel)


class StateError(Exception):
    """Stored state that is damaged, or from a newer release. It must not be overwritten."""


def state_name(job_id: str) -> str:
    """Readable, and unique although job ids may be longer than a name and hold a slash."""
    readable = re.sub("[^a-z0-9]+", "-", job_id.lower())[:40].strip("-")
    return f"job-{readable}-{hashlib.sha256(job_id.encode()).hexdigest()[:16]}"


def read_state(config_map: Mapping[str, Any]) -> JobState:
    document = read_document(config_map, STATE_KEY)
    if packed := config_map["data"].get(_PACKED_KEY):
        try:
            document["incident"] = orjson.loads(zlib.decompress(base64.b64decode(packed)))
        except (ValueError, zlib.error) as error:
            raise _damaged(config_map, f"{_PACKED_KEY} cannot be unpacked: {error}") from None
    return validated(config_map, StateV1, document).value()


def state_config_map(state: JobState, namespace: str) -> dict[str, Any]:
    document = StateV1.of(state).model_dump(mode="json")
    data = {}
    if len(incident := orjson.dumps(document["incident"])) > _PACK_ABOVE:
        data[_PACKED_KEY] = base64.b64encode(zlib.compress(incident)).decode()
        document["incident"] = None
    data[STATE_KEY] = orjson.dumps(document).decode()
    labels = {STATE_LABEL: "true"} | ({HOLD_LABEL: "true"} if state.hold else {})
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": state_name(state.job_id), "namespace": namespace, "labels": labels},
        "data": data,
    }


def read_document(config_map: Mapping[str, Any], key: str) -> dict[str, Any]:
    text = (config_map.get("data") or {}).get(key)
    if text is None:
        raise _damaged(config_map, f"it has no key {key}")
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise _damaged(config_map, f"{key} is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise _damaged(config_map, f"{key} is not a JSON object")
    if (version := document.get("version")) != VERSION:
        raise _damaged(config_map, f"it has version {version!r:.20}; this release reads {VERSION}")
    return document


def validated(config_map: Mapping[str, Any], model: type[_T], value: object) -> _T:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(config_map, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _damaged(config_map: Mapping[str, Any], cause: str) -> StateError:
    meta = config_map.get("metadata") or {}
    return StateError(
        f"cannot read ConfigMap {meta.get('namespace', '')}/{meta.get('name', '')}: {cause}"
    )
