"""Requests that no amount of free hardware would satisfy."""

from collections.abc import Iterable, Iterator, Mapping

from npu_core.nodes import Node
from npu_core.placement.filters.kubernetes import mismatch
from npu_core.placement.filters.verdicts import counted, spelled
from npu_core.placement.hardware import vnpu
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.hardware.selection import build_of, named_kind, own_kind
from npu_core.placement.policy import Policy
from npu_core.plans import Refusal, Request
from npu_core.shapes import DYNAMIC_VNPU, Shape


def invalid(request: Request, nodes: Mapping[str, Node], policy: Policy) -> Refusal | None:
    if request.options.errors:
        return Refusal("invalid", "; ".join(request.options.errors) + ".", True)
    for shape in dict.fromkeys(member.shape for member in request.members):
        if shape.resource and (refusal := _invalid_shape(request, shape, nodes, policy)):
            return refusal
    return None


def block_nodes(sp_block: int, kind: HardwareProfile) -> int:
    return max(1, sp_block // kind.chips)


def _invalid_shape(
    request: Request, shape: Shape, nodes: Mapping[str, Node], policy: Policy
) -> Refusal | None:
    if shape.count < 1:
        return Refusal("invalid-size", "A pod that names an NPU resource must ask for one.", True)
    meant = (n for n in nodes.values() if n.resource == shape.resource and not mismatch(shape, n))
    if shape.resource == DYNAMIC_VNPU:
        return _invalid_cores(shape, meant)
    named = named_kind(request.options, shape, policy.kinds)
    if isinstance(named, Refusal):
        return named
    kinds = [named] if named else _kinds_present(shape, meant, policy)
    refusal = _invalid_size(request, shape.count, kinds, policy.reserved_npus)
    if refusal is None and named and named.super_pod:
        problem = _invalid_block(request, shape.count, named, policy.super_pod_size)
        return Refusal("invalid-sp-block", problem, True) if problem else None
    return refusal


def _kinds_present(
    shape: Shape, nodes: Iterable[Node], policy: Policy
) -> Iterator[HardwareProfile]:
    """Lazy, since the first node nearly always settles it. With no node, any kind may come."""
    found = False
    for node in nodes:
        if kind := own_kind(build_of(node), policy.kinds):
            found = True
            yield kind
    if not found:
        yield from (k for k in policy.kinds if k.resource == shape.resource and not k.mode)


def _invalid_size(
    request: Request, count: int, kinds: Iterable[HardwareProfile], reserved: int
) -> Refusal | None:
    distributed = request.npu_pods > 1
    tried: dict[str, HardwareProfile] = {}
    for kind in kinds:
        if count in kind.valid_sizes(distributed) and count <= kind.chips - reserved:
            return None
        tried[kind.name] = kind
    if not tried:
        return None
    asked = f"A pod asks for {counted(count, 'NPU')}"
    for kind in tried.values():
        if count in kind.valid_sizes(distributed):
            reason = (
                f"{asked}, but reserved.npusPerNode keeps {reserved} of the {kind.chips} on "
                f"{kind.name}, which leaves {max(0, kind.chips - reserved)}."
            )
            return Refusal("reserved", reason, True)
    names = " or ".join(sorted(tried))
    sizes = [size for kind in tried.values() for size in kind.valid_sizes(distributed)]
    if not sizes:
        reason = f"The job has {request.npu_pods} NPU pods, but a job on {names} can have only 1."
        return Refusal("invalid-size", reason, True)
    where = " in a distributed job" if distributed else ""
    return Refusal("invalid-size", f"{asked}, but {names} allows {spelled(sizes)}{where}.", True)


def _invalid_block(request: Request, count: int, kind: HardwareProfile, most_nodes: int) -> str:
    pods = request.npu_pods
    block = request.options.sp_block or pods * count
    if pods <= 1:
        fix = f"sp-block is {block}, but for a single pod it must equal the request, {count}."
        return "" if block == count else fix
    if block > kind.chips and block % kind.chips:
        problem = f"is not a multiple of {kind.chips}"
    elif pods * count % block:
        problem = f"does not divide the job's {pods * count} NPUs"
    elif block_nodes(block, kind) > most_nodes:
        problem = f"is more than a super-pod of {most_nodes} nodes holds"
    else:
        return ""
    valid = [n * kind.chips for n in range(1, min(pods, most_nodes) + 1) if pods % n == 0]
    return f"sp-block {block} {problem}. Use {spelled(valid)}."


def _invalid_cores(shape: Shape, nodes: Iterable[Node]) -> Refusal | None:
    sizes: set[str] = set()
    for node in nodes:
        if model := vnpu.model_of(node.labels):
            if model.allows(shape):
                return None
            sizes.add(model.sizes)
    if not sizes:
        return None
    valid = "; or ".join(sorted(sizes))
    reason = f"A pod asks for {shape.count} AI cores, but a vNPU here has {valid}."
    return Refusal("invalid-size", reason, True)
