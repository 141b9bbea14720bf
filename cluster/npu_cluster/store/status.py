"""The stored form of a namespace's status. Its tenants can edit it, so it is read with care."""

import base64
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import orjson
from pydantic import TypeAdapter

from npu_cluster.kube.api import Json
from npu_cluster.store.documents import VERSION, StateError, read_document, validated
from npu_cluster.store.ledger import wire
from npu_core.ledger.entries import Failures, Gap, Ledger, Total, Usage
from npu_core.scheduling.answers import Answer, QueueAnswer
from npu_core.scheduling.notes import Note

NAME = "npusched-status"
KEY, OVERVIEW_KEY, _ENTRIES_KEY = "status.json", "overview.txt", "usage.json.zlib.base64"
MOST_JSON_BYTES = MOST_PACKED_BYTES = 384 * 1024
_MOST_UNPACKED_BYTES = 16 * 2**20
_LAST_TIME = 1e10
_NAMESPACE = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")
_FIGURES, _CEILING = {"share", "used", "borrowed", "wanted"}, {"capability", "used"}


@dataclass(frozen=True, slots=True)
class JobStatus:
    """What `explain` says of one gang."""

    gang: str
    name: str
    workload: str
    queue: str
    created: float
    placed: bool
    state: str
    reason: str = ""
    advice: str = ""
    hold: str = ""
    incident: str = ""
    story: tuple[Note, ...] = ()
    warnings: tuple[str, ...] = ()
    restarts: int | None = None  # None if the operator stores no state for it
    retries_spent: int = 0


@dataclass(frozen=True, slots=True)
class Status:
    home: str  # the daemons' namespace, whose Leases tell whether they run
    queues: tuple[QueueAnswer, ...] = ()
    waiting: tuple[Answer, ...] = ()
    jobs: tuple[JobStatus, ...] = ()
    omitted: int = 0  # jobs that there was no room for
    written: float = field(default=0.0, compare=False)
    delay: float = field(default=0.0, compare=False)  # seconds until a change should show


@dataclass(frozen=True, slots=True)
class _Period:
    since: float
    detailed_since: float
    gaps: tuple[Gap, ...] = ()


_STATUS = TypeAdapter(Status)
_PERIOD: TypeAdapter[_Period | None] = TypeAdapter(_Period | None)


def status_data(status: Status, ledger: Ledger | None) -> dict[str, str]:
    """If it does not fit, the last jobs are left out."""
    packed = base64.b64encode(wire.pack(ledger.entries)).decode() if ledger else ""
    period = None
    if ledger and len(packed) <= MOST_PACKED_BYTES:
        period = _Period(ledger.since, ledger.detailed_since, ledger.gaps)
    while True:
        document = {"version": VERSION} | _STATUS.dump_python(status, mode="json")
        text = orjson.dumps(document | {"ledger": _PERIOD.dump_python(period, mode="json")})
        if len(text) <= MOST_JSON_BYTES or not (status.jobs or status.queues):
            return {KEY: text.decode()} | ({_ENTRIES_KEY: packed} if period else {})
        status = with_first_jobs(status, len(status.jobs) // 2) if status.jobs else _halved(status)


def with_first_jobs(status: Status, count: int) -> Status:
    jobs = status.jobs[:count]
    kept, omitted = {job.gang for job in jobs}, status.omitted + len(status.jobs) - len(jobs)
    waiting = tuple(each for each in status.waiting if each.gang in kept)
    return replace(status, jobs=jobs, waiting=waiting, omitted=omitted)


def _halved(status: Status) -> Status:
    return replace(status, queues=status.queues[: len(status.queues) // 2])


def read_status(config_map: Json) -> tuple[Status, Ledger | None]:
    """The ledger's `until` is when the status was written."""
    try:
        document = read_document(config_map, KEY)
        status = validated(config_map, _STATUS, document)
        ledger = None
        if period := validated(config_map, _PERIOD, document.get("ledger")):
            packed = base64.b64decode(config_map["data"].get(_ENTRIES_KEY, ""))
            (unpacker := zlib.decompressobj()).decompress(packed, _MOST_UNPACKED_BYTES)
            if not unpacker.eof:
                raise ValueError(f"{_ENTRIES_KEY} is cut short, or too large")
            times = period.since, period.detailed_since, status.written
            ledger = Ledger(wire.read_rows(packed), *times, period.gaps)
        if not _is_plausible(status, ledger):
            raise ValueError("a name, a time or a figure in it is impossible")
    except (StateError, *wire.DAMAGE) as error:
        where = f"cannot read ConfigMap {config_map['metadata']['namespace']}/{NAME}: "
        raise StateError(
            f"{where}{str(error).removeprefix(where).splitlines()[0]}. It was edited, or is from "
            "a newer release. A running operator writes an edited one again within seconds."
        ) from None
    return status, ledger


def _is_plausible(status: Status, ledger: Ledger | None) -> bool:
    """Whether it can be shown and summed. Types alone let through NaN, and the year 10^300."""
    entries = ledger.entries if ledger else []
    resources = [
        each
        for queue in status.queues
        for each in (*queue.resources.values(), *queue.pools.values())
    ]
    ceilings = [each for queue in status.queues for each in queue.ceilings.values()]
    figures = [figure for each in (*resources, *ceilings) for figure in each.values()]
    figures += (seconds for queue in status.queues for seconds in queue.limits.values())
    figures += (figure for each in status.waiting for figure in (each.chips, each.time_limit))
    return (
        bool(_NAMESPACE.fullmatch(status.home))
        and all(0 <= time < _LAST_TIME for time in _times(status, ledger))
        and all(abs(number) < 2**64 for number in _numbers((*figures, *entries)))
        and all(each.keys() >= _FIGURES for each in resources)
        and all(each.keys() >= _CEILING for each in ceilings)
        and all(
            each.end - each.start > 1e-6
            for each in entries
            if isinstance(each, Total | Failures | Usage)
        )
    )


def _times(status: Status, ledger: Ledger | None) -> Iterator[float]:
    yield from (status.written, status.delay)
    yield from (each.start or 0.0 for each in status.waiting)
    bookings = (each for queue in status.queues for each in queue.bookings)
    yield from (time for each in bookings for time in (each.start, each.end))
    yield from (note.time for job in status.jobs for note in job.story)
    if ledger:
        yield from (ledger.since, ledger.detailed_since)
        yield from (time for gap in ledger.gaps for time in gap)
        for entry in ledger.entries:
            yield from (entry.start, entry.end, getattr(entry, "submitted", 0.0))


def _numbers(values: tuple[object, ...]) -> Iterator[float]:
    for value in values:
        if isinstance(value, tuple):
            yield from _numbers(value)
        elif isinstance(value, int | float):
            yield value
