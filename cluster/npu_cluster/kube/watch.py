"""List, then watch, reporting every change and also what vanished while the watch was down."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from npu_cluster.kube.api import ATTEMPTS, Api, ApiError, Json, Resource
from npu_cluster.kube.bursts import BurstMeter
from npu_cluster.kube.deep_json import TOO_DEEP, bounded, decode, is_too_deep
from npu_cluster.kube.retry import retry
from npu_core.workloads import Ref

log = logging.getLogger(__name__)

# Called with the object; for a deletion, with only its namespace, name and UID.
# It may return why it has set the object aside.
Handler = Callable[[Json], str | None]

ABSENT_RETRY_SECONDS = 5.0
DISCOVERY_SECONDS = 1.0
SILENCE_MARGIN_SECONDS = 3

_FIXES = {
    403: "grant it get, list and watch",
    429: "check the API server's load, and any conversion webhook of that kind, if this lasts",
}


@dataclass(frozen=True, slots=True)
class SetAside:
    """An object that could not be read whole."""

    namespace: str
    ref: Ref
    reason: str


class Watch:
    """`problem` says why the daemon cannot trust its copy of the cluster.

    When the server refuses an optional kind, that goes to `unreadable` instead, so that only
    the gangs of that kind wait. What was last read of it is kept.
    """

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
        access_changed: Callable[[], None] = lambda: None,
        managed_fields: bool = False,
        batch_seconds: Callable[[], float] = lambda: 0.0,
        **selectors: str,
    ) -> None:
        """An `optional` resource is a CRD that may not be installed.

        `access_changed` is called when it becomes unreadable, and when it is readable again.
        `batch_seconds` says for how long changes may be gathered during a burst.
        """
        self.name = "/".join(filter(None, (namespace, resource.plural)))
        group = resource.api_version.rpartition("/")[0]
        self._qualified = f"{resource.plural}.{group}".rstrip(".")
        if optional and group:
            self.name += f".{group}"
        self.problem: str | None = "not loaded yet"
        self.unreadable: str | None = None
        self.set_aside: dict[tuple[str, str], SetAside] = {}
        self.heard = time.monotonic()
        self._api, self._resource, self._namespace = api, resource, namespace
        self._changed, self._removed = changed, removed
        self._timeout, self._optional, self._selectors = timeout, optional, selectors
        self._access_changed, self._managed_fields = access_changed, managed_fields
        self._batch_seconds, self._meter = batch_seconds, BurstMeter()
        self._kind = ""
        self._known: dict[tuple[str, str], tuple[str, str]] = {}
        self._version = ""
        self._listing = False
        self._following = False  # whoever only lists reads `unreadable`, and gets no warning
        self._throttled = 0  # answers of 429 since it was last heard
        self._look_again = asyncio.Event()

    async def run(self) -> None:
        self._following = True
        while True:
            await retry(self._round, ApiError, doing=f"watch {self.name}", failed=self._failed)

    async def _round(self) -> None:
        if self._version or await self.relist():
            await self._follow()
        else:
            await self._until_worth_listing()

    async def _until_worth_listing(self) -> None:
        """A site lacks most of the kinds that we know, and asking for each in turn adds up."""
        self._look_again.clear()
        while not self._look_again.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._look_again.wait(), ABSENT_RETRY_SECONDS)
            if self.unreadable or await self._api.serves(self._resource, DISCOVERY_SECONDS):
                return
            self.heard = time.monotonic()

    def _failed(self, error: ApiError) -> None:
        if error.status in (404, 410, 504):  # CRD removed; history expired; server behind
            self._version = ""
        self._throttled += error.status == 429
        # A list gets as many attempts. A 429 that lasts is how a broken CRD webhook can show.
        passing = self._optional and error.status == 429 and self._throttled < ATTEMPTS
        if not passing and not self._confine(error):
            self.problem = str(error)

    def _confine(self, error: ApiError) -> bool:
        """Whether the error concerns only this kind: a missing right, or a broken CRD webhook."""
        if not self._optional or error.status in (0, 401, 404, 410):
            return False
        fix = _FIXES.get(error.status, "repair that API")
        self.problem = None
        self._set_unreadable(
            f"npusched cannot read {self._qualified} (HTTP {error.status}): "
            f"an administrator must {fix}"
        )
        return True

    def _set_unreadable(self, reason: str | None) -> None:
        if reason != self.unreadable:
            self.unreadable = reason
            if self._following:
                log.warning("%s", reason or f"{self.name} can be read again")
            self._access_changed()

    def _heard(self) -> None:
        self.problem, self.heard, self._throttled = None, time.monotonic(), 0
        self._set_unreadable(None)

    def offer(self, item: Json) -> None:
        """Take an object that was read some other way, unless it is old news."""
        version = _number(item["metadata"].get("resourceVersion"))
        if version > _number(self._version) and not self._listing:
            self._apply(item)

    async def fetch(self, namespace: str, name: str) -> None:
        """Read one object ahead of the watch."""
        if not self.unreadable and (item := await self._api.get(self._resource, namespace, name)):
            self._look_again.set()  # if its CRD was absent, it is not now
            self.offer(item)

    def forget_position(self) -> None:
        """Make the next `run` start with a fresh list."""
        self._version, self.problem = "", "reloading"

    async def relist(self) -> bool:
        """Replace what is known. False if the resource is optional, and absent or unreadable."""
        unseen, version, self._listing = set(self._known), "", True
        try:
            async for page in self._api.pages(self._resource, self._namespace, **self._selectors):
                version = page["metadata"]["resourceVersion"]
                self._kind = page["kind"].removesuffix("List")
                for item in page["items"] or ():
                    unseen.discard(self._apply(item))
        except ApiError as error:
            if self._confine(error):
                return False
            if not (self._optional and error.status == 404):
                raise
        finally:
            self._listing = False
        for key in unseen:
            self._drop(key)
        self._version = version
        self._heard()
        return bool(version)

    async def _follow(self) -> None:
        # A connection that opens may still be mute. After a failure, a short watch proves it.
        timeout = 1 if self.problem or self.unreadable else self._timeout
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
            rest, pause = b"", 0.0
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                events = [decode(line) for line in lines if line]
                for event in _without_superseded(events) if pause else events:
                    self._on_event(event)
                self._heard()
                bursting = self._meter.note(len(events), self.heard)
                if pause := self._batch_seconds() if bursting else 0.0:
                    await asyncio.sleep(pause)
        self._heard()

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
            self._deliver(key, item)
        return key

    def _deliver(self, key: tuple[str, str], item: Json) -> None:
        meta = item["metadata"]
        if not self._managed_fields:
            meta.pop("managedFields", None)
        if self._optional:
            item = bounded(item)
        reason = self._call(self._changed, item) or (TOO_DEEP if is_too_deep(item) else None)
        before = self.set_aside.pop(key, None)
        if reason:
            ref = Ref(self._resource.api_version, item.get("kind", self._kind), key[1], meta["uid"])
            self.set_aside[key] = SetAside(key[0], ref, reason)
            if not before:
                log.warning("set aside %s %s: %s", ref.kind, "/".join(filter(None, key)), reason)

    def _drop(self, key: tuple[str, str]) -> None:
        if known := self._known.pop(key, None):
            self.set_aside.pop(key, None)
            meta = {"namespace": key[0], "name": key[1], "uid": known[0]}
            self._call(self._removed, {"metadata": meta})

    def _call(self, handler: Handler, item: Json) -> str | None:
        """Returns why the object is set aside. One object must never hide all the others."""
        try:
            return handler(item)
        except Exception as error:
            if _key(item) not in self.set_aside:
                log.exception("cannot read %s %s", self.name, "/".join(_key(item)))
            return f"its latest version cannot be read ({type(error).__name__}): check its fields"


# Makes a watch from a resource, its handlers and the options of `Watch`.
NewWatch = Callable[..., Watch]


def _without_superseded(events: list[Json]) -> list[Json]:
    """An object's last version says all, except how it stood before its deletion began."""
    uids = [event["object"]["metadata"]["uid"] if _stays(event) else None for event in events]
    last = {uid: at for at, uid in enumerate(uids)}
    return [event for at, event in enumerate(events) if not uids[at] or last[uids[at]] == at]


def _stays(event: Json) -> bool:
    changed = event["type"] in ("ADDED", "MODIFIED")
    return changed and "deletionTimestamp" not in event["object"]["metadata"]


def _key(item: Json) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _number(version: str | None) -> int:
    return int(version) if version and version.isdigit() else 0
