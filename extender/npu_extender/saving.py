"""Stores the schedule, for the operator to act on and the next extender to go on from."""

from collections.abc import Callable

from npu_cluster.cache.schedule import ScheduleIndex
from npu_cluster.kube.api import Api, Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.store.schedule import NAME, Schedule, schedule_data


def schedule_map(
    api: Api, index: ScheduleIndex, namespace: str, not_ready_reason: Callable[[], str | None]
) -> SharedMap:
    def edit(config_map: Json) -> None:
        blank = index.current == Schedule() and not config_map["data"]
        if not blank and not not_ready_reason():  # another extender may be leading by now
            config_map["data"] = schedule_data(index.current)

    shared = SharedMap(api, namespace, NAME, edit)
    index.listeners.append(lambda: shared.touch() if index.current != index.stored else None)
    return shared
