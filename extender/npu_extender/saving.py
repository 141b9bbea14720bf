"""Stores the cycle's memory, for the operator to act on and the next extender to go on from."""

from collections.abc import Callable

from npu_cluster.cache.mirror import Mirror
from npu_cluster.kube.api import Api, Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.store import schedule
from npu_core.scheduling.decisions import Decisions
from npu_core.scheduling.memory import Memory


class ScheduleWriter:
    def __init__(
        self, api: Api, mirror: Mirror, namespace: str, problem: Callable[[], str | None]
    ) -> None:
        self._index, self._problem, self._waiting = mirror.schedule, problem, 0
        self._config_map = SharedMap(api, namespace, schedule.NAME, self._edit)
        self.run = self._config_map.run

    def save(self, decisions: Decisions) -> None:
        index, self._waiting = self._index, len(decisions.waits)
        if (index.memory, self._waiting) != (index.stored, index.waiting):
            self._config_map.touch()

    def _edit(self, config_map: Json) -> None:
        memory = self._index.memory
        blank = memory == Memory() and not self._waiting and not config_map["data"]
        if not blank and not self._problem():  # another extender may be leading by now
            config_map["data"] = schedule.schedule_data(memory, self._waiting)
