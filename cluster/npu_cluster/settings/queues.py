"""Settings for the order in which waiting gangs start."""

from pydantic import Field

from npu_cluster.settings.base import Section


class Queue(Section):
    hold_after_seconds: float = Field(2, ge=0)
    """How long the first waiting gang waits before freed nodes are held for it."""

    pause_seconds: float = Field(60, ge=0)
    """After a waiting gang's hold has run out, how long until it may have another."""

    preemption: bool = True
    """Let a job stop whole jobs of lower priority, when that makes it fit."""


class QueueSettings(Section):
    queue: Queue = Field(default_factory=Queue)
