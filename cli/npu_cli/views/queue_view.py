"""What `npusched queue` shows, as plain data."""

from collections.abc import Iterable
from dataclasses import asdict

from npu_cli.accounting.periods import rfc3339
from npu_cli.views.source import Source
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Json
from npu_core.ledger.entries import namespace_of
from npu_core.scheduling.answers import Answer, QueueAnswer, plain
from npu_core.scheduling.wording import describe_pause

TOTALS = ("share", "used", "borrowed", "wanted")


def queue_view(cache: ClusterCache, source: Source) -> Json:
    queues = [queue_row(each) for each in source.answers.queues]
    _add_recent_use(cache, queues)
    waiting = [waiting_row(each) for each in source.answers.waiting]
    steering = cache.steering.current
    return {
        "queues": queues,
        "waiting": waiting,
        "bookings": booking_rows(source.answers.queues),
        "paused": describe_pause(steering.pause) if steering.pause else None,
        "record": [asdict(each) | {"at": rfc3339(each.at)} for each in steering.record],
        "source": source.as_json(),
    }


def queue_row(queue: QueueAnswer) -> Json:
    kinds = queue.resources.values()
    row = asdict(queue) | {key: plain(sum(each[key] or 0 for each in kinds)) for key in TOTALS}
    row["confinedTo"] = row.pop("confined_to")
    del row["bookings"]
    return row


def booking_rows(queues: Iterable[QueueAnswer]) -> list[Json]:
    rows = (
        asdict(each) | {"queue": queue.name, "start": rfc3339(each.start), "end": rfc3339(each.end)}
        for queue in queues
        for each in queue.bookings
    )
    return sorted(rows, key=lambda row: (row["start"], row["name"]))


def waiting_row(answer: Answer) -> Json:
    return {
        "job": answer.gang,
        "namespace": namespace_of(answer.gang),
        "name": answer.name,
        "queue": answer.queue,
        "position": answer.position,
        "estimatedStart": estimated_start(answer),
        "priority": answer.priority,
        "chips": answer.chips,
        "timeLimit": answer.time_limit or None,
        "reason": answer.detail or answer.reason,
    }


def estimated_start(answer: Answer | None) -> str | None:
    """In RFC 3339, or None if it is unknown."""
    return rfc3339(answer.start) if answer and answer.start else None


def _add_recent_use(cache: ClusterCache, queues: Iterable[Json]) -> None:
    """It changes all the time, so it is read off the stored schedule and not published."""
    now, lineage = cache.clock.now(), cache.queues.tree.lineage
    recent = cache.schedule.memory.recent.advanced(now, {}, cache.policy.half_life_seconds).mean
    for queue in queues:
        for resource, figures in queue["resources"].items():
            uses = recent.get(resource, {}).items()
            below = (chips for name, chips in uses if queue["name"] in lineage.get(name, ()))
            figures["recentUse"] = plain(sum(below))
