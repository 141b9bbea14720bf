"""Requests that no amount of free hardware would satisfy."""

from collections.abc import Iterable, Iterator, Mapping

from npu_core.nodes import Node
from npu_core.options import SOFT_SHARE, Options
from npu_core.placement.filters.claims import unusable_claims
from npu_core.placement.filters.kubernetes import mismatch
from npu_core.placement.hardware import sharing, vnpu
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.hardware.selection import build_of, named_kind, own_kind
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.reasons import Never
from npu_core.placement.topology.validity import invalid_topology
from npu_core.plans import Refusal, Request
from npu_core.shapes import DYNAMIC_VNPU, Shape


def invalid(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> Refusal | None:
    if request.options.errors:
        return Never.BAD_OPTIONS.of("; ".join(request.options.errors))
    for shape in dict.fromkeys(member.shape for member in request.members):
        if shape.resource and (refusal := _invalid_shape(request, shape, nodes, policy)):
            return refusal
    return unusable_claims(request)


def _invalid_shape(
    request: Request, shape: Shape, nodes: Mapping[str, Node], policy: PlacementPolicy
) -> Refusal | None:
    if shape.count < 1:
        return Never.NO_COUNT.of()
    meant = (n for n in nodes.values() if n.resource == shape.resource and not mismatch(shape, n))
    if shape.resource == DYNAMIC_VNPU:
        return _invalid_cores(shape, meant)
    named = named_kind(request.options, shape, policy.profiles)
    if isinstance(named, Refusal):
        return named
    if named and named.soft_share:
        return _invalid_share(request.options, shape, meant)
    if request.options.soft_share:
        return Never.OTHER_POLICY.of(sharing.CORES, sharing.SCHEDULE_POLICY)
    if named and named.multilevel and (refusal := _larger_than_nodes(shape.count, meant)):
        return refusal
    kinds = [named] if named else _kinds_present(shape, meant, policy)
    refusal = _invalid_size(request, shape.count, kinds, policy.reserved_npus)
    return refusal or invalid_topology(request, shape.count, named, policy)


def _kinds_present(
    shape: Shape, nodes: Iterable[Node], policy: PlacementPolicy
) -> Iterator[HardwareProfile]:
    """Lazy, since the first node nearly always settles it. With no node, any kind may come."""
    found = False
    for node in nodes:
        if kind := own_kind(build_of(node), policy.profiles):
            found = True
            yield kind
    if not found:
        kinds = (kind for kind in policy.profiles if kind.resource == shape.resource)
        yield from (kind for kind in kinds if not (kind.mode or kind.multilevel or kind.soft_share))


def _invalid_size(
    request: Request, count: int, kinds: Iterable[HardwareProfile], reserved: int
) -> Refusal | None:
    distributed = request.is_distributed(count)
    tried: dict[str, HardwareProfile] = {}
    for kind in kinds:
        if count in kind.valid_sizes(distributed) and count <= kind.chips - reserved:
            return None
        tried[kind.name] = kind
    if not tried:
        return None
    for kind in tried.values():
        if count in kind.valid_sizes(distributed):
            left = max(0, kind.chips - reserved)
            return Never.RESERVED.of(count, reserved, kind.chips, kind.name, left)
    names = " or ".join(sorted(tried))
    sizes = [size for kind in tried.values() for size in kind.valid_sizes(distributed)]
    if not sizes:
        return Never.ONE_POD_ONLY.of(request.npu_pods, names)
    return (Never.DISTRIBUTED_SIZE if distributed else Never.SIZE).of(count, names, sizes)


def _larger_than_nodes(count: int, nodes: Iterable[Node]) -> Refusal | None:
    sizes = set()
    for node in nodes:
        if node.chips.bit_count() >= count:
            return None
        sizes.add(node.chips.bit_count())
    return Never.NODE_SIZE.of(count, sorted(sizes)) if sizes else None


def _invalid_cores(shape: Shape, nodes: Iterable[Node]) -> Refusal | None:
    sizes: set[str] = set()
    for node in nodes:
        if model := vnpu.model_of(node.labels):
            if model.allows(shape):
                return None
            sizes.add(model.sizes)
    return Never.CORES.of(shape.count, "; or ".join(sorted(sizes))) if sizes else None


def _invalid_share(options: Options, shape: Shape, nodes: Iterable[Node]) -> Refusal | None:
    if not (share := options.soft_share):
        labels = f"the labels {SOFT_SHARE}aicoreQuota, .hbmQuota and .policy"
        return Never.POLICY_NEEDS.of(sharing.SCHEDULE_POLICY, labels)
    if shape.count != share.cores:
        return Never.QUOTA.of(shape.count, shape.resource, share.cores)
    largest = 0
    for node in nodes:
        if node.soft_shared and (largest := max(largest, sharing.memory_of(node))) >= share.memory:
            return None
    return Never.MEMORY_QUOTA.of(share.memory, largest) if largest else None
