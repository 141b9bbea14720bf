"""List, then watch, reporting every change and also what vanished while the watch was down."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

import aiohttp
import orjson

from npu_cluster.kube.api import Api, ApiError, Json, Resource

log = logging.getLogger(__name__)

# Called with the object; for a deletion, with only its namespace, name and UID.
Handler = Callable[[Json], None]

ABSENT_RETRY_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 2.0
SILENCE_MARGIN_SECONDS = 3


class Watch:
    def __init__(
        self,
        api: Api,
        resource: Resource,
        changed: Handler,
        removed: Handler,
        *,
        timeout: int,
        namespace: str = "",
        optional: bool = False,
        **selectors: str,
    ) -> None:
        """An `optional` resource is a CRD that may not be installed."""
        self.name = "/".join(filter(None, (namespace, resource.plural)))
        if optional:
            self.name += "." + resource.api_version.partition("/")[0]
        self.problem = "not loaded yet"
        self.heard = time.monotonic()
        self._api, self._resource, self._namespace = api, resource, namespace
        self._changed, self._removed = changed, removed
        self._timeout, self._optional, self._selectors = timeout, optional, selectors
        self._known: dict[tuple[str, str], tuple[str, str]] = {}
        self._version = ""
        self._listing = False
        self._look_again = asyncio.Event()

    async def run(self) -> None:
        pause = 0.0
        while True:
            try:
                if self._version or await self.relist():
                    await self._follow()
                else:
                    self._look_again.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._look_again.wait(), ABSENT_RETRY_SECONDS)
                pause = 0.0
            except ApiError as error:
                if error.status in (404, 410, 504):  # CRD removed; history expired; server behind
                    self._version = ""
                if str(error) != self.problem:
                    log.warning("watch of %s failed, retrying: %s", self.name, error)
                self.problem = str(error)
                await asyncio.sleep(pause)
                pause = min(pause * 2 + 0.1, LONGEST_PAUSE_SECONDS)

    def offer(self, item: Json) -> None:
        """Take an object that was read some other way, unless it is old news."""
        version = _number(item["metadata"].get("resourceVersion"))
        if version > _number(self._version) and not self._listing:
            self._apply(item)

    async def fetch(self, namespace: str, name: str) -> None:
        """Read one object ahead of the watch."""
        if item := await self._api.get(self._resource, namespace, name):
            self._look_again.set()  # if its CRD was absent, it is not now
            self.offer(item)

    def forget_position(self) -> None:
        """Make the next `run` start with a fresh list."""
        self._version, self.problem = "", "reloading"

    async def relist(self) -> bool:
        """Replace what is known. False if the resource is optional and not installed."""
        unseen, version, self._listing = set(self._known), "", True
        try:
            async for page in self._api.pages(self._resource, self._namespace, **self._selectors):
                version = page["metadata"]["resourceVersion"]
                for item in page["items"] or ():
                    unseen.discard(self._apply(item))
        except ApiError as error:
            if not (self._optional and error.status == 404):
                raise
        finally:
            self._listing = False
        for key in unseen:
            self._drop(key)
        self._version, self.problem, self.heard = version, "", time.monotonic()
        return bool(version)

    async def _follow(self) -> None:
        # A connection that opens may still be mute. After a failure, a short watch proves it.
        timeout = 1 if self.problem else self._timeout
        params = {
            **self._selectors,
            "watch": "1",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(timeout),
        }
        # The server ends each watch on time, so a longer silence means a dead connection.
        limit = aiohttp.ClientTimeout(connect=10, sock_read=timeout + SILENCE_MARGIN_SECONDS)
        path = self._resource.path(self._namespace)
        async with self._api.open("GET", path, limit, params=params) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    self._on_event(orjson.loads(line))
                self.problem, self.heard = "", time.monotonic()
        self.problem, self.heard = "", time.monotonic()

    def _on_event(self, event: Json) -> None:
        item = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(item.get("code", 500), item.get("message", "the watch failed"))
        self._version = item["metadata"]["resourceVersion"]
        if event["type"] == "DELETED":
            if not self._is_behind(item):
                self._drop(_key(item))
        elif event["type"] != "BOOKMARK":
            self._apply(item)

    def _is_behind(self, item: Json) -> bool:
        _, version = self._known.get(_key(item), ("", ""))
        return _number(item["metadata"]["resourceVersion"]) < _number(version)

    def _apply(self, item: Json) -> tuple[str, str]:
        key, meta = _key(item), item["metadata"]
        identity, known = (meta["uid"], meta["resourceVersion"]), self._known.get(key)
        # A list is the truth even when it goes back, as after a restore of etcd.
        if identity != known and (self._listing or not self._is_behind(item)):
            if known and known[0] != meta["uid"]:
                self._drop(key)
            self._known[key] = identity
            meta.pop("managedFields", None)
            self._call(self._changed, item)
        return key

    def _drop(self, key: tuple[str, str]) -> None:
        if known := self._known.pop(key, None):
            meta = {"namespace": key[0], "name": key[1], "uid": known[0]}
            self._call(self._removed, {"metadata": meta})

    def _call(self, handler: Handler, item: Json) -> None:
        try:
            handler(item)
        except Exception:  # one object must never blind the daemon to all the others
            log.exception("skipped %s %s", self.name, "/".join(_key(item)))


# Makes a watch from a resource, its handlers and the options of `Watch`.
NewWatch = Callable[..., Watch]


def _key(item: Json) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _number(version: str | None) -> int:
    return int(version) if version and version.isdigit() else 0
