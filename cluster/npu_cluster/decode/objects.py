"""Readers for the parts that all Kubernetes objects share."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from kubernetes.utils import parse_quantity

from npu_cluster.kube.api import Json
from npu_core.shapes import Requirement
from npu_core.workloads import Ref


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


def timestamp(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def whole_number(text: str | None, digits: int = 9) -> int:
    """The number in a label or annotation, or -1."""
    text = (text or "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= digits else -1


@lru_cache(maxsize=4096)
def amount(resource: str, quantity: str | float) -> int:
    return int(parse_quantity(str(quantity)) * (1000 if resource == "cpu" else 1))


def key_of(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def ref_to(item: Json) -> Ref:
    meta = item["metadata"]
    return Ref(item["apiVersion"], item["kind"], meta["name"], meta["uid"])


def controller_of(item: Json) -> Ref | None:
    for owner in item["metadata"].get("ownerReferences") or ():
        if owner.get("controller"):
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
