"""The scheduling cycle's reservations and eviction orders, as this process knows them."""

import logging
from collections.abc import Callable

from npu_cluster.cache.nodes import NodeIndex
from npu_cluster.kube.api import Json
from npu_cluster.store.job_state import StateError
from npu_cluster.store.schedule import read_schedule
from npu_core.orders import EvictionOrder
from npu_core.scheduling.memory import Memory

log = logging.getLogger(__name__)


class ScheduleIndex:
    """Follows the stored schedule, except in the extender that is making it."""

    def __init__(self, inventory: NodeIndex, gang_changed: Callable[[str], None]) -> None:
        self._inventory, self._gang_changed = inventory, gang_changed
        self._deciding = False
        self.stored = Memory()
        self.waiting = 0  # gangs, as stored
        self.memory = Memory()
        self.orders: dict[str, tuple[EvictionOrder, ...]] = {}  # by the gang that must stop

    def apply(self, item: Json) -> None:
        """Take in the ConfigMap. A deleted one arrives without data."""
        try:
            self.stored, self.waiting = read_schedule(item)
        except StateError as error:
            log.warning("%s", error)
        if not self._deciding:
            self._use(self.stored)

    def decide(self, memory: Memory) -> None:
        """From now on this process knows better than the store, which lags behind it."""
        self._deciding = True
        self._use(memory)

    def follow(self) -> None:
        """Go back to what is stored, since another extender may be deciding."""
        if self._deciding:
            self._deciding = False
            self._use(self.stored)

    def _use(self, memory: Memory) -> None:
        before, self.memory = self.orders, memory
        self.orders = {}
        for order in memory.orders:
            self.orders[order.gang] = (*self.orders.get(order.gang, ()), order)
        self._inventory.set_reservations(memory.holds)
        for gang in {*before, *self.orders}:
            if before.get(gang) != self.orders.get(gang):
                self._gang_changed(gang)
