"""The ConfigMaps of our own namespace: job states, with their holds, and quarantines."""

import logging
from collections.abc import Callable

from npu_cluster.cache.nodes import NodeIndex
from npu_cluster.decode.objects import dig
from npu_cluster.kube.api import Json
from npu_cluster.store import job_state
from npu_core.recovery.state import JobState

log = logging.getLogger(__name__)


class StateIndex:
    def __init__(self, inventory: NodeIndex, job_changed: Callable[[str], None]) -> None:
        self._inventory, self._job_changed = inventory, job_changed
        self.by_job: dict[str, JobState] = {}
        self.config_maps: dict[str, Json] = {}  # by name, also those that cannot be read
        self.unreadable: dict[str, str] = {}  # name -> why
        self._job_of: dict[str, str] = {}

    def apply(self, item: Json) -> None:
        name = item["metadata"]["name"]
        self.unreadable.pop(name, None)
        try:
            if name == job_state.QUARANTINE_NAME:
                self.config_maps[name] = item
                self._inventory.set_barred(job_state.read_quarantine(item))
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
        if name == job_state.QUARANTINE_NAME:
            self._inventory.set_barred({})
        elif job_id := self._job_of.pop(name, ""):
            self._set(job_id, None)

    def _set(self, job_id: str, state: JobState | None) -> None:
        self.by_job.pop(job_id, None)
        if state:
            self.by_job[job_id] = state
        self._inventory.set_hold(job_id, state.hold if state else None)
        self._job_changed(job_id)
