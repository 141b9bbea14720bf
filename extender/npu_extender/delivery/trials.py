"""Tries a waiting gang's Binding as a dry run, before chips are cleared or kept for the gang.

An admission policy may refuse its Bindings, and then others would have made way for nothing.
"""

import asyncio
from collections.abc import Iterator

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import PODS, Api, ApiError
from npu_core.nodes import Reservation
from npu_core.scheduling.memory import Memory
from npu_extender.backoff import GangBackoff
from npu_extender.delivery.binder import DENIED, binding_of

TIMEOUT_SECONDS = 2.0  # the cycle waits meanwhile


class BindingTrials:
    def __init__(self, api: Api, cache: ClusterCache, backoff: GangBackoff) -> None:
        self._api, self._cache, self._backoff = api, cache, backoff

    async def denied(self, before: Memory, after: Memory) -> list[str]:
        """The gangs for which something new was decided, and whose Bindings would be denied."""
        tried = list(_newly_served(before, after))
        refusals = await asyncio.gather(*map(self._refusal, tried))
        denied = {each.holder: why for each, why in zip(tried, refusals, strict=True) if why}
        for gang_id, refusal in denied.items():
            self._backoff.failed(gang_id, self._cache.clock.now(), refusal=refusal)
        return list(denied)

    async def _refusal(self, reservation: Reservation) -> str:
        """Only a denial counts. Any other failure says nothing about the real Binding."""
        gang, node = self._cache.gangs.get(reservation.holder), min(reservation.chips, default="")
        pod = next((pod for pod in gang.pods if pod.waiting), None) if gang else None
        if not (pod and node):
            return ""
        try:
            await self._api.request(
                "POST",
                PODS.path(pod.namespace, pod.name, "binding"),
                body=binding_of(pod, node, {}),
                params={"dryRun": "All"},
                timeout=TIMEOUT_SECONDS,
                attempts=1,
            )
        except ApiError as error:
            return str(error) if error.status in DENIED else ""
        return ""


def _newly_served(before: Memory, after: Memory) -> Iterator[Reservation]:
    ordered_for = {order.beneficiary for order in set(after.orders).difference(before.orders)}
    for gang_id, reservation in after.reservations.items():
        earlier = before.reservations.get(gang_id)
        if not earlier or earlier.purpose != reservation.purpose or gang_id in ordered_for:
            yield reservation
