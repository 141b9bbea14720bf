"""Events on nodes, for whatever keeps new pods off them."""

import asyncio

from npu_core.recovery.judging import describe_chips, unhealthy_chips
from npu_operator.context import Context
from npu_operator.nodes.fleet import Fleet

# A node that has just joined lacks its device data for a moment, and that is not worth an Event.
ROUND_SECONDS = 1.0


class NodeEvents:
    def __init__(self, context: Context, fleet: Fleet) -> None:
        self._mirror, self._recorder, self._fleet = context.mirror, context.recorder, fleet
        self._dirty = set(self._mirror.inventory.machines)
        self._seen: dict[str, str] = {}  # node -> why it was withheld in the last round
        self._withheld: set[str] = set()  # those that have been told
        self._broken: set[str] = set()
        self._mirror.node_listeners.append(self._dirty.add)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            await self._mirror.until_ready()
            names = {*self._dirty, *self._seen}
            self._dirty.clear()
            for name in names:
                self._tell_withheld(name)
                self._tell_chips(name)

    def _tell_withheld(self, name: str) -> None:
        node, before = self._mirror.nodes().get(name), self._seen.pop(name, None)
        if node and node.resource and node.withheld:
            self._seen[name] = node.withheld
            if node.withheld == before:
                self._withheld.add(name)
                message = f"It takes no new NPU pods: {node.withheld}."
                self._recorder.emit_on_node(name, "Withheld", message)
        elif name in self._withheld:
            self._withheld.remove(name)
            if node:
                message = "It takes new NPU pods again."
                self._recorder.emit_on_node(name, "Available", message, warning=False)

    def _tell_chips(self, name: str) -> None:
        if name not in self._fleet.failing and name not in self._broken:
            return
        view = self._fleet.view(name)
        if chips := unhealthy_chips(view):
            self._broken.add(name)
            message = f"New pods are kept off {describe_chips(view, chips)}."
            self._recorder.emit_on_node(name, "ChipUnhealthy", message)
        elif name in self._broken and not view.health.problem:
            self._broken.remove(name)
            if view.health.exists:
                message = "No chip is reported unhealthy."
                self._recorder.emit_on_node(name, "ChipsHealthy", message, warning=False)
