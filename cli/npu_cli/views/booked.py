"""Bookings and a pause, for the views of the cluster and of one node, with the keys of `queue`."""

from npu_cli.accounting.periods import rfc3339
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Json
from npu_core.nodes import Reservation
from npu_core.scheduling.wording import describe_pause


def current_bookings(cache: ClusterCache) -> list[Reservation]:
    """Those that have not ended, earliest first."""
    kept, now = cache.schedule.memory.bookings.values(), cache.clock.now()
    return sorted((each for each in kept if now < each.until), key=lambda r: (r.since, r.holder))


def bookings(cache: ClusterCache, node: str | None = None) -> list[Json]:
    """With a `node`, only those that have it."""
    return [
        {
            "name": each.holder,
            "queue": each.queue,
            "start": rfc3339(each.since),
            "end": rfc3339(each.until),
            "nodes": sorted(each.chips),
            "chips": sum(mask.bit_count() for mask in each.chips.values()),
            "risk": cache.schedule.memory.at_risk.get(each.holder, ""),
        }
        for each in current_bookings(cache)
        if node is None or node in each.chips
    ]


def describe_booking(booking: Json) -> str:
    """What follows `booked`."""
    risk = f" At risk: {booking['risk']}" if booking["risk"] else ""
    return f"for queue {booking['queue']} from {booking['start']} to {booking['end']}.{risk}"


def paused(cache: ClusterCache) -> str | None:
    return describe_pause(pause) if (pause := cache.steering.current.pause) else None
