"""The nodes that a gang's queue or allocation keeps it from, and those booked for it."""

from npu_core.nodes import Node, Reservation
from npu_core.options import Options
from npu_core.placement.reasons import NodeRejection, Why


def is_confined(options: Options) -> bool:
    return bool(options.hardware or options.pools or options.full_pools or options.only_booked)


def outside_pools(options: Options, node: Node) -> NodeRejection | None:
    """Why the gang may not use the node, whatever room its queue has."""
    if options.hardware and node.kind not in (*options.hardware, ""):
        return Why.OTHER_HARDWARE.of(" and ".join(options.hardware))
    for pools in options.pools:
        if not any(pool in node.pools for pool in pools):
            return Why.OTHER_POOL.of(" or ".join(pools))
    return None


def closed_by_queue(options: Options, node: Node) -> NodeRejection | None:
    """Why the gang's queue may not use the node for it now."""
    if rejection := outside_pools(options, node):
        return rejection
    if full := next((pool for pool in node.pools if pool in options.full_pools), None):
        return Why.FULL_POOL.of(full)
    if options.only_booked and not any(is_own_booking(r, options) for r in node.reservations):
        return Why.NOT_BOOKED.of()
    return None


def is_own_booking(reservation: Reservation, options: Options) -> bool:
    return reservation.has_begun and reservation.queue == options.queue


def why_booked(booking: Reservation) -> NodeRejection:
    if booking.is_drain:
        return Why.DRAIN.of(booking.since)
    return Why.BOOKED.of(booking.until) if booking.has_begun else Why.TO_BE_BOOKED.of(booking.since)
