"""Leader election: holding a Lease of our own, and following kube-scheduler's."""

import asyncio
import logging
import math
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from npu_cluster.decode.objects import seconds, timestamp
from npu_cluster.kube.api import LEASES, Api, ApiError, Json
from npu_cluster.kube.watch import Watch

log = logging.getLogger(__name__)

LEASE_SECONDS = 15
RENEW_DEADLINE_SECONDS = 10.0  # a leader stops well before another may start
RETRY_SECONDS = 1.0
BEAT_SECONDS = 3.0
ALIVE_SECONDS = 10.0  # a daemon whose Lease has not been renewed for so long is not at work


async def show_life(api: Api, namespace: str, name: str, at_work: Callable[[], bool]) -> None:
    """Renew a Lease that nobody competes for. It tells readers that what we publish is current."""
    while True:
        if not at_work():
            await asyncio.sleep(RETRY_SECONDS / 4)
            continue
        try:
            lease = await api.get(LEASES, namespace, name)
            body = {"metadata": {"name": name}, **(lease or {})}
            body["spec"] = {"renewTime": timestamp(api.clock.now())}
            await (api.replace if lease else api.create)(LEASES, namespace, body)
        except ApiError as error:
            log.warning("cannot renew Lease %s: %s", name, error)
        await asyncio.sleep(BEAT_SECONDS)


class Election:
    """Expiry is judged by our own clock, from when the Lease was last seen to change.

    The official client's `leaderelection` will not do. It puts no time limit on a renewal, so a
    leader whose connection goes silent keeps working while another takes over. It also counts by
    the wall clock, and cannot give the Lease up on SIGTERM. kopf's peering needs a CRD, and lets
    two replicas work at once until they have seen each other.
    """

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api, self._namespace, self._name = api, namespace, name
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.refusal: ApiError | None = None  # why the last attempt failed
        self.predecessor_heard = 0.0  # when another last renewed the Lease
        self._lease: Json = {}
        self._seen = 0.0
        self._renewed = float("-inf")

    @property
    def leading(self) -> bool:
        return time.monotonic() - self._renewed < RENEW_DEADLINE_SECONDS

    async def acquire(self) -> None:
        while not await self._try():
            await asyncio.sleep(RETRY_SECONDS)
        log.info("leading, as %s", self.identity)

    async def keep(self) -> None:
        """Renew the Lease, and return once it is lost."""
        while self.leading:
            await asyncio.sleep(RETRY_SECONDS)
            await self._try()
        log.warning("lost the Lease %s/%s", self._namespace, self._name)

    async def release(self) -> None:
        """Let the next leader start at once."""
        if self.leading:
            self._renewed = float("-inf")
            self._lease["spec"]["holderIdentity"] = ""
            with suppress(ApiError, TimeoutError):
                await asyncio.wait_for(self._api.replace(LEASES, self._namespace, self._lease), 2)

    async def _try(self) -> bool:
        started = time.monotonic()
        try:
            won = await asyncio.wait_for(self._take(), 3)
        except (ApiError, TimeoutError) as error:
            log.warning("cannot take or renew Lease %s: %s", self._name, str(error) or "timed out")
            self.refusal = error if isinstance(error, ApiError) else None
            return False
        self.refusal = None
        self._renewed = started if won else float("-inf")
        return won

    async def _take(self) -> bool:
        lease = await self._api.get(LEASES, self._namespace, self._name)
        spec = (lease or {}).get("spec") or {}
        if spec != self._lease.get("spec"):
            self._lease, self._seen = lease or {}, time.monotonic()
        holder, now = spec.get("holderIdentity"), timestamp(self._api.clock.now())
        fresh = time.monotonic() - self._seen < spec.get("leaseDurationSeconds", 0)
        if holder and holder != self.identity and fresh:
            return False
        ours = {"holderIdentity": self.identity, "leaseDurationSeconds": LEASE_SECONDS}
        if holder != self.identity:
            ours["acquireTime"], self.predecessor_heard = now, seconds(spec.get("renewTime"))
        body = {"metadata": {"name": self._name}, **(lease or {})}
        body["spec"] = spec | ours | {"renewTime": now}
        write = self._api.replace if lease else self._api.create
        self._lease = await write(LEASES, self._namespace, body)
        return True


class Follower:
    """Tells whether the kube-scheduler on this host holds its Lease."""

    def __init__(self, api: Api, namespace: str, name: str, host: str, timeout: int) -> None:
        self._host = host
        self._until = -math.inf
        self.watch = Watch(
            api,
            LEASES,
            self._seen,
            self._seen,
            timeout=timeout,
            namespace=namespace,
            fieldSelector=f"metadata.name={name}",
        )

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._until

    def _seen(self, lease: Json) -> None:
        spec = lease.get("spec") or {}
        # kube-scheduler calls itself <hostname>_<uuid>. Its Lease changes at every renewal.
        ours = (spec.get("holderIdentity") or "").rpartition("_")[0] == self._host
        duration = spec.get("leaseDurationSeconds", 0)
        self._until = time.monotonic() + duration - RETRY_SECONDS if ours else -math.inf
