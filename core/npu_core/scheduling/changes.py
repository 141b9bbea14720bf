"""Whether an answer that was given for a node still holds, now that the node has changed."""

from dataclasses import fields
from operator import attrgetter

from npu_core.nodes import Node

# Everything but use and load, so that a field which is added later counts without being listed.
_condition = attrgetter(
    *(f.name for f in fields(Node) if f.name not in ("free", "room", "tenants", "load"))
)


def has_opened(before: Node, after: Node) -> bool:
    """Whether a pod that the node could not take before might fit now."""
    return (
        bool(after.free & ~before.free)
        or _condition(before) != _condition(after)
        or any(amount > before.room.get(name, 0) for name, amount in after.room.items())
    )


def has_closed(before: Node, after: Node) -> bool:
    """Whether a pod that was planned for the node might no longer fit."""
    return before is not after and (
        has_opened(after, before)
        or not {t.key for t in after.tenants} <= {t.key for t in before.tenants}
    )
