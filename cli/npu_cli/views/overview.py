"""What `npusched status` shows, as plain data."""

from collections import Counter

from npu_cli.views.booked import bookings, paused
from npu_cli.views.names import listed
from npu_cli.views.queue_view import waiting_row
from npu_cli.views.source import Source
from npu_cli.views.utilisation import current_sample, utilisation_view
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.maintenance import drain_time
from npu_cluster.kube.api import Json
from npu_core.ledger.levels import is_for_queue
from npu_core.masks import ids_of
from npu_core.nodes import Node, chips_of
from npu_core.placement.topology.levels import domains_of
from npu_core.text import utc

CHIP_STATES = ("free", "used", "held", "faulty", "withheld")


def overview(cache: ClusterCache, source: Source) -> Json:
    nodes = [_node(cache, node) for _, node in sorted(cache.nodes().items()) if node.chips]
    chips = Counter(state for node in nodes for state in node["chips"].values())
    waiting = [waiting_row(each) for each in source.answers.waiting]
    return {
        "chips": {state: chips[state] for state in CHIP_STATES},
        "nodes": nodes,
        "waiting": waiting,
        "holds": [
            {
                "job": reservation.holder,
                "name": gang.name if (gang := cache.gangs.get(reservation.holder)) else "",
                "reason": reservation.purpose,
                "until": reservation.until,
                "nodes": sorted(reservation.chips),
            }
            for reservation in cache.reservations
            if reservation.purpose != "booking"
        ],
        "bookings": bookings(cache),
        "paused": paused(cache),
        "utilisation": utilisation_view(cache, current_sample(cache), cache.nodes().values()),
        "source": source.as_json(),
        "warnings": _blind_spots(cache) + _missing_nodes(cache),
        "incidents": [
            {
                "job": gang_id,
                "name": state.name,
                "cause": open_one.cause,
                "detected": open_one.detected,
            }
            for gang_id, state in sorted(cache.states.by_gang.items())
            if (open_one := state.incident)
        ],
    }


def _blind_spots(cache: ClusterCache) -> list[str]:
    unreadable = [f"{each.name}: {each.unreadable}" for each in cache.watches if each.unreadable]
    return unreadable + [
        f"{watch.name} {'/'.join(filter(None, key))} is set aside: {each.reason}"
        for watch in cache.watches
        for key, each in watch.set_aside.items()
    ]


def _missing_nodes(cache: ClusterCache) -> list[str]:
    """Such a node has no chips to draw, and would otherwise vanish without a word."""
    machines = cache.inventory.machines.items()
    names = sorted(n for n, each in machines if not each.advertises and cache.reports.devices(n))
    fix = "check the Ascend device plugin there"
    return [f"NPUs are no longer advertised by {listed(names)}: {fix}."] if names else []


def _node(cache: ClusterCache, node: Node) -> Json:
    held = 0
    for reservation in node.reservations:
        if reservation.has_begun or not is_for_queue(reservation):
            held |= reservation.chips[node.name]
    closed = bool(node.withheld or node.cordoned)
    masks = {
        "faulty": node.unhealthy,
        "used": chips_of(node.tenants),
        "withheld": node.chips if closed else 0,
        "held": held & (node.free | node.draining),
        "free": node.free,
    }
    return {
        "name": node.name,
        "superPod": node.super_pod if node.super_pod >= 0 else None,
        "rack": node.rack if node.rack >= 0 else None,
        "domains": domains_of(node, cache.policy.placement.topologies),
        "chips": {
            # A chip in no list is used by a process that Kubernetes does not know.
            str(chip): next((state for state, mask in masks.items() if mask >> chip & 1), "used")
            for chip in ids_of(node.chips)
        },
        "withheld": node.withheld or ("cordoned" if closed else ""),
        "jobs": sorted({tenant.job for tenant in node.tenants if tenant.chips}),
        "impaired": _impaired(cache, node),
        "remarks": _remarks(cache, node),
    }


def _impaired(cache: ClusterCache, node: Node) -> dict[str, str]:
    """What is wrong with each chip that may still be used."""
    if not (devices := cache.reports.devices(node.name)):
        return {}
    masks = {
        "sub-healthy": devices.sub_healthy,
        "link down": devices.link_down | (node.network_unhealthy or 0),
    }
    usable = node.chips & ~node.unhealthy
    return {str(chip): what for what, mask in masks.items() for chip in ids_of(mask & usable)}


def _remarks(cache: ClusterCache, node: Node) -> list[str]:
    """What is to be said of the whole node, beside why it is withheld."""
    remarks = []
    if (due := drain_time(cache, node.name)) is not None:
        remarks.append("drained" if due <= cache.clock.now() else f"to be drained at {utc(due)}")
    if node.sub_healthy and cache.health(node.name).switch == "SubHealthy":
        remarks.append("its switch is sub-healthy")
    if node.suspect:
        remarks.append("suspect")
    return remarks
