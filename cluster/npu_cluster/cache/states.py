"""The ConfigMaps of our own namespace: gang states, quarantines and lingering containers."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

from npu_cluster.cache.gangs import GangIndex
from npu_cluster.cache.nodes import NodeIndex
from npu_cluster.clock import Clock
from npu_cluster.decode.objects import dig
from npu_cluster.kube.api import Json
from npu_cluster.store import lingering, quarantine
from npu_cluster.store.documents import StateError
from npu_cluster.store.gang_state import STATE_LABEL, read_state
from npu_core.health import Barred
from npu_core.recovery.quarantine import QuarantineRecord, link_cool_offs
from npu_core.recovery.state import GangState

log = logging.getLogger(__name__)


class StateIndex:
    def __init__(
        self, inventory: NodeIndex, gangs: GangIndex, clock: Clock, changed: Callable[[str], None]
    ) -> None:
        self._inventory, self._gangs, self._clock, self._changed = inventory, gangs, clock, changed
        self.by_gang: dict[str, GangState] = {}
        self.config_maps: dict[str, Json] = {}  # by name, also those that cannot be read
        self.unreadable: dict[str, str] = {}  # name -> why
        self.unmigrated: dict[str, set[str]] = {}  # owner UID -> states of the first release
        self.node_records: Mapping[str, QuarantineRecord] = {}
        self._quarantined: Mapping[str, Barred] = {}
        self._links_until: dict[str, float] = {}
        self._gang_id_of: dict[str, str] = {}

    def apply(self, item: Json) -> None:
        """Take in a ConfigMap. A deleted one arrives without data or labels."""
        name, deleted = item["metadata"]["name"], "data" not in item
        self.unreadable.pop(name, None)
        self.config_maps.pop(name, None)
        try:
            if name == quarantine.NAME:
                self.config_maps |= {} if deleted else {name: item}
                self.node_records = quarantine.read_records(item)
                self._quarantined = quarantine.barred_by(self.node_records)
                self._bar()
            elif name == lingering.NAME:
                self._inventory.lingering.adopt(lingering.read_leftovers(item), self._clock.now())
            elif dig(item, "metadata", "labels", STATE_LABEL):
                self.config_maps[name] = item
                state = read_state(item)
                self._gang_id_of[name] = state.gang_id
                self._set(state.gang_id, state)
            elif gang_id := self._gang_id_of.pop(name, ""):
                self._set(gang_id, None)
        except StateError as error:
            self.unreadable[name] = str(error)
            log.warning("%s", error)

    def _set(self, gang_id: str, state: GangState | None) -> None:
        before, now = self.by_gang.pop(gang_id, None), self._clock.now()
        if before and not before.workload:
            self.unmigrated.get(before.uid, set()).discard(gang_id)
        if state:
            self.by_gang[gang_id] = state
            if state.uid and not state.workload:
                self.unmigrated.setdefault(state.uid, set()).add(gang_id)
            if cooling := link_cool_offs(state, now):
                self._links_until |= cooling
                self._bar()
        kept = state and state.reservation
        self._inventory.reservations.set_operators(
            gang_id, kept if kept and kept.until > now else None
        )
        self._gangs.set_awaited(
            gang_id, bool(state and (state.unfolding or state.retired is not None))
        )
        self._changed(gang_id)

    def _bar(self) -> None:
        now, barred = self._clock.now(), dict(self._quarantined)
        self._links_until = {node: end for node, end in self._links_until.items() if end > now}
        for node, end in self._links_until.items():
            barred[node] = replace(barred.get(node) or Barred(), links_until=end)
        self._inventory.set_barred(barred)
