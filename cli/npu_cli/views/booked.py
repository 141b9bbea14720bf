"""Bookings and a pause, as the views of the whole cluster and of one node show them."""

from npu_cli.accounting.periods import rfc3339
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Json


def bookings(cache: ClusterCache, node: str | None = None) -> list[Json]:
    """Those that have not ended, earliest first. With a `node`, only those that have it."""
    memory, nodes, now = cache.schedule.memory, cache.nodes(), cache.clock.now()
    found = []
    for each in sorted(cache.steering.current.bookings, key=lambda each: (each.start, each.name)):
        kept = memory.bookings.get(each.name)
        names = sorted(kept.chips if kept else each.nodes)
        if now < each.end and (node is None or node in names):
            found.append(
                {
                    "name": each.name,
                    "queue": each.queue,
                    "start": rfc3339(each.start),
                    "end": rfc3339(each.end),
                    "begun": each.start <= now,
                    "nodes": names,
                    "chips": sum(nodes[n].chips.bit_count() for n in names if n in nodes),
                    "atRisk": memory.at_risk.get(each.name),
                }
            )
    return found


def describe_booking(booking: Json) -> str:
    """What follows `booked`."""
    period = f"from {booking['start']} " * (not booking["begun"]) + f"until {booking['end']}"
    risk = f" At risk: {booking['atRisk']}" if booking["atRisk"] else ""
    return f"for queue {booking['queue']} {period}.{risk}"


def pause(cache: ClusterCache) -> Json | None:
    if not (found := cache.steering.current.pause):
        return None
    return {"since": rfc3339(found.at), "by": found.by, "reason": found.reason}


def describe_pause(paused: Json) -> str:
    by = f" by {paused['by']}" if paused["by"] else ""
    reason = f" ({paused['reason']})" if paused["reason"] else ""
    return (
        f"Scheduling was paused{by} at {paused['since']}{reason}. "
        "No new job starts until `npusched resume`."
    )
