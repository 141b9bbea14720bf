"""Follows what administrators have ordered by command."""

import logging
from collections.abc import Callable

from npu_cluster.kube.api import Json
from npu_cluster.store.documents import StateError
from npu_cluster.store.steering import NAME, read_steering
from npu_core.steering import Booking, Steering, Top
from npu_core.workloads import Ref

log = logging.getLogger(__name__)


class SteeringIndex:
    def __init__(self) -> None:
        self.current = Steering()
        self.tops: dict[str, Top] = {}  # by workload
        self.ref: Ref | None = None  # of the ConfigMap
        self.problem = ""  # why it cannot be read. What it said before still holds
        self.listeners: list[Callable[[], None]] = []

    def bookings(self, now: float) -> list[Booking]:
        """Those that have not ended."""
        return [each for each in self.current.bookings if each.end > now]

    def apply(self, item: Json) -> None:
        """Take in the ConfigMap. A deleted one arrives without data."""
        self.ref = Ref("v1", "ConfigMap", NAME, item["metadata"]["uid"])
        try:
            steering, self.problem = read_steering(item), ""
        except StateError as error:
            self.problem = f"{error}. Undo the edit, or delete it and give its commands again"
            log.warning("%s", self.problem)
            return
        if steering != self.current:
            self.current, self.tops = steering, {top.workload: top for top in steering.tops}
            for listener in self.listeners:
                listener()
