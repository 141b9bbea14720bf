"""The ConfigMaps of our own namespace: job states, quarantines and lingering containers."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from npu_cluster.cache.nodes import NodeIndex
from npu_cluster.decode.objects import dig
from npu_cluster.kube.api import Json
from npu_cluster.store import job_state, lingering, quarantine
from npu_core.health import Barred
from npu_core.orders import EvictionOrder
from npu_core.recovery.quarantine import link_cool_offs
from npu_core.recovery.state import JobState

log = logging.getLogger(__name__)


class StateIndex:
    def __init__(self, inventory: NodeIndex, job_changed: Callable[[str], None]) -> None:
        self._inventory, self._job_changed = inventory, job_changed
        self.by_job: dict[str, JobState] = {}
        self.config_maps: dict[str, Json] = {}  # by name, also those that cannot be read
        self.unreadable: dict[str, str] = {}  # name -> why
        self.orders: dict[str, EvictionOrder] = {}  # the operator's own, by pod UID
        self.unmigrated: dict[str, set[str]] = {}  # owner UID -> states of the first release
        self._quarantined: Mapping[str, Barred] = {}
        self._links_until: dict[str, float] = {}
        self._job_of: dict[str, str] = {}

    def apply(self, item: Json) -> None:
        name = item["metadata"]["name"]
        self.unreadable.pop(name, None)
        try:
            if name == quarantine.NAME:
                self.config_maps[name] = item
                self._quarantined = quarantine.read_barred(item)
                self._bar()
            elif name == lingering.NAME:
                self._inventory.lingering.adopt(lingering.read_leftovers(item), time.time())
            elif dig(item, "metadata", "labels", job_state.STATE_LABEL):
                self.config_maps[name] = item
                state = job_state.read_state(item)
                self._job_of[name] = state.job_id
                self._set(state.job_id, state)
        except job_state.StateError as error:
            self.unreadable[name] = str(error)
            log.warning("%s", error)

    def remove(self, item: Json) -> None:
        name = item["metadata"]["name"]
        self.config_maps.pop(name, None)
        self.unreadable.pop(name, None)
        if name == quarantine.NAME:
            self._quarantined = {}
            self._bar()
        elif name == lingering.NAME:
            self._inventory.lingering.adopt({}, time.time())
        elif job_id := self._job_of.pop(name, ""):
            self._set(job_id, None)

    def _set(self, job_id: str, state: JobState | None) -> None:
        before = self.by_job.pop(job_id, None)
        if before and not before.workload:
            self.unmigrated.get(before.uid, set()).discard(job_id)
        if state and state.uid and not state.workload:
            self.unmigrated.setdefault(state.uid, set()).add(job_id)
        for order in before.orders if before else ():
            for uid in order.pods:
                if self.orders.get(uid) is order:
                    del self.orders[uid]
        if state:
            self.by_job[job_id] = state
            self.orders |= {uid: order for order in state.orders for uid in order.pods}
            if cooling := link_cool_offs(state, time.time()):
                self._links_until |= cooling
                self._bar()
        self._inventory.set_hold(job_id, state.hold if state else None)
        self._job_changed(job_id)

    def _bar(self) -> None:
        now, barred = time.time(), dict(self._quarantined)
        self._links_until = {node: end for node, end in self._links_until.items() if end > now}
        for node, end in self._links_until.items():
            barred[node] = replace(barred.get(node) or Barred(), links_until=end)
        self._inventory.set_barred(barred)
