"""Stores the containers that outlive their pods, so that a daemon that starts later knows them."""

import time

from npu_cluster.kube.api import Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.store.lingering import NAME, lingering_data
from npu_operator.context import Context

# A daemon takes about this long to come back, so a shorter wait is not worth a write.
BRIEF_SECONDS = 6.0


class LingeringWriter:
    def __init__(self, context: Context) -> None:
        self._inventory = context.mirror.inventory
        self._stored: set[str] = set()
        self.config_map = SharedMap(context.api, context.settings.namespace, NAME, self._edit)
        self._inventory.lingering.listeners.append(self.config_map.touch)
        self.config_map.touch()

    def _lasting(self) -> set[str]:
        machines, soon = self._inventory.machines, time.time() + BRIEF_SECONDS
        return {
            uid
            for uid, each in self._inventory.lingering
            if each.node in machines
            if uid in self._stored or each.until > soon or not machines[each.node].ready
        }

    def _edit(self, config_map: Json) -> None:
        self._stored = lasting = self._lasting()
        leftovers = {uid: each for uid, each in self._inventory.lingering if uid in lasting}
        config_map["data"] = lingering_data(leftovers)
