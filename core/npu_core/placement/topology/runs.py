"""How a job's labels cut its ranks into nested runs, each of which must share a domain."""

from collections.abc import Iterable
from typing import NamedTuple

from npu_core.options import Options
from npu_core.placement.hardware.profiles import BUILT_IN, HardwareProfile
from npu_core.placement.hardware.selection import named_kind
from npu_core.shapes import Shape

RACK, BLOCK = "rack", "block"


class Run(NamedTuple):
    """Ranks with equal `rank // pods` belong together."""

    name: str  # RACK, BLOCK, or `level1` and up
    pods: int


def block_pods(options: Options, kind: HardwareProfile, npu_pods: int) -> int:
    """Pods in one logical super-pod. Without `sp-block`, that is the whole job."""
    return max(1, options.sp_block // kind.chips if options.sp_block else npu_pods)


def rack_pods(options: Options, kind: HardwareProfile, npu_pods: int) -> int:
    """Pods in one rack group. An instance of a service keeps each block in one rack."""
    if options.service:
        return block_pods(options, kind, npu_pods)
    return max(1, options.ra_block // kind.chips)


def runs_of(
    options: Options, shape: Shape, npu_pods: int, kinds: Iterable[HardwareProfile] = BUILT_IN
) -> tuple[Run, ...]:
    """Innermost first. Rack groups of one pod bind nothing, so they are left out."""
    kind = named_kind(options, shape, kinds)
    if not isinstance(kind, HardwareProfile):
        return ()
    if kind.multilevel:
        return tuple(Run(f"level{at}", pods) for at, pods in enumerate(options.levels, 1))
    if not kind.super_pod:
        return ()
    block = Run(BLOCK, block_pods(options, kind, npu_pods))
    rack = Run(RACK, rack_pods(options, kind, npu_pods))
    return (rack, block) if kind.rack_nodes and rack.pods > 1 else (block,)
