"""Patches waiting pods in the background, with at most one write under way for each."""

import asyncio
import logging
from collections.abc import Callable

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import PODS, Api, ApiError, Json
from npu_core.workloads import Pod

log = logging.getLogger(__name__)

WRITERS = 32


class PodWrites:
    def __init__(
        self, api: Api, cache: ClusterCache, patch_for: Callable[[Pod], Json | None]
    ) -> None:
        """`patch_for` is asked when the pod's turn comes, as the hint may be needless by then."""
        self._api, self._cache, self._patch_for = api, cache, patch_for
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._turn = asyncio.Semaphore(WRITERS)

    def soon(self, uid: str) -> None:
        if uid not in self._tasks:
            self._tasks[uid] = asyncio.create_task(self._write(uid))

    async def _write(self, uid: str) -> None:
        try:
            async with self._turn:
                pod = self._cache.gangs.pods.get(uid)
                if pod and pod.waiting and (patch := self._patch_for(pod)):
                    patch["metadata"]["uid"] = uid
                    # Through `status`, which carries annotations but cannot change the pod's spec.
                    await self._api.patch(PODS, pod.namespace, pod.name, patch, "status")
        except ApiError as error:
            if error.status not in (404, 409, 422):  # gone, or another pod has its name
                log.warning("could not hint to kube-scheduler: %s", error)
        finally:
            del self._tasks[uid]
