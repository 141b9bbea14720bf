"""The asyncio API client of the node agent, the stand-ins and the checker."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import aiohttp
import orjson

from npu_sandbox.client import Json, content_type, decode
from npu_sandbox.errors import ApiError
from npu_sandbox.kubeconfig import Endpoint

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_TRANSIENT = (aiohttp.ClientError, OSError, TimeoutError)
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_read=330)


class AsyncClient:
    """Waits out API server restarts, so that callers see only definite answers."""

    def __init__(self, endpoint: Endpoint, concurrency: int = 24) -> None:
        self._slots = asyncio.Semaphore(concurrency)
        self._session = aiohttp.ClientSession(
            endpoint.url,
            headers={"User-Agent": "npusched-sandbox", **endpoint.headers},
            connector=aiohttp.TCPConnector(ssl=endpoint.tls or True),
            timeout=aiohttp.ClientTimeout(total=120),
        )

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        tolerate: tuple[int, ...] = (),
        strategic: bool = False,
    ) -> Any:
        """Returns None for a status in `tolerate`."""
        data = None if body is None else orjson.dumps(body)
        media = "application/strategic-merge-patch+json" if strategic else content_type(method)
        headers = {"Content-Type": media}
        while True:
            try:
                async with (
                    self._slots,
                    self._session.request(method, path, data=data, headers=headers) as reply,
                ):
                    answer = await reply.read()
                if reply.status < 400:
                    return decode(answer)
                if reply.status in tolerate:
                    return None
                if reply.status < 500 and reply.status != 429:
                    raise ApiError(reply.status, f"{method} {path}: {answer.decode()}")
            except _TRANSIENT as error:
                log.debug("%s %s: %r", method, path, error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def follow(
        self,
        path: str,
        changed: Callable[[Json], None],
        deleted: Callable[[Json], None],
        listed: Callable[[], None] = lambda: None,
    ) -> None:
        """List and watch for ever. Deletions missed in a gap are reported after the relist."""
        known: dict[str, Json] = {}
        while True:
            listing = await self.request("GET", path)
            present = {item["metadata"]["uid"]: item for item in listing["items"]}
            for uid in known.keys() - present.keys():
                deleted({"metadata": known.pop(uid)})

            def report(kind: str, item: Json) -> None:
                meta = item["metadata"]
                meta.pop("managedFields", None)
                if kind == "DELETED":
                    known.pop(meta["uid"], None)
                    deleted(item)
                else:
                    known[meta["uid"]] = {k: meta.get(k) for k in ("uid", "name", "namespace")}
                    changed(item)

            for item in present.values():
                report("ADDED", item)
            listed()
            version = listing["metadata"]["resourceVersion"]
            del listing, present
            await self._watch(path, version, report)

    async def _watch(self, path: str, version: str, report: Callable[[str, Json], None]) -> None:
        """Returns once `version` is too old to resume from."""
        query = {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": "300"}
        while True:
            try:
                async with self._session.get(
                    path, params={**query, "resourceVersion": version}, timeout=_WATCH_TIMEOUT
                ) as reply:
                    if reply.status == 410:
                        return
                    reply.raise_for_status()
                    rest = b""
                    async for chunk in reply.content.iter_any():
                        *lines, rest = (rest + chunk).split(b"\n")
                        for event in map(decode, lines):
                            if event["type"] == "ERROR":
                                return
                            version = event["object"]["metadata"]["resourceVersion"]
                            if event["type"] != "BOOKMARK":
                                report(event["type"], event["object"])
            except _TRANSIENT as error:
                log.debug("watch %s: %r", path, error)
            await asyncio.sleep(_RETRY_SECONDS)
