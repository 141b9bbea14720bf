"""Readers for the parts that all Kubernetes objects share."""

import math
import re
from datetime import UTC, datetime
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from functools import lru_cache
from typing import Any

from npu_cluster.kube.api import Json
from npu_core.shapes import Requirement
from npu_core.workloads import Ref

MAX_AMOUNT = 2**63 - 1  # what kube-scheduler can count

_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++))(?:[eE]([+-]?[0-9]{1,19})|([KMGTPE]i|[numkKMGTPE])?)"
)
_WIDE = Context(Emin=MIN_EMIN, Emax=MAX_EMAX)
_POWERS = {"n": -3, "u": -2, "m": -1, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


def dig(item: Any, *path: str) -> Any:
    """The value at a path, or None where any step is missing or null."""
    for key in path:
        if not isinstance(item, dict):
            return None
        item = item.get(key)
    return item


def strings(item: Any, *path: str) -> dict[str, str]:
    """A map of labels or annotations, with YAML's bare numbers and booleans as text."""
    return {
        key: value if isinstance(value, str) else "" if value is None else str(value).lower()
        for key, value in (dig(item, *path) or {}).items()
    }


def seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0


def last_written(item: Json) -> float:
    """By the API server's clock, or 0. Watches drop `managedFields` unless asked to keep them."""
    entries = item["metadata"].get("managedFields") or ()
    return max((seconds(entry.get("time")) for entry in entries), default=0.0)


def timestamp(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def whole_number(text: str | None, digits: int = 9) -> int:
    """The number in a label or annotation, or -1."""
    text = (text or "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= digits else -1


@lru_cache(maxsize=4096)
def amount(resource: str, quantity: str | float) -> int:
    """A quantity as kube-scheduler counts it: rounded up, and for CPUs in thousandths.

    The API server accepts `1e999000`, which the official client's parser takes half a minute to
    turn into an integer. So the size is judged first, and the result kept within MAX_AMOUNT.
    """
    if not (match := _QUANTITY.fullmatch(str(quantity).strip())):
        raise ValueError(f"{str(quantity)[:40]!r} is not a quantity, such as 8, 500m or 2Gi")
    number, suffix = Decimal(match[1]), match[3] or ""
    exponent = int(match[2] or 0) + (3 if resource == "cpu" else 0)
    if number <= 0:
        return 0
    if abs(magnitude := number.adjusted() + exponent) > 40:
        return MAX_AMOUNT if magnitude > 0 else 1
    unit = Decimal(1024 if suffix.endswith("i") else 1000) ** _POWERS.get(suffix[:1], 0)
    return min(math.ceil(number.scaleb(exponent, _WIDE) * unit), MAX_AMOUNT)


def key_of(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def ref_to(item: Json) -> Ref:
    meta = item["metadata"]
    return Ref(item["apiVersion"], item["kind"], meta["name"], meta["uid"])


def controller_of(item: Json, heir: str = "") -> Ref | None:
    """Without a controller, an owner of the kind `heir` stands in for one."""
    owners = item["metadata"].get("ownerReferences") or ()
    for owner in sorted(owners, key=lambda owner: not owner.get("controller")):
        if owner.get("controller") or owner.get("kind") == heir:
            return Ref(owner["apiVersion"], owner["kind"], owner["name"], owner["uid"])
    return None


def conditions(item: Json) -> dict[str, Json]:
    return {entry.get("type"): entry for entry in dig(item, "status", "conditions") or ()}


def holds_true(item: Json, *types: str) -> bool:
    known = conditions(item)
    return any(dig(known, name, "status") == "True" for name in types)


def expressions(entries: list[Json] | None) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(entry["key"], entry["operator"], tuple(map(str, entry.get("values") or ())))
        for entry in entries or ()
    )


def label_selector(selector: Json) -> tuple[Requirement, ...]:
    exact = strings(selector, "matchLabels").items()
    equal = tuple(Requirement(key, "In", (value,)) for key, value in exact)
    return equal + expressions(selector.get("matchExpressions"))
