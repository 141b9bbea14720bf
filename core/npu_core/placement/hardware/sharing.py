"""Soft-share devices: several pods on one chip, each with a quota of its cores and memory."""

from collections.abc import Mapping
from functools import lru_cache

from npu_core.options import SOFT_SHARE, SoftShare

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
