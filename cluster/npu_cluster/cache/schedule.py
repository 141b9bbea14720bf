"""The extender's reservations and eviction orders, as this process knows them."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from npu_cluster.cache.reservations import ReservationIndex
from npu_cluster.kube.api import Json
from npu_cluster.store.documents import StateError
from npu_cluster.store.schedule import Schedule, read_schedule
from npu_core.orders import EvictionOrder
from npu_core.scheduling.memory import Memory

log = logging.getLogger(__name__)


class ScheduleIndex:
    """Follows the stored schedule, except in the extender that is making it."""

    def __init__(self, reservations: ReservationIndex, gang_changed: Callable[[str], None]) -> None:
        self._reservations, self._gang_changed = reservations, gang_changed
        self._deciding = False
        self.stored = self.current = Schedule()
        self.orders: dict[str, tuple[EvictionOrder, ...]] = {}  # by the gang that must stop
        self.order_of: dict[str, EvictionOrder] = {}  # by pod UID
        self.listeners: list[Callable[[], None]] = []

    @property
    def memory(self) -> Memory:
        return self.current.memory

    def apply(self, item: Json) -> None:
        """Take in the ConfigMap. A deleted one arrives without data."""
        try:
            self.stored = read_schedule(item)
        except StateError as error:
            log.warning("%s. Delete it, and it is worked out again", error)
        if not self._deciding:
            self._use(self.stored)

    def decide(self, **changes: Any) -> None:
        """Change fields of the schedule. From now on this process is ahead of the store."""
        self._deciding = True
        self._use(replace(self.current, **changes))

    def follow(self) -> None:
        """Go back to what is stored, since another extender may be deciding."""
        if self._deciding:
            self._deciding = False
            self._use(self.stored)

    def _use(self, schedule: Schedule) -> None:
        before, self.current, self.orders = self.orders, schedule, {}
        for order in schedule.memory.orders:
            self.orders[order.gang] = (*self.orders.get(order.gang, ()), order)
        self._reservations.set_extenders(schedule)
        if changed := [g for g in {*before, *self.orders} if before.get(g) != self.orders.get(g)]:
            self.order_of = {uid: order for order in schedule.memory.orders for uid in order.pods}
        for gang_id in changed:
            self._gang_changed(gang_id)
        for listener in self.listeners:
            listener()
