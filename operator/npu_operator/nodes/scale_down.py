"""Keeps Cluster Autoscaler from removing nodes on which chips are reserved, which look idle."""

import asyncio
import logging

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import strings
from npu_cluster.kube.api import NODES
from npu_cluster.kube.parallel import each
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

log = logging.getLogger(__name__)

# A node is guarded once two rounds have found it reserved, so a short wait costs no write.
ROUND_SECONDS = 5.0
# Most restarts are over in this time. Their nodes were busy until then, so are not yet in danger.
RESTART_SECONDS = 30.0
WRITERS = 4


class ScaleDownGuard:
    """A second annotation marks the first as ours. Without that mark it is never touched."""

    def __init__(self, context: Context) -> None:
        self._api, self._cache = context.api, context.cache
        self._reserved: set[str] = set()  # in the latest round

    async def run(self) -> None:
        await in_rounds(self._cache, self._round, asyncio.Event(), ROUND_SECONDS)

    async def _round(self) -> None:
        before, lately = self._reserved, self._cache.clock.now() - RESTART_SECONDS
        self._reserved = {
            node
            for kept in self._cache.reservations
            for node in kept.chips
            if kept.purpose != "recovery" or kept.since <= lately
        }
        due = [
            name
            for name, machine in self._cache.inventory.machines.items()
            if self._changes(name, machine.scale_down_disabled, machine.guarded)
            if machine.guarded or name in before
        ]
        for name, error in (await each(due, self._write, at_once=WRITERS)).items():
            if error.status not in (404, 409):
                log.warning("could not annotate node %s for Cluster Autoscaler: %s", name, error)

    def _changes(self, name: str, disabled: str | None, ours: bool) -> dict[str, str | None]:
        both = keys.SCALE_DOWN_DISABLED, keys.GUARDED
        if ours and disabled not in ("true", None):
            return {keys.GUARDED: None}  # an administrator has taken it over
        if name in self._reserved:
            return dict.fromkeys(both, "true") if disabled is None else {}
        return dict.fromkeys(both) if ours else {}

    async def _write(self, name: str) -> None:
        """A compare-and-swap, since the cache may not show an administrator's annotation yet."""
        item = await self._api.get(NODES, "", name)
        notes = strings(item, "metadata", "annotations")
        changes = self._changes(name, notes.get(keys.SCALE_DOWN_DISABLED), keys.GUARDED in notes)
        if item and changes:
            meta = {"resourceVersion": item["metadata"]["resourceVersion"], "annotations": changes}
            await self._api.patch(NODES, "", name, {"metadata": meta})
