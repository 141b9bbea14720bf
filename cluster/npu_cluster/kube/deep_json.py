"""Decodes the API server's JSON, which may be nested deeper than Python can handle.

The server accepts 10,000 levels in `managedFields` and in custom resources. orjson refuses a whole
list for one such item, and comparing or copying a few hundred levels overflows the stack.
"""

import re
from typing import Any

import orjson

MAX_DEPTH = 200
TOO_DEEP = (
    f"it is nested over {MAX_DEPTH} levels deep: "
    "remove the nested value, which is usually in metadata.managedFields"
)

_FLAG = "npusched.io/too-deep"  # a key of `metadata`, where the API server allows no unknown key
_STUMP = b'"npusched.io/cut-off"'
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}]|.?)', re.DOTALL)


def decode(text: bytes) -> Any:
    """An object, a list or a watch event. An object that is too deep is cut short and flagged."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        document = orjson.loads(_cut(text))
    for item in document.get("items") or [document.get("object", document)]:
        if _STUMP in orjson.dumps(item):
            item["metadata"][_FLAG] = True
    return document


def is_too_deep(item: dict[str, Any]) -> bool:
    return _FLAG in item["metadata"]


def bounded(item: dict[str, Any]) -> dict[str, Any]:
    """Cut short and flag a custom resource that orjson could decode, but cannot encode again."""
    try:
        orjson.dumps(item)
    except orjson.JSONEncodeError:
        item["metadata"][_FLAG] = True
        item = _pruned(item, MAX_DEPTH)
    return item


def _pruned(value: Any, levels: int) -> Any:
    if isinstance(value, dict):
        return {key: _pruned(inner, levels - 1) for key, inner in value.items()} if levels else None
    if isinstance(value, list):
        return [_pruned(inner, levels - 1) for inner in value] if levels else None
    return value


def _cut(text: bytes) -> bytes:
    """Replace every value below MAX_DEPTH with a stump, without recursion."""
    kept, start, depth = [], 0, 0
    for match in _NEXT_BRACKET.finditer(text):
        if match[1] in (b"[", b"{"):
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += [text[start : match.start(1)], _STUMP]
        elif match[1] in (b"]", b"}"):
            depth -= 1
            if depth == MAX_DEPTH:
                start = match.end()
        else:  # the end, or a string that was broken off
            break
    return b"".join([*kept, text[start:]])
