"""Divides a node's chips among their uses, so that no chip is in two of them."""

from collections.abc import Callable, Iterator

from npu_core.health import Health
from npu_core.ledger.entries import Span, Use
from npu_core.masks import ids_of
from npu_core.nodes import UNITS_PER_SHARED_CHIP, Node, chips_of
from npu_core.placement.hardware.selection import build_of, own_kind
from npu_core.placement.hardware.vnpu import model_of
from npu_core.placement.policy import PlacementPolicy
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Pod


def hardware_of(node: Node, policy: PlacementPolicy) -> str:
    profile = own_kind(build_of(node), policy.profiles)
    return profile.name if profile else node.resource.rpartition("/")[2]


def chips_held(pod: Pod, node: Node | None) -> float:
    """A slice counts as its share of the chip's cores.

    A pod can name a node itself and ask for anything, so it is held to what the node has.
    """
    if not (node and pod.shape.resource):
        return 0
    chips: float = pod.shape.count
    if pod.shape.resource == DYNAMIC_VNPU:
        model = model_of(node.labels)
        chips = chips / model.cores if model else pod.chips.bit_count()
    elif node.soft_shared:
        chips /= UNITS_PER_SHARED_CHIP
    return round(min(chips, node.chips.bit_count()), 4)


def levels(
    node: Node, health: Health, hardware: str, queue_of: Callable[[str], str]
) -> Iterator[Span]:
    """Everything but its pods, which have spans of their own. What is left over is free."""

    def span(use: Use, chips: int, gang: str = "") -> Span:
        queue = queue_of(gang) if gang else ""
        return Span(use, 0.0, 0.0, chips.bit_count(), node.name, hardware, gang, queue)

    if not node.chips:
        return
    yield span(Use.CAPACITY, node.chips)
    down = not health.ready or {health.noded, health.switch} - {"Healthy", "SubHealthy"}
    if down:
        yield span(Use.FAULT, 0)
    for chip in ids_of(health.devices.unhealthy if health.devices else 0):
        yield span(Use.FAULT, 0)._replace(ids=(chip,))
    left = node.chips & ~chips_of(node.tenants)
    if broken := left if down else left & node.unhealthy:
        yield span(Use.BROKEN, broken)
    left &= ~broken
    for reservation in node.reservations:
        if kept := left & reservation.chips[node.name]:
            yield span(
                Use.RECOVERY if reservation.purpose == "recovery" else Use.RESERVED,
                kept,
                reservation.holder,
            )
        left &= ~kept
    if left and (node.withheld or node.cordoned):
        yield span(Use.CLOSED, left)
