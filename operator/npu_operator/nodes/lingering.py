"""Stores the containers that outlive their pods, so that a daemon that starts later knows them."""

from npu_cluster.kube.api import Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.store.lingering import NAME, lingering_data
from npu_operator.context import Context


def lingering_map(context: Context) -> SharedMap:
    lingering = context.cache.inventory.lingering

    def edit(config_map: Json) -> None:
        config_map["data"] = lingering_data(dict(lingering))

    shared = SharedMap(context.api, context.cache.settings.namespace, NAME, edit)
    lingering.listeners.append(shared.touch)
    shared.touch()
    return shared
