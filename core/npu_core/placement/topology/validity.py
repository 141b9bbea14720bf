"""Topology labels that contradict the job, each other or the hardware."""

from npu_core.options import Options
from npu_core.placement.hardware.profiles import ANY_NPU, HardwareProfile
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.reasons import Never
from npu_core.placement.topology.runs import block_pods
from npu_core.plans import Refusal, Request

RACK_BLOCKS = (1, 2, 4, 8, 16, 32, 64)
MEMORY_DOMAIN_CHIPS = 1024
LARGEST_SUPER_POD = 1024
RACK_POLICY, MULTILEVEL_POLICY = "chip8-node8-ra64-sp", "multilevel"


def invalid_topology(
    request: Request, count: int, kind: HardwareProfile | None, policy: PlacementPolicy
) -> Refusal | None:
    """`count` is the chips of one pod, and `kind` what the job names."""
    options, pods = request.options, request.npu_pods
    if options.levels and not (kind and kind.multilevel):
        return Never.OTHER_POLICY.of("huawei.com/affinity-config", MULTILEVEL_POLICY)
    if not (kind and kind.rack_nodes):
        if options.ra_block > count:
            return Never.OTHER_POLICY.of("ra-block", RACK_POLICY)
        if options.ub_memory:
            return Never.OTHER_POLICY.of("huawei.com/schedule_ubmemory", RACK_POLICY)
    if kind and kind.multilevel:
        return _invalid_levels(options.levels, pods, policy)
    if not (kind and kind.super_pod):
        return None
    refusal = _invalid_block(options, pods, count, kind, policy)
    return refusal or (_invalid_racks(options, pods, kind) if kind.rack_nodes else None)


def _divisors(number: int, most: int) -> list[int]:
    return [each for each in range(1, min(number, most) + 1) if number % each == 0]


def _invalid_block(
    options: Options, pods: int, count: int, kind: HardwareProfile, policy: PlacementPolicy
) -> Refusal | None:
    block = options.sp_block or pods * count
    if pods <= 1:
        return Never.LONE_BLOCK.of(block, count) if options.sp_block and block != count else None
    in_rack = bool(options.service and kind.rack_nodes)
    most = kind.rack_nodes if in_rack else min(policy.super_pod_size, LARGEST_SUPER_POD)
    # Before Atlas 850, a block smaller than a node was taken to mean one node.
    if block % kind.chips and (block > kind.chips or kind.resource == ANY_NPU):
        why, limit = Never.BLOCK_MULTIPLE, kind.chips
    elif pods * count % block:
        why, limit = Never.BLOCK_DIVIDES, pods * count
    elif block_pods(options, kind, pods) > most:
        why, limit = Never.SERVICE_BLOCK if in_rack else Never.BLOCK_TOO_LARGE, most
    else:
        return None
    return why.of(block, limit, [nodes * kind.chips for nodes in _divisors(pods, most)])


def _invalid_racks(options: Options, pods: int, kind: HardwareProfile) -> Refusal | None:
    nodes = block_pods(options, kind, pods)
    valid = [size for size in RACK_BLOCKS if nodes % max(1, size // kind.chips) == 0]
    if options.ra_block and options.ra_block not in valid:
        return Never.RACK_BLOCK.of(options.ra_block, nodes, valid)
    if options.ub_memory and pods * kind.chips > MEMORY_DOMAIN_CHIPS:
        return Never.MEMORY_DOMAIN.of(pods * kind.chips, MEMORY_DOMAIN_CHIPS)
    return None


def _invalid_levels(levels: tuple[int, ...], pods: int, policy: PlacementPolicy) -> Refusal | None:
    if not levels:
        example = "the annotation huawei.com/affinity-config, such as level1=2,level2=4"
        return Never.POLICY_NEEDS.of(MULTILEVEL_POLICY, example)
    outer = max(1, pods)
    for number, size in reversed(list(enumerate(levels, 1))):
        if outer % size:
            return Never.LEVEL_DIVIDES.of(number, size, outer, _divisors(outer, outer))
        outer = size
    deepest = max((len(tree.labels) for tree in policy.topologies.values()), default=0)
    return Never.NO_TREE.of(len(levels), deepest or "none") if deepest < len(levels) else None
