"""Events on nodes, for whatever keeps new pods off them."""

import asyncio

from npu_core.recovery.judging import describe_chips, unhealthy_chips
from npu_core.text import utc
from npu_operator.context import Context
from npu_operator.nodes.fleet import Fleet

# A node that has just joined lacks its device data for a moment, and that is not worth an Event.
ROUND_SECONDS = 1.0


class NodeEvents:
    """Messages carry their time, or the recorder would take a relapse for a repeat."""

    def __init__(self, context: Context, fleet: Fleet) -> None:
        self._cache, self._recorder, self._fleet = context.cache, context.recorder, fleet
        self._dirty = set(self._cache.inventory.machines)
        self._withheld: dict[str, tuple[str, float]] = {}  # node -> why, and since when
        self._broken: dict[str, tuple[str, float]] = {}  # node -> which chips, and since when
        self._told: set[str] = set()  # nodes whose last Event says that they are withheld
        self._cache.node_listeners.append(self._dirty.add)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            await self._cache.until_ready()
            # Troubled nodes are looked at in every round, which also renews their Events.
            names, now = {*self._dirty, *self._withheld, *self._broken}, self._cache.clock.now()
            self._dirty.clear()
            for name in names:
                self._tell_withheld(name, now)
                self._tell_chips(name, now)

    def _tell_withheld(self, name: str, now: float) -> None:
        node, (why, since) = self._cache.nodes().get(name), self._withheld.pop(name, (None, now))
        if node and node.resource and node.withheld:
            self._withheld[name] = node.withheld, since
            if node.withheld == why:
                message = f"It takes no new NPU pods, since {utc(since)}: {why}."
                self._recorder.emit_on_node(name, "Withheld", message)
                self._told.add(name)
        elif name in self._told:
            self._told.remove(name)
            message = f"It takes new NPU pods again, since {utc(now)}."
            if node:
                self._recorder.emit_on_node(name, "Available", message, warning=False)

    def _tell_chips(self, name: str, now: float) -> None:
        if name not in self._fleet.failing and name not in self._broken:
            return
        view, (known, since) = self._fleet.view(name), self._broken.get(name, (None, now))
        if chips := unhealthy_chips(view):
            self._broken[name] = (described := describe_chips(view, chips)), since
            message = f"New pods are kept off {described}, since {utc(since)}."
            self._recorder.emit_on_node(name, "ChipUnhealthy", message)
        elif known and not view.health.problem:
            del self._broken[name]
            if view.health.exists:
                message = f"No chip is reported unhealthy, since {utc(now)}."
                self._recorder.emit_on_node(name, "ChipsHealthy", message, warning=False)
