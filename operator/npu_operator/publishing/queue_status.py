"""Keeps the status of Volcano's Queue objects current, as its scheduler would."""

import asyncio
import math

from npu_cluster.cache.queues import QUEUES
from npu_cluster.decode.objects import amount
from npu_cluster.kube.api import Json
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

INTERVAL_SECONDS = 2.0


def status_patch(status: Json, used: dict[str, int]) -> Json:
    """Empty if nothing has to change. A state is Volcano's controller's to change, once set."""
    stored = status.get("allocated") or {}
    wanted = {resource: str(chips) for resource, chips in used.items() if chips}
    patch: Json = {} if status.get("state") else {"state": "Open"}
    if _as_numbers(stored) != {resource: chips for resource, chips in used.items() if chips}:
        patch["allocated"] = dict.fromkeys(stored) | wanted
    return patch


def _as_numbers(allocated: Json) -> dict[str, int]:
    return {resource: amount(resource, str(quantity)) for resource, quantity in allocated.items()}


class QueueStatus:
    def __init__(self, context: Context) -> None:
        self._api, self._cache = context.api, context.cache
        self._recorder = context.recorder
        self._seen: object = None
        self._changes = 0
        self._cache.node_listeners.append(self._node_changed)

    async def run(self) -> None:
        await in_rounds(self._cache, self._round, asyncio.Event(), INTERVAL_SECONDS)

    def _node_changed(self, _: str) -> None:
        self._changes += 1

    async def _round(self) -> None:
        queues = self._cache.queues
        for ref, fields in queues.overridden():
            names = ", ".join(f"queues.{ref.name}.{field}" for field in fields)
            message = (
                f"npusched's settings override this Queue: change {names} there, or remove it."
            )
            self._recorder.emit_on("", ref, "Overridden", message)
        statuses = dict(queues.statuses)
        if not statuses or self._seen == (seen := (self._changes, queues.tree, statuses)):
            return
        accounts = self._cache.accounts(even_without_queues=True)
        for name, status in statuses.items():
            used = {kind: math.ceil(accounts[kind].used[name]) for kind in accounts.resources}
            if patch := status_patch(status, used):
                await self._api.patch(QUEUES, "", name, {"status": patch}, "status")
        self._seen = seen
