"""Divides a node's chips among their uses, so that no chip is in two of them."""

import math
from collections.abc import Callable, Iterator, Mapping

from npu_core.health import Health
from npu_core.ledger.entries import Span, Use
from npu_core.ledger.slices import static_chips
from npu_core.masks import ids_of
from npu_core.nodes import UNITS_PER_SHARED_CHIP, Node, Reservation, chips_of
from npu_core.placement.hardware.selection import build_of, own_kind
from npu_core.placement.hardware.vnpu import model_of
from npu_core.placement.policy import PlacementPolicy
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Pod


def hardware_of(node: Node, policy: PlacementPolicy) -> str:
    profile = own_kind(build_of(node), policy.profiles)
    return profile.name if profile else node.resource.rpartition("/")[2]


def chips_installed(node: Node, whole: int, allocatable: Mapping[str, int]) -> int:
    """A node need not list the chips that are cut into static vNPUs, beside its `whole` ones."""
    cut = math.ceil(static_chips(allocatable.items(), node.labels))
    return max(node.chips.bit_count(), cut and whole + cut)


def chips_held(pod: Pod, node: Node | None, installed: int = 0) -> float:
    """A slice counts as its share of the chip's cores.

    A pod can name a node itself and ask for anything, so it is held to what the node has.
    """
    if not node:
        return 0
    chips: float = pod.shape.count
    if not pod.shape.resource:
        chips = static_chips(pod.shape.requests, node.labels)
    elif pod.shape.resource == DYNAMIC_VNPU:
        model = model_of(node.labels)
        chips = chips / model.cores if model else pod.chips.bit_count()
    elif node.soft_shared:
        chips /= UNITS_PER_SHARED_CHIP
    return round(min(chips, installed or node.chips.bit_count()), 4)


def is_for_queue(reservation: Reservation) -> bool:
    """Whether it is a booking that is no drain. Its holder is then a name, and not a gang."""
    return reservation.purpose == "booking" and not reservation.is_drain


def levels(
    node: Node,
    health: Health,
    hardware: str,
    owner_of: Callable[[str], tuple[str, str]],
    installed: int = 0,
) -> Iterator[Span]:
    """Everything but its pods, which have spans of their own. What is left over is free.

    `owner_of` gives a gang's queue and user.
    """

    def span(use: Use, chips: float, gang: str = "") -> Span:
        queue, user = owner_of(gang) if gang else ("", "")
        return Span(use, 0.0, 0.0, round(chips, 4), node.name, hardware, gang, queue, user=user)

    if not (installed := installed or node.chips.bit_count()):
        return
    yield span(Use.CAPACITY, installed)
    down = not health.ready or {health.noded, health.switch} - {"Healthy", "SubHealthy"}
    if down:
        yield span(Use.FAULT, 0)
    for chip in ids_of(health.devices.unhealthy if health.devices else 0):
        yield span(Use.FAULT, 0)._replace(ids=(chip,))
    left = node.chips & ~chips_of(node.tenants)
    slices = {t.key: static_chips(t.shape.requests, node.labels) for t in node.tenants}
    whole = chips_of(tenant for tenant in node.tenants if not slices[tenant.key]).bit_count()
    spare = installed - whole - sum(slices.values())  # the chip of a static vNPU may be unknown
    if (broken := spare if down else min((left & node.unhealthy).bit_count(), spare)) > 0:
        yield span(Use.BROKEN, broken)
        spare -= broken
    left &= 0 if down else ~node.unhealthy
    closed = bool(node.withheld or node.cordoned)
    # A booking gets only what is kept for nothing else, and only while its queue could use it.
    for each in sorted(node.reservations, key=is_for_queue):
        kept = left & each.chips[node.name]
        if not kept or (is_for_queue(each) and (closed or not each.has_begun)):
            continue
        if is_for_queue(each):
            yield span(Use.BOOKED, kept.bit_count())._replace(queue=each.queue)
        else:
            use = Use.RECOVERY if each.purpose == "recovery" else Use.RESERVED
            yield span(use, kept.bit_count(), "" if each.is_drain else each.holder)
        left, spare = left & ~kept, spare - kept.bit_count()
    if spare > 0 and closed:
        yield span(Use.CLOSED, spare)
