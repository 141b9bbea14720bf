"""A daemon's HTTP connection to the API server, with the ways in which it can go wrong."""

import asyncio
import bisect
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from types import SimpleNamespace

import orjson

from tests.system.models.api_server import SERVED, key_of
from tests.system.models.patches import (
    Refused,
    dig,
    json_patched,
    merged,
    strategically_merged,
)
from tests.system.virtual_time import EPOCH, now

LATENCY_SECONDS = 0.002
_PATCHES = {
    "application/merge-patch+json": merged,
    "application/json-patch+json": json_patched,
    "application/strategic-merge-patch+json": strategically_merged,
}
_date = lru_cache(maxsize=1)(lambda second: formatdate(second, usegmt=True))


@dataclass
class Host:
    """The machine of one daemon. Each trouble lasts until the time given."""

    name: str
    clock_error: float = 0.0
    partitioned: float = 0.0
    refusing: float = 0.0  # writes fail
    losing: float = 0.0  # writes are stored, and their replies are lost
    lagging: dict = field(default_factory=dict)  # plural -> its watch is silent until then


class Session:
    """Stands in for `aiohttp.ClientSession`."""

    def __init__(self, server, process):
        self._server, self._process, self._host = server, process, process.host
        self._news = {}  # plural -> an event that is set at its next change
        server.observers.append(self._changed)

    def close(self):
        self._server.observers.remove(self._changed)

    def _changed(self, change):
        if news := self._news.pop(change.plural, None):
            news.set()

    @asynccontextmanager
    async def request(self, method, url, *, params, data, headers, timeout, **_):
        host, params = self._host, params or {}
        await asyncio.sleep(LATENCY_SECONDS)
        if now() < host.partitioned:
            await asyncio.sleep(min(timeout.total or timeout.connect, host.partitioned - now()))
            raise TimeoutError
        if not self._process.alive:
            raise asyncio.CancelledError
        if params.get("watch"):
            stream = self._watch(url, params, timeout.sock_read)
            yield _response(200, content=SimpleNamespace(iter_any=lambda: stream))
            return
        self._server.writer = host.name
        try:
            if method != "GET" and now() < host.refusing:
                raise Refused(500, "etcdserver: request timed out")
            body = orjson.loads(data) if data else None
            status, answer = 200, self._serve(method, url, params, body, headers["Content-Type"])
        except Refused as error:
            status, answer = error.status, {"message": str(error)}
        finally:
            self._server.writer = ""
        await asyncio.sleep(LATENCY_SECONDS)
        if method != "GET" and now() < host.losing:
            raise ConnectionResetError

        async def read():
            return orjson.dumps(answer)

        yield _response(status, read=read)

    def _serve(self, method, url, params, body, content_type):
        server = self._server
        if url in ("/version", "/apis"):
            return {"gitVersion": "v1.34.3", "groups": []}
        plural, namespace, name, subresource = _parse(url)
        key = namespace, name
        old_group = plural == "podgroups" and not url.startswith("/apis/scheduling.k8s.io/v1beta1/")
        volcanos = "volcano" in url.split("/")[2] and plural != "queues"
        if plural not in SERVED or volcanos or old_group:
            raise Refused(404, "the server could not find the requested resource")
        if method == "GET" and not name:
            items = [item for item in server.all(plural) if _selects(item, namespace, params)]
            meta = {"resourceVersion": str(server.version)}
            return {"kind": "List", "metadata": meta, "items": items}
        if subresource == "binding":
            return server.bind(
                key, body["metadata"] | {"node": body["target"]["name"]}, "dryRun" in params
            )
        if method in ("POST", "PUT"):
            write = server.create if method == "POST" else server.replace
            return write(plural, merged(body, {"metadata": {"namespace": namespace or None}}))
        if method == "PATCH":
            return server.replace(plural, _PATCHES[content_type](server.get(plural, key), body))
        if method == "DELETE":
            uid = dig(body, "preconditions", "uid")
            return server.delete(plural, key, body["gracePeriodSeconds"], uid)
        return server.get(plural, key)

    async def _watch(self, url, params, longest_silence):
        (plural, namespace, _, _), host = _parse(url), self._host
        history, end = self._server.history[plural], now() + int(params["timeoutSeconds"])
        position = bisect.bisect(history, (int(params["resourceVersion"]) + 1,))
        while now() < end:
            if position == len(history):
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(end):
                        await self._news.setdefault(plural, asyncio.Event()).wait()
            await asyncio.sleep(LATENCY_SECONDS)
            if (silence := max(host.partitioned, host.lagging.get(plural, 0)) - now()) > 0:
                await asyncio.sleep(min(silence, longest_silence))
                if silence > longest_silence:
                    raise TimeoutError
            changes, position = history[position:], len(history)
            if lines := [line for each in changes if (line := _event(each, namespace, params))]:
                yield b"".join(lines)


def _response(status, **body):
    return SimpleNamespace(status=status, headers={"Date": _date(int(EPOCH + now()))}, **body)


@lru_cache(maxsize=4096)
def _parse(url):
    parts = url.split("/")[3 if url.startswith("/api/") else 4 :]
    namespace = ""
    if parts[0] == "namespaces" and len(parts) > 2:
        namespace, parts = parts[1], parts[2:]
    plural, name, subresource = (*parts, "", "")[:3]
    return plural, namespace, name, subresource


def _selects(item, namespace, params):
    if not item or namespace not in ("", key_of(item)[0]):
        return False
    if params.get("fieldSelector") not in (None, f"metadata.name={key_of(item)[1]}"):
        return False
    labels, selector = item["metadata"].get("labels", {}), params.get("labelSelector")
    if not selector or selector.startswith("!"):
        return not selector or selector[1:] not in labels
    key, _, value = selector.partition("=")
    return key in labels and value in ("", labels[key])


def _event(change, namespace, params):
    was, stays = _selects(change.old, namespace, params), _selects(change.new, namespace, params)
    if not (was or stays):
        return None
    kind = "MODIFIED" if was and stays else "ADDED" if stays else "DELETED"
    return orjson.dumps({"type": kind, "object": change.item}) + b"\n"
