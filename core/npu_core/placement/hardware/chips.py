"""Which chips of one node a pod takes."""

from functools import lru_cache

from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.reasons import NodeRejection, Why

# Up to this group size, an even remainder is worth more than a tight one: it can take a pair.
SMALL_GROUP = 4
_GROUP_NAMES: dict[str, str] = {"whole-groups": "chip group"}


def groups_of(kind: HardwareProfile, chips: int = 0) -> tuple[int, ...]:
    """The groups up to the highest of `chips`, whose ids can pass the size of a node."""
    return _groups(kind.group_size, max(kind.chips, chips.bit_length()))


@lru_cache(maxsize=256)
def _groups(size: int, end: int) -> tuple[int, ...]:
    size = size or end
    return tuple(((1 << size) - 1) << start for start in range(0, end, size))


def whole_groups(kind: HardwareProfile, free: int) -> int:
    size = kind.group_size or kind.chips
    return sum((group & free).bit_count() >= size for group in groups_of(kind, free))


def choose_chips(
    kind: HardwareProfile, free: int, count: int, distributed: bool, cheap: int = 0
) -> int:
    """A mask, or 0 if none fits. `cheap` chips go first, since fewer jobs can use them."""
    if free.bit_count() < count:
        return 0
    size = kind.group_size or kind.chips
    if kind.layout == "any":
        return _drain(kind, free, count, cheap)
    if count <= size:
        return _one_group(kind, free, count, cheap)
    if kind.layout == "ring":
        return _split(kind, free, count, mirrored=not distributed)
    if kind.layout == "mesh" and count % size:
        return _drain(kind, free, count, cheap)
    return _fill_groups(kind, free, count, cheap)


def shortage(kind: HardwareProfile, free: int, count: int) -> NodeRejection:
    if free.bit_count() < count:
        return Why.NO_CHIP.of() if count == 1 else Why.FEW_CHIPS.of(count)
    group = "card" if kind.mode else _GROUP_NAMES.get(kind.layout, kind.layout)
    if count <= kind.group_size:
        return Why.NO_GROUP.of(group, count)
    if kind.layout == "ring":
        return Why.UNEVEN_RINGS.of(count)
    return Why.FEW_GROUPS.of(count // kind.group_size, group)


def _first(free: int, count: int, cheap: int = 0) -> int:
    taken = 0
    for pool in (free & cheap, free & ~cheap):
        while pool and taken.bit_count() < count:
            taken |= pool & -pool
            pool &= pool - 1
    return taken


def _one_group(kind: HardwareProfile, free: int, count: int, cheap: int) -> int:
    def waste(group: int) -> tuple[bool, bool, bool, bool, int]:
        left = (group & free).bit_count() - count
        odd = kind.layout != "mesh" and kind.group_size <= SMALL_GROUP and left % 2 == 1
        return not group & free & cheap, left > 0, group & free == group, odd, left

    roomy = [group for group in groups_of(kind, free) if (group & free).bit_count() >= count]
    return _first(min(roomy, key=waste) & free, count, cheap) if roomy else 0


def _drain(kind: HardwareProfile, free: int, count: int, cheap: int) -> int:
    taken = 0
    for gap in sorted((group & free for group in groups_of(kind, free)), key=int.bit_count):
        taken |= _first(gap, count - taken.bit_count(), cheap)
    return taken


def _split(kind: HardwareProfile, free: int, count: int, mirrored: bool) -> int:
    """Rings meet only at equal positions, which matters when no network joins them."""
    groups = groups_of(kind)
    starts = range(0, kind.chips, kind.group_size)
    gaps = [(group & free) >> start for group, start in zip(groups, starts, strict=True)]
    if mirrored:
        common = groups[0]
        for gap in gaps:
            common &= gap
        gaps = [common] * len(gaps)
    each = count // len(groups)
    taken = sum(_first(gap, each) << start for gap, start in zip(gaps, starts, strict=True))
    return taken if taken.bit_count() == count else 0


def _fill_groups(kind: HardwareProfile, free: int, count: int, cheap: int) -> int:
    wanted, rest = divmod(count, kind.group_size)
    whole = [group for group in groups_of(kind, free) if group & free == group]
    taken = sum(sorted(whole, key=lambda group: not group & cheap)[:wanted])
    if rest:
        taken |= _one_group(kind, free & ~taken, rest, cheap)
    return taken if taken.bit_count() == count else 0
