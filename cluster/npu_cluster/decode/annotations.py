"""Pod annotations: their names, and the chip lists that Huawei's device plugin reads."""

import re
from functools import lru_cache

from npu_core.masks import chip_names, ids_of
from npu_core.options import quoted
from npu_core.shapes import DYNAMIC_VNPU

REAL = "huawei.com/AscendReal"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
GUARDED = "npusched.io/guarded"  # on a node whose SCALE_DOWN_DISABLED is ours to remove
RANK = "hccl/rankIndex"
PREDICATE_TIME = "predicate-time"
CONSUMED = "18446744073709551615"
POD_GROUP = "scheduling.k8s.io/group-name"
POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"  # scheduler-plugins' way
GROUP_SIZE = "leaderworkerset.sigs.k8s.io/size"
GANG = "npusched.io/gang"
FORMAT = "npusched.io/format"
BLOCK = "npusched.io/block"
SHARES = "npusched.io/shares"
KIND = "npusched.io/hardware"
ADMITTED_TO = "npusched.io/admitted-to"
ADMITTED_FOR = "npusched.io/admitted-for"  # the user
WAKE = "npusched.io/woken"
NODE_CHECK = "npusched.io/node-check"  # names the node. It counts only in our own namespace
LEFT_OUT = "npusched.io/left-out"  # the mask of the chips that such a pod does not vouch for

FORMAT_VERSION = "1"
MAX_CHIP_ID = 1023

# `Ascend910-3`, or a slice such as `Ascend310P-2c-100-3_1`, which is cut from chip 3.
_CHIP = re.compile(r"[A-Za-z][\w.]*-(?:[\w.]+-)*(\d{1,4})(?:_\d+)?", re.ASCII)
_CORES = re.compile(r"(\d{1,3})(?:-(vir\w+))?", re.ASCII)


@lru_cache(maxsize=1024)
def read_chips(text: str) -> int:
    mask = 0
    for name in filter(None, map(str.strip, text.split(","))):
        match = _CHIP.fullmatch(name)
        if not match or int(match[1]) > MAX_CHIP_ID:
            raise ValueError(f"{quoted(name)} is not a chip name like 'Ascend910-3'")
        mask |= 1 << int(match[1])
    return mask


def read_cores(text: str) -> tuple[int, str]:
    """A dynamic vNPU's chips and template, from `0-vir02` or `0,1`."""
    mask, template = 0, ""
    for part in text.split(","):
        if not (match := _CORES.fullmatch(part.strip())):
            raise ValueError(f"{quoted(part)} is neither a chip id nor a slice like '0-vir02'")
        mask, template = mask | 1 << int(match[1]), match[2] or ""
    return mask, template


def write_chips(resource: str, chips: int, template: str) -> str:
    if resource != DYNAMIC_VNPU:
        return ",".join(chip_names(resource, chips))
    return ",".join(map(str, ids_of(chips))) + (f"-{template}" if template else "")
