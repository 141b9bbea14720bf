"""JSON as Go writes it, since Huawei's readers hash the exact bytes."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

# The API server's limit on a ConfigMap's values.
MAX_CONFIG_MAP_BYTES = 1024 * 1024

_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)


def compact(value: object) -> str:
    text = _ENCODER.encode(value)
    for character in "<>&\u2028\u2029":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text


def check_code(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def size_of(data: Mapping[str, str]) -> int:
    return sum(len(key) + len(value.encode()) for key, value in data.items())


def read_object(text: str | None) -> dict[str, Any]:
    """Someone else wrote this, so anything but a JSON object counts as empty."""
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def in_turns(items: Iterable[T], tenant: Callable[[T], str], size: Callable[[T], int]) -> list[T]:
    """Interleave tenants by bytes, so that cutting the list anywhere leaves them equal shares."""
    used: Counter[str] = Counter()

    def running_total(item: T) -> int:
        used[tenant(item)] += size(item)
        return used[tenant(item)]

    return sorted(items, key=running_total)
