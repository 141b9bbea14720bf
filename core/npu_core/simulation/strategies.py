"""The schedulers compared. Each is a policy for the one cycle: ours, and two baselines."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Literal

from npu_core.masks import ids_of, mask_of
from npu_core.nodes import Node
from npu_core.placement.filters.queues import outside_pools
from npu_core.placement.hardware.chips import choose_chips, groups_of
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.hardware.selection import Build, build_of, own_kind
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Placement, Plan, Refusal, Request
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.scheduling.starts import TOO_FEW

# Huawei's order of preference for rings of four: request -> free chips in the ring, best first.
RING_ORDER = {1: (1, 3, 2, 4), 2: (2, 4, 3)}

Preference = Callable[[Request, Node, int], tuple[int, ...]]  # of a node and its gap; low is best


@dataclass(frozen=True, slots=True)
class Strategy:
    name: str
    policy: SchedulingPolicy
    queues: QueueTree = field(default_factory=QueueTree)
    recovery_hold: Literal["none", "chips", "nodes"] = "chips"
    reads_labels: bool = True  # a job's time limit and spares, and whether it is preemptible


def ours(policy: SchedulingPolicy, queues: QueueTree | None = None) -> Strategy:
    # A trace has no namespaces, so every job may use the queue that it names.
    defined = queues.queues.values() if queues and queues.defined else ()
    return Strategy("npusched", policy, QueueTree(replace(q, namespaces=()) for q in defined))


def first_fit(placement: PlacementPolicy) -> Strategy:
    return _baseline("first-fit", _indifferent, placement, "none")


def reference(placement: PlacementPolicy) -> Strategy:
    return _baseline("reference", _huawei, placement, "nodes")


def _baseline(
    name: str, prefer: Preference, placement: PlacementPolicy, hold: Literal["none", "nodes"]
) -> Strategy:
    """By priority, then age. Nothing is kept for a waiting job, and nothing is evicted."""
    policy = SchedulingPolicy(
        replace(placement, weighers=()),
        preemption=False,
        hold_after_seconds=math.inf,
        planner=partial(_by_preference, prefer),
    )
    return Strategy(name, policy, recovery_hold=hold, reads_labels=False)


def _indifferent(request: Request, node: Node, gap: int) -> tuple[int, ...]:
    return ()


def _huawei(request: Request, node: Node, gap: int) -> tuple[int, ...]:
    order, size = RING_ORDER.get(request.members[0].shape.count, ()), gap.bit_count()
    ring = order.index(size) if size in order else size
    return node.name in request.avoid, node.unhealthy.bit_count(), ring, node.free.bit_count()


def _by_preference(
    prefer: Preference, request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy
) -> Plan | Refusal:
    if request.options.sp_block or request.options.schedule_policy:
        return plan(request, nodes, policy)  # the first nodes that keep the job's rules
    shape, options = request.members[0].shape, []
    for node in nodes.values():
        if node.free.bit_count() < shape.count or node.resource != shape.resource:
            continue
        if outside_pools(request.options, node):
            continue
        if node.reservations and any(
            reservation.holder != request.job for reservation in node.reservations
        ):
            continue
        gaps = _gaps(build_of(node), node.free, shape.count, request.npu_pods > 1, policy.profiles)
        options += sorted((prefer(request, node, gap), node.name, gap) for gap in gaps)[:1]
    if len(options) < len(request.members):
        return TOO_FEW
    pairs = zip(request.members, sorted(options), strict=False)
    return Plan(
        tuple(
            Placement(m, name, mask_of(ids_of(gap)[: shape.count])) for m, (_, name, gap) in pairs
        )
    )


@lru_cache(maxsize=4096)
def _gaps(
    build: Build, free: int, count: int, distributed: bool, kinds: tuple[HardwareProfile, ...]
) -> tuple[int, ...]:
    """The sets of free chips of which a pod could take the first."""
    kind = own_kind(build, kinds)
    if not kind or count not in kind.valid_sizes(distributed):
        return ()
    if kind.layout == "ring" and count <= kind.group_size:
        return tuple(free & ring for ring in groups_of(kind) if (free & ring).bit_count() >= count)
    return tuple(filter(None, [choose_chips(kind, free, count, distributed)]))
