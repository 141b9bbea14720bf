"""Sets of chips as integers: bit n is the chip with physical id n."""

from collections.abc import Iterable


def mask_of(ids: Iterable[int]) -> int:
    mask = 0
    for chip in ids:
        mask |= 1 << chip
    return mask


def ids_of(mask: int) -> tuple[int, ...]:
    return tuple(chip for chip in range(mask.bit_length()) if mask >> chip & 1)


def chip_names(resource: str, mask: int) -> list[str]:
    """Name chips as Huawei does: resource `huawei.com/Ascend910` has `Ascend910-3`."""
    prefix = resource.rpartition("/")[2]
    return [f"{prefix}-{chip}" for chip in ids_of(mask)]
