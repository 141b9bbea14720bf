"""The former home of `counted`."""

from npu_core.placement.reasons import counted

__all__ = ["counted"]
