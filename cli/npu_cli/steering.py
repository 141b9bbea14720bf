"""Writes an administrator's order, and its line in the record, to `npusched-steering`."""

from collections.abc import Callable
from dataclasses import replace

from npu_cli import common
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Api, Json
from npu_cluster.kube.config_maps import edit_config_map
from npu_cluster.kube.reviews import who_am_i
from npu_cluster.store.steering import NAME, read_steering, steering_data
from npu_core.steering import Action, Steering

RECORDED = 200
MOST_BYTES = 900 * 1024
# Takes what is stored, the user and the time. Returns what to store, and the line for the record.
Change = Callable[[Steering, str, float], tuple[Steering, str]]


async def steer(api: Api, cache: ClusterCache, change: Change) -> None:
    """`change` runs again if someone else writes first. Without a line, nothing is written."""
    user = await who_am_i(api)

    def edit(config_map: Json) -> None:
        before, now = read_steering(config_map), round(cache.clock.now(), 3)
        bookings = tuple(each for each in before.bookings if each.end > now)
        tops = tuple(each for each in before.tops if cache.gangs.of_workload(each.workload))
        after, line = change(replace(before, bookings=bookings, tops=tops), user, now)
        if line:
            record = (*after.record, Action(now, user, line))[-RECORDED:]
            config_map["data"] = steering_data(replace(after, record=record))
        if sum(map(len, config_map["data"].values())) > MOST_BYTES:
            common.fail(f"ConfigMap {NAME} has no room for more. End a booking first.")

    await edit_config_map(api, cache.settings.namespace, NAME, edit, create=True)
    if not cache.published.is_running("extender"):
        common.say("Warning: no extender is running. This takes effect once one is.", err=True)
