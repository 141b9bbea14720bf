"""Writes whether each of Kubernetes' own PodGroups was scheduled.

kube-scheduler does so only with its gate `GenericWorkload` on, and its word is then left alone.
"""

import asyncio
import logging

from npu_cluster.decode.objects import conditions, timestamp
from npu_cluster.kube.api import Json
from npu_cluster.kube.parallel import each
from npu_cluster.workloads.native_group import CONDITIONS, NativeGroup
from npu_core.workloads import Pod
from npu_operator.context import Context
from npu_operator.publishing.pod_groups import MAX_MESSAGE, REWORD_SECONDS, WRITERS
from npu_operator.rounds import in_rounds

log = logging.getLogger(__name__)

OURS = "npusched: "  # begins our messages


class NativeConditions:
    def __init__(self, context: Context) -> None:
        self._api, self._cache = context.api, context.cache
        self._groups = self._cache.gangs.native
        self._dirty = set(self._groups.by_key)
        self._cache.workloads.group_listeners.append(self._touch)
        self._cache.pod_listeners.append(self._pod_changed)

    async def run(self) -> None:
        await in_rounds(self._cache, self._round, asyncio.Event(), REWORD_SECONDS)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if (pod := after or before) and pod.native_group:
            self._touch(f"{pod.namespace}/{pod.native_group}")

    def _touch(self, key: str) -> None:
        self._dirty.add(key)

    async def _round(self) -> None:
        dirty, self._dirty = self._dirty, set()
        for key, error in (await each(dirty, self._advance, at_once=WRITERS)).items():
            self._dirty.add(key)
            if error.status != 409:
                log.warning("could not update the status of PodGroup %s: %s", key, error)

    async def _advance(self, key: str) -> None:
        if not (group := self._groups.by_key.get(key)) or group.condition.get("status") == "True":
            return
        pods = [self._cache.gangs.pods[uid] for uid in self._groups.pods[key]]
        if not (pods and self._cache.workloads.speaks_for(group, pods)):
            return
        wanted = _verdict(group, pods)
        if wanted and _is_news(wanted, group.condition):
            await self._write(group, wanted)

    async def _write(self, group: NativeGroup, wanted: Json) -> None:
        """A compare-and-swap, which keeps the conditions that others have written."""
        where, kind = (group.resource, group.namespace, group.ref.name), CONDITIONS[group.resource]
        item = await self._api.get(*where)
        if not item or item["metadata"]["uid"] != group.ref.uid:
            return
        known, meta = conditions(item), item["metadata"]
        if not _is_news(wanted, old := known.get(kind) or {}):
            return
        since = old.get("lastTransitionTime") if old.get("status") == wanted["status"] else None
        new = wanted | {
            "type": kind,
            "lastTransitionTime": since or timestamp(self._cache.clock.now()),
            "observedGeneration": meta.get("generation", 0),
        }
        patch = {
            "metadata": {"resourceVersion": meta["resourceVersion"]},
            "status": {"conditions": list({**known, kind: new}.values())},
        }
        await self._api.patch(*where, patch, "status")


def _verdict(group: NativeGroup, pods: list[Pod]) -> Json | None:
    """None until enough of its pods are bound, or one has been refused."""
    if sum(bool(pod.node) and not pod.terminating for pod in pods) >= max(group.minimum, 1):
        return {"status": "True", "reason": "Scheduled", "message": OURS + "its pods are bound"}
    refused = (pod for pod in pods if pod.waiting and pod.unschedulable)
    if not (first := min(refused, key=lambda pod: pod.name, default=None)):
        return None
    message = OURS + first.unschedulable[:MAX_MESSAGE]
    return {"status": "False", "reason": "Unschedulable", "message": message}


def _is_news(wanted: Json, known: Json) -> bool:
    """Once true, the condition stays so."""
    if known.get("status") != wanted["status"]:
        return known.get("status") != "True"
    message: str = known.get("message") or ""
    return message.startswith(OURS) and message != wanted["message"]
