"""Keeps a gang's allocation from the moment that it loses a pod until the pod is replaced.

The extender does this by itself, so it holds for every sort of restart, and while the operator has
yet to judge a fault. The operator's reservation takes over as soon as there is one.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from npu_core.nodes import Node, Reservation
from npu_core.orders import EVICTIONS
from npu_core.recovery.judging import is_rejected
from npu_core.recovery.reservations import allocation_of, larger_of
from npu_core.recovery.state import INCOMPLETE, ROLLED_BACK, GangState
from npu_core.scheduling.eligibility import Standing
from npu_core.workloads import Gang, Pod


def is_kept_after(gang: Gang, lost: Pod, state: GangState | None) -> bool:
    """Whether the gang is expected to come back. A lone pod that fails has simply ended."""
    watched = gang.options.fault_scheduling != "off"
    if not gang.owner or not (gang.workload.created or watched):
        return False
    label = gang.options.retry_times
    recovers = watched and (state.remaining(label) if state else label) > 0
    ended = lost.phase == "Failed" and not (recovers or lost.disrupted or is_rejected(lost))
    return not ended or bool(gang.bound) or gang.workload.endless


def with_lost_pods(
    kept: Reservation, gang: Gang, lost: Sequence[Pod], nodes: Mapping[str, Node]
) -> Reservation:
    """Add the chips of the lost pods to what is kept for the gang."""
    chips, avoid = dict(kept.chips), set(kept.avoid)
    for pod in lost:
        if pod.chips and not (pod.template or gang.options.soft_share):
            chips[pod.node] = chips.get(pod.node, 0) | pod.chips
        if (node := nodes.get(pod.node)) and node.cordoned:
            avoid.add(pod.node)
    amount, host = allocation_of(gang, (*gang.bound, *lost), gang.workload.updating)
    amount, host = max(kept.amount, amount), larger_of(kept.host, host)
    resource, shunned = lost[0].shape.resource, tuple(sorted(avoid))
    return replace(kept, chips=chips, avoid=shunned, resource=resource, amount=amount, host=host)


def is_given_up(reservation: Reservation, gang: Gang, standing: Standing) -> bool:
    """Whether the holder has been evicted, released or halted, and so is not coming back."""
    state = standing.state
    if any(order.beneficiary for order in standing.orders):
        return True
    if not state or reservation.purpose != "replacement":
        return False
    cause = state.unfolding.cause if state.unfolding else ""
    # After `kubectl drain`, the other pods are stopped so that the gang can start elsewhere.
    released = cause in (*EVICTIONS, ROLLED_BACK) or (cause == INCOMPLETE and not reservation.avoid)
    halted = state.halting or state.retired is not None or state.handled
    # In a rollout, the operator's reservation ends as soon as the replica's other pod runs.
    return bool(released or halted or (state.reservation and not gang.workload.updating))


def without_reused_chips(reservation: Reservation, bound: Iterable[Pod]) -> Reservation | None:
    """What is left, if anything, once these pods have been bound to the reservation's nodes.

    Pods that are only planned do not count, since their plan may yet come to nothing.
    """
    left = dict(reservation.chips)
    for pod in bound:
        left[pod.node] &= ~pod.chips if pod.live else ~0
    if left == reservation.chips:
        return reservation
    reused = sum((mask ^ left[name]).bit_count() for name, mask in reservation.chips.items())
    chips = {name: mask for name, mask in left.items() if mask}
    amount = reservation.amount - reused
    host = {name: n * amount / (reservation.amount or 1) for name, n in reservation.host.items()}
    return replace(reservation, chips=chips, amount=amount, host=host) if chips else None
