"""Which hardware kind's rules apply to a pod on a node."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from npu_core.nodes import SOFT_SHARE_LABEL, Node, once_per_node
from npu_core.options import Options
from npu_core.placement.hardware.profiles import (
    ANY_NPU,
    ASCEND_910,
    FAMILY_910,
    FAMILY_910B,
    FAMILY_A3,
    HardwareProfile,
)
from npu_core.placement.hardware.vnpu import CHIP_NAME
from npu_core.placement.reasons import Never, NodeRejection, Why
from npu_core.plans import Refusal
from npu_core.shapes import Shape

ACCELERATOR_TYPE = "accelerator-type"
CARD_TYPE = "infer-card-type"
SERVER_TYPE = "servertype"

# By chip name. A first-generation chip can be called 910B, without a digit.
_FAMILIES = {FAMILY_910B: r"(910B|A2G)[0-9].*", FAMILY_A3: r"910_93.*", FAMILY_910: r"910[A-Za-z]+"}


class Build(NamedTuple):
    """All that a node's kind depends on."""

    resource: str
    accelerator_type: str
    card_type: str
    width: int
    in_super_pod: bool
    soft_shared: bool
    family: str


@once_per_node
def build_of(node: Node) -> Build:
    labels = node.labels
    return Build(
        node.resource,
        labels.get(ACCELERATOR_TYPE, ""),
        labels.get(CARD_TYPE, ""),
        # Ids in an Atlas 950 rack run to 63. Elsewhere they start at 0, but may have gaps.
        node.chips.bit_count() if node.resource == ANY_NPU else node.chips.bit_length(),
        node.super_pod >= 0,
        labels.get(SOFT_SHARE_LABEL) == "true",
        _family(labels.get(SERVER_TYPE, ""), labels.get(CHIP_NAME, "")),
    )


@lru_cache(maxsize=256)
def _family(server_type: str, chip_name: str) -> str:
    """The chip name decides, since the device plugin never corrects a `servertype` that exists."""
    named = (family for family, names in _FAMILIES.items() if re.fullmatch(names, chip_name))
    typed = server_type.partition("-")[0]
    # Only its board tells an A3 from other chips, and `servertype` follows the board.
    return typed if typed == FAMILY_A3 else next(named, typed if typed in _FAMILIES else "")


def is_guessed(build: Build, kinds: tuple[HardwareProfile, ...]) -> bool:
    """Whether the node's labels and number of chips leave its kind open."""
    if build.resource != ASCEND_910 or build.soft_shared or not (kind := own_kind(build, kinds)):
        return False
    if build.accelerator_type and build.accelerator_type == kind.accelerator_type:
        return False
    return not build.family or kind.family not in ("", build.family) or build.width != kind.chips


def named_kind(
    options: Options, shape: Shape, kinds: Iterable[HardwareProfile]
) -> HardwareProfile | Refusal | None:
    """The kind that the job asks for, or None if it leaves that to each node."""
    selected = dict(shape.selector).get(ACCELERATOR_TYPE, "")
    duo = "duo-whole" if options.duo_distributed else f"duo-{options.strategy_310}"
    modes = (duo, options.strategy_310) if options.duo else (options.strategy_310,)
    blocks = bool(options.sp_block)
    return _named(shape.resource, options.schedule_policy, blocks, selected, modes, tuple(kinds))


@lru_cache(maxsize=256)
def _named(
    resource: str,
    policy: str,
    blocks: bool,
    selected: str,
    modes: tuple[str, ...],
    kinds: tuple[HardwareProfile, ...],
) -> HardwareProfile | Refusal | None:
    if policy:
        return _pick("huawei.com/schedule_policy", policy, _by_policy(resource, kinds))
    kinds = tuple(kind for kind in kinds if kind.resource == resource)
    by_type = {k.accelerator_type: k for k in reversed(kinds) if k.accelerator_type}
    if resource == ANY_NPU and not by_type:
        return Never.NEEDS_POLICY.of(ANY_NPU)
    if blocks:
        ordered = sorted(kinds, key=lambda k: not selected or k.accelerator_type != selected)
        return next((k for k in ordered if k.super_pod), None) or Never.NO_BLOCKS.of(resource)
    if selected and by_type:
        return _pick(ACCELERATOR_TYPE, selected, by_type)
    return next((kind for mode in modes for kind in kinds if kind.mode == mode), None)


def _by_policy(resource: str, kinds: tuple[HardwareProfile, ...]) -> dict[str, HardwareProfile]:
    """One name can cover two products, and then the resource tells them apart."""
    found: dict[str, HardwareProfile] = {}
    for kind in sorted(kinds, key=lambda kind: kind.resource != resource):
        for name in filter(None, (kind.schedule_policy, kind.policy_alias)):
            found.setdefault(name, kind)
    return found


def _pick(key: str, value: str, known: dict[str, HardwareProfile]) -> HardwareProfile | Refusal:
    return known.get(value) or Never.UNKNOWN_VALUE.of(key, value, ", ".join(sorted(known)))


@lru_cache(maxsize=1024)
def own_kind(build: Build, kinds: tuple[HardwareProfile, ...]) -> HardwareProfile | None:
    kinds = tuple(kind for kind in kinds if kind.resource == build.resource)
    if build.accelerator_type and any(kind.accelerator_type for kind in kinds):
        labelled = next((k for k in kinds if k.accelerator_type == build.accelerator_type), None)
        if labelled or not build.in_super_pod:
            return labelled
        kinds = tuple(kind for kind in kinds if kind.super_pod)  # A3 leaves the label unused
    possible = [
        kind
        for kind in kinds
        if build.width <= kind.chips
        and kind.card_type in ("", build.card_type)
        and (build.in_super_pod or not kind.super_pod)
    ]
    # A site's own unlabelled kind names no family, and so competes with those of every family.
    related = [k for k in possible if k.family == build.family or (k.unlabelled and not k.family)]
    return min(
        (related if build.family else []) or [kind for kind in possible if kind.unlabelled],
        key=lambda kind: (kind.chips, not kind.super_pod),
        default=None,
    )


@lru_cache(maxsize=1024)
def kind_on(
    build: Build, named: HardwareProfile | None, kinds: tuple[HardwareProfile, ...]
) -> HardwareProfile | NodeRejection:
    """For a pod that takes whole chips. `named` is the kind that its job asks for."""
    if build.soft_shared:
        return Why.ONLY_SHARES.of()
    own = own_kind(build, kinds)
    if named is None:
        return own or Why.UNKNOWN_TYPE.of(build.accelerator_type)
    if named.card_type not in ("", build.card_type):
        return Why.KIND_LABEL.of(CARD_TYPE, named.card_type)
    if named.super_pod and not build.in_super_pod:
        return Why.NO_SUPER_POD.of()
    if named.mode or named.multilevel or own is named:
        return named
    known = build.accelerator_type or (
        own and own.family == build.family and own.chips == build.width
    )
    if own and known and not named.super_pod and _wiring(own) != _wiring(named):
        return Why.OTHER_KIND.of(own.name, named.name)
    too_small = named.group_size and build.width <= named.chips // 2
    if build.width > named.chips or too_small:
        return Why.OTHER_WIDTH.of(build.width, named.name, named.chips)
    return named


def _wiring(kind: HardwareProfile) -> tuple[str, int]:
    return kind.layout, kind.group_size
