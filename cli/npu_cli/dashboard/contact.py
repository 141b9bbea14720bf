"""Tells within seconds that the cluster cannot be read.

A watch that has gone silent looks like a quiet cluster until it times out. So the extender's Lease
is read directly, and the watches must then deliver the same renewal.
"""

import asyncio

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode.objects import dig, seconds
from npu_cluster.kube.api import LEASES, Api, ApiError

PAUSE_SECONDS = 2.0
PATIENCE_SECONDS = 3.0


class Contact:
    def __init__(self, api: Api, cache: ClusterCache) -> None:
        self._api, self._cache = api, cache
        self._problem: str | None = None

    @property
    def problem(self) -> str | None:
        """Why the cache may be out of date."""
        return self._problem or self._cache.not_ready_reason()

    async def run(self) -> None:
        path, renewed = LEASES.path(self._cache.settings.namespace, "npusched-extender"), 0.0
        while True:
            behind = (self._cache.published.last_heard("extender") or renewed) < renewed
            problem = "The API server has stopped sending changes." if behind else None
            try:
                lease = await self._api.request("GET", path, timeout=PATIENCE_SECONDS, attempts=1)
                renewed = seconds(dig(lease, "spec", "renewTime"))
            except ApiError as error:
                if not error.status:
                    problem = f"The API server at {self._api.host} does not answer."
                elif error.status not in (403, 404):
                    problem = str(error)
            self._problem = problem
            await asyncio.sleep(PAUSE_SECONDS)
