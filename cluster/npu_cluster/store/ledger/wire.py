"""The stored form of the ledger. A page is compressed JSON, with one row for each entry.

Pages are written in format 2, which adds rows, and columns at the ends of those of format 1.
"""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple

import orjson
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from npu_cluster.kube.api import Json
from npu_cluster.store.documents import StateError
from npu_core.ledger.entries import (
    Entry,
    Failures,
    Gap,
    Interruption,
    Run,
    Span,
    Submission,
    Total,
    Usage,
    Use,
)

LABEL = "npusched.io/ledger"
HEAD_NAME = "npusched-ledger"
_HEAD_KEY = "head.json"
_ROWS_KEY = "entries.json.zlib"
# The head is written thousands of times a day, so its lists of pages are compressed too.
_LISTS_KEY = "pages.json.zlib"
_LISTS = {"summaries", "archive", "checkpoint", "journal", "gaps"}
DAMAGE = (ValueError, KeyError, TypeError, zlib.error)  # what `read_rows` raises

# A row is its tag, then these columns, in the order of the entry's fields.
_SpanV2 = tuple[Use, float, float, float, str, str, str, str, str, tuple[int, ...], bool, str]
_RunV2 = tuple[
    str, str, str, str, float, int, bool, float, str, int, float, float, float, str, str, int,
]  # fmt: skip
_InterruptionV2 = tuple[
    str, str, str, str, str, bool, float, float, float, str, bool, bool, float, float, float, str,
    tuple[tuple[str, str, str, int, str], ...], int, str,
]  # fmt: skip
_AmountsV2 = Annotated[tuple[float, ...], Field(min_length=15, max_length=15)]
_FailuresV2 = tuple[float, float, str, int, float, float]
_TotalV2 = tuple[float, float, str, str, str, str, _AmountsV2, str]
_SubmissionV2 = tuple[
    str, str, str, str, str, str, float, int, bool, float, int, float, float, float
]
_UsageV2 = tuple[str, str, str, str, float, float, float, float, float]
_ROWS: dict[str, tuple[Any, TypeAdapter[Any]]] = {
    "s": (Span, TypeAdapter(list[_SpanV2])),
    "r": (Run, TypeAdapter(list[_RunV2])),
    "w": (Submission, TypeAdapter(list[_SubmissionV2])),
    "u": (Usage, TypeAdapter(list[_UsageV2])),
    "i": (Interruption, TypeAdapter(list[_InterruptionV2])),
    "t": (Total, TypeAdapter(list[_TotalV2])),
    "f": (Failures, TypeAdapter(list[_FailuresV2])),
}
_TAGS = {kind: tag for tag, (kind, _) in _ROWS.items()}
_ADDED_COLUMNS: dict[str, list[object]] = {"s": [""], "r": ["", 0], "i": [""], "t": [""], "f": []}


class Page(NamedTuple):
    id: str
    size: int
    first: int  # no entry starts earlier
    last: int  # nor ends later

    @property
    def name(self) -> str:
        return f"{HEAD_NAME}-{self.id}"


class Head(BaseModel):
    """The ledger is the pages that the head names, and the entries that it carries itself."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    writer: str = ""  # changes with each leader
    since: float
    detailed_since: float
    at: float  # when the writer last knew the entries to be right
    summaries: tuple[Page, ...] = ()
    archive: tuple[Page, ...] = ()  # entries that are final
    checkpoint: tuple[Page, ...] = ()  # those that could still change when it was made
    journal: tuple[Page, ...] = ()  # changes since then, in order
    gaps: tuple[Gap, ...] = ()

    @property
    def pages(self) -> tuple[Page, ...]:
        return (*self.summaries, *self.archive, *self.checkpoint, *self.journal)


def pack(entries: Iterable[Entry]) -> bytes:
    rows = [(_TAGS[type(entry)], *entry) for entry in entries]
    return zlib.compress(orjson.dumps({"version": 2, "rows": rows}))


def unpack(name: str, packed: bytes) -> list[Entry]:
    try:
        return read_rows(packed)
    except DAMAGE as error:
        raise _damaged(name, error) from None


def read_rows(packed: bytes) -> list[Entry]:
    document = orjson.loads(zlib.decompress(packed))
    if (version := document["version"]) not in (1, 2):
        raise ValueError(f"it has version {version!r:.20}; this release reads 1 and 2")
    rows = defaultdict(list)
    for tag, *columns in document["rows"]:
        rows[tag].append(columns if version == 2 else _from_version_1(tag, columns))
    return [
        _ROWS[tag][0]._make(row)
        for tag, alike in rows.items()
        for row in _ROWS[tag][1].validate_python(alike)
    ]


def _from_version_1(tag: str, columns: list[Any]) -> list[Any]:
    """Its jobs have no user but their namespace, and nothing was booked or measured."""
    if tag == "t":
        *whose, amounts = columns
        columns = [*whose, [*amounts, 0, 0, 0, 0]]
    return [*columns, *_ADDED_COLUMNS[tag]]


def config_map(name: str, packed: bytes, head: Head | None = None) -> Json:
    """The head's, or without one a page's. The label's value is a page's id."""
    meta = {"name": name, "labels": {LABEL: "head" if head else name.rpartition("-")[2]}}
    binary = {_ROWS_KEY: packed}
    body: Json = {"immutable": True}
    if head:
        binary[_LISTS_KEY] = zlib.compress(head.model_dump_json(include=_LISTS).encode())
        body = {"data": {_HEAD_KEY: head.model_dump_json(exclude=_LISTS)}}
    encoded = {key: base64.b64encode(value).decode() for key, value in binary.items()}
    return {"metadata": meta, "binaryData": encoded, **body}


def packed_in(item: Json, key: str = _ROWS_KEY) -> bytes:
    return base64.b64decode((item.get("binaryData") or {}).get(key, ""))


def read_head(item: Json) -> tuple[Head, list[Entry]]:
    try:
        fields = Head.model_validate_json((item.get("data") or {}).get(_HEAD_KEY, "")).model_dump()
        lists = orjson.loads(zlib.decompress(packed_in(item, _LISTS_KEY)))
        head = Head.model_validate(fields | lists)
    except (ValueError, TypeError, zlib.error) as error:
        raise _damaged(HEAD_NAME, error) from None
    return head, unpack(HEAD_NAME, packed_in(item))


def _damaged(name: str, error: Exception) -> StateError:
    cause = str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or _HEAD_KEY}: {first['msg']}"
    return StateError(
        f"cannot read ConfigMap {name}: {cause}. It is damaged, or from a newer release: "
        "restore it, upgrade, or delete it and lose what it held"
    )
