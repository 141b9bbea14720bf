"""Static vNPUs, such as `huawei.com/Ascend310P-2c`, as shares of a chip."""

import math
import re
from collections.abc import Iterable, Mapping

from npu_core.placement.hardware.vnpu import SERVER_TYPE, model_of

_STATIC = re.compile(r"(huawei\.com/Ascend\w+)-([0-9]{1,3})c(?:\..*)?")
_SERVER_CORES = re.compile(r"Ascend\w+-([1-9][0-9]?)")


def cut_from(resources: Iterable[str]) -> str:
    """The whole chip's resource for the first static vNPU among these; empty if there is none."""
    return next((found[1] for found in map(_STATIC.fullmatch, resources) if found), "")


def static_chips(amounts: Iterable[tuple[str, int]], labels: Mapping[str, str]) -> float:
    """How many chips the static vNPUs among these amounts come to, on a node with these labels."""
    return math.fsum(
        count * int(found[2]) / _cores(found[1], labels)
        for resource, count in amounts
        if (found := _STATIC.fullmatch(resource))
    )


def _cores(resource: str, labels: Mapping[str, str]) -> int:
    if model := model_of(labels):
        return model.cores
    if server := _SERVER_CORES.fullmatch(labels.get(SERVER_TYPE, "")):
        return int(server[1])
    return 8 if resource.endswith("310P") else 32
