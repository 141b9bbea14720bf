"""Versioned JSON documents in ConfigMaps. pydantic converts them to and from the core's classes."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import orjson
from pydantic import ConfigDict, TypeAdapter, ValidationError

VERSION = 1

_T = TypeVar("_T")


class StateError(Exception):
    """Stored state that is damaged, or from a newer release. It must not be overwritten."""


def stored_as(**stored_keys: str) -> ConfigDict:
    """Gives the keys under which some fields are stored. A stored key is never renamed."""
    return ConfigDict(
        alias_generator=lambda name: stored_keys.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )


def pack(text: bytes) -> str:
    return base64.b64encode(zlib.compress(text)).decode()


def read_json(config_map: Mapping[str, Any], key: str) -> Any:
    """A key whose name ends in `.base64` holds what `pack` made."""
    if (text := (config_map.get("data") or {}).get(key)) is None:
        raise _damaged(config_map, f"it has no key {key}")
    try:
        packed = key.endswith(".base64")
        return orjson.loads(zlib.decompress(base64.b64decode(text)) if packed else text)
    except (ValueError, zlib.error) as error:
        raise _damaged(config_map, f"{key} is not JSON: {error}") from None


def read_document(config_map: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(document := read_json(config_map, key), dict):
        raise _damaged(config_map, f"{key} is not a JSON object")
    if (version := document.get("version")) != VERSION:
        raise _damaged(config_map, f"it has version {version!r:.20}; this release reads {VERSION}")
    return document


def validated(config_map: Mapping[str, Any], model: TypeAdapter[_T], value: object) -> _T:
    try:
        return model.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(config_map, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _damaged(config_map: Mapping[str, Any], cause: str) -> StateError:
    meta = config_map.get("metadata") or {}
    return StateError(
        f"cannot read ConfigMap {meta.get('namespace', '')}/{meta.get('name', '')}: {cause}"
    )
