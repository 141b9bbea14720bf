"""Publishes the switches' state under NSLB 2.0, as `volcano-system/tor-share-cm`."""

import orjson

from npu_cluster.kube.api import Json
from npu_cluster.kube.config_maps import SharedMap
from npu_core.huawei.records import MAX_BYTES
from npu_core.huawei.switch_map import switch_map
from npu_operator.context import Context
from npu_operator.publishing.publisher import FAULTS_NAMESPACE


class SwitchMap:
    def __init__(self, context: Context) -> None:
        self._cache, self._wanted = (
            context.cache,
            context.cache.policy.placement.nslb_version == "2.0",
        )
        self._config_map = SharedMap(context.api, FAULTS_NAMESPACE, "tor-share-cm", self._edit)

    async def run(self) -> None:
        if self._wanted:
            self._cache.node_listeners.append(lambda _: self._config_map.touch())
            self._config_map.touch()
            await self._config_map.run()

    def _edit(self, config_map: Json) -> None:
        cache = self._cache
        switches = switch_map(
            cache.nodes(),
            lambda node: cache.inventory.machines[node].address,
            lambda job: cache.gangs[job].name,
        )
        if len(orjson.dumps(switches)) > MAX_BYTES:
            switches = {ip: state | {"nodes": []} for ip, state in switches.items()}
        config_map["data"]["global-tor-info"] = orjson.dumps(switches).decode()
