"""Soft-share devices: several pods on one chip, each with a quota of its cores and memory."""

import re
from collections.abc import Mapping
from functools import lru_cache

from npu_core.masks import ids_of
from npu_core.nodes import SOFT_SHARE_LABEL, UNITS_PER_SHARED_CHIP, Node, Tenant
from npu_core.options import SOFT_SHARE, SoftShare
from npu_core.placement.hardware.fit import Fit
from npu_core.placement.reasons import NodeRejection, Why

KIND, SCHEDULE_POLICY = "soft-share", "chip1-softShareDev"
MEMORY_LABEL = "mind-cluster/npu-chip-memory"
CORES, MEMORY, POLICY = (SOFT_SHARE + name for name in ("aicoreQuota", "hbmQuota", "policy"))


def annotations_for(share: SoftShare) -> dict[str, str]:
    """The device plugin reads a pod's quotas from these, and so do we after a restart."""
    return {CORES: str(share.cores), MEMORY: str(share.memory), POLICY: share.policy}


def share_in(annotations: Mapping[str, str]) -> SoftShare | None:
    if CORES not in annotations:
        return None
    return _share(annotations[CORES], annotations.get(MEMORY, ""), annotations.get(POLICY, ""))


@lru_cache(maxsize=1024)
def _share(cores: str, memory: str, policy: str) -> SoftShare | None:
    if all(text.isascii() and text.isdigit() and len(text) < 10 for text in (cores, memory)):
        return SoftShare(int(cores), int(memory), policy)
    return None


def memory_of(node: Node) -> int:
    """Of each of its chips, in MB. 0 if its label does not say."""
    found = re.fullmatch(r"([0-9]{1,6})G", node.labels.get(MEMORY_LABEL, ""))
    return int(found[1]) * 1024 if found else 0


def fit_share(share: SoftShare, node: Node, held: int, reserved: int) -> Fit | NodeRejection:
    """The chip that ends up fullest, or else the lowest unused one.

    Any node where the pod can join a chip counts as fuller than any where it would open one.
    """
    if not node.soft_shared:
        return Why.KIND_LABEL.of(SOFT_SHARE_LABEL, "true")
    if not (memory := memory_of(node)):
        given = node.labels.get(MEMORY_LABEL)
        return (
            Why.NO_LABEL.of(MEMORY_LABEL)
            if given is None
            else Why.BAD_LABEL.of(MEMORY_LABEL, given)
        )
    sharers: dict[int, list[Tenant]] = {}
    for tenant in node.tenants:
        if tenant.chips:
            sharers.setdefault(tenant.chips, []).append(tenant)
    joinable = [
        (cores, -chip)
        for chip, tenants in sharers.items()
        if not chip & (held | node.unhealthy) and (cores := _cores_with(share, tenants, memory))
    ]
    if joinable:
        cores, chip = max(joinable)
        return Fit(-chip, "", KIND, False, (1 + cores / UNITS_PER_SHARED_CHIP) / 2, 1.0)
    unused = ids_of(node.free & ~held)[: -reserved or None]
    if not unused or share.memory > memory:
        return Why.NO_SHARE.of(share.cores, share.memory, share.policy)
    return Fit(1 << unused[0], "", KIND, False, len(sharers) / node.chips.bit_count() / 2)


def _cores_with(share: SoftShare, tenants: list[Tenant], memory: int) -> int | None:
    """The percentage of the chip in use once the pod has joined these tenants, if it can."""
    cores, left = share.cores, memory - share.memory
    for tenant in tenants:
        theirs = share_in(tenant.annotations)
        if not theirs or theirs.policy != share.policy:
            return None
        # Annotations can be edited, but what a pod requested cannot.
        cores, left = cores + max(theirs.cores, tenant.shape.count), left - theirs.memory
    return cores if cores <= UNITS_PER_SHARED_CHIP and left >= 0 else None
