"""Raw JSON requests to the API server."""

import asyncio
import itertools
import math
import time
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson
from multidict import CIMultiDict

from npu_cluster.clock import Clock
from npu_cluster.kube.credentials import Credentials
from npu_cluster.kube.deep_json import decode
from npu_cluster.kube.kubeconfig import CredentialsError, Kubeconfig
from npu_cluster.kube.retry import retry

Json = dict[str, Any]

ATTEMPTS = 5
LONGEST_RETRY_AFTER = 30
PAGE = 500
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
NETWORK_ERRORS = (aiohttp.ClientError, OSError, TimeoutError)


class ApiError(Exception):
    """Status 0 means that no answer came, so a write may or may not have been stored."""

    def __init__(self, status: int, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        parts = ["apis" if "/" in self.api_version else "api", self.api_version]
        if namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        parts += [self.plural, quote(name, safe=""), subresource]
        return "/" + "/".join(filter(None, parts))


PODS = Resource("v1", "pods")
NODES = Resource("v1", "nodes")
EVENTS = Resource("v1", "events")
NAMESPACES = Resource("v1", "namespaces")
RESOURCE_QUOTAS = Resource("v1", "resourcequotas")
CONFIG_MAPS = Resource("v1", "configmaps")
LEASES = Resource("coordination.k8s.io/v1", "leases")
DISRUPTION_BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "podgroups")


class Api:
    def __init__(self, session: aiohttp.ClientSession, credentials: Credentials) -> None:
        self._session = session
        self.credentials, self.host, self.clock = credentials, credentials.host, Clock()
        self._served: set[str] = set()
        self._discovered = -math.inf
        self._discovering = asyncio.Lock()
        self._background: set[asyncio.Task[None]] = set()

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """For a write that nobody waits for."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def finish_background(self, timeout: float = 2.0) -> None:
        """What takes longer is given up, since the session is about to close."""
        if self._background:
            await asyncio.wait(self._background, timeout=timeout)
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        timeout: aiohttp.ClientTimeout,
        *,
        params: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One attempt. Every failure, also while the body is read, becomes an ApiError."""
        headers = {"Content-Type": content_type, "Accept": "application/json"}
        try:
            login = await self.credentials.current()
            async with self._session.request(
                method,
                self.host + path,
                params=params,
                data=None if body is None else orjson.dumps(body),
                headers=CIMultiDict((*headers.items(), *login.headers)),
                timeout=timeout,
                ssl=login.tls,
                proxy=login.proxy,
                server_hostname=login.server_name,
            ) as response:
                if date := response.headers.get("Date"):
                    self.clock.follow(_seconds(date))
                if response.status == 401:
                    self.credentials.note_refusal(login)
                if response.status >= 300:
                    cause = f"{method} {path}: {response.status} {_message(await response.read())}"
                    raise ApiError(response.status, cause, _retry_after(response.headers))
                yield response
        except CredentialsError as error:
            raise ApiError(401, f"{method} {path}: {error}") from error
        except aiohttp.ClientHttpProxyError as error:  # its own text has the proxy's password
            cause = f"the proxy to {self.host} answers {error.status} {error.message}"
            raise ApiError(0, f"{method} {path}: {cause}") from None
        except (*NETWORK_ERRORS, orjson.JSONDecodeError) as error:
            cause = str(error) or type(error).__name__
            raise ApiError(0, f"{method} {path}: no answer from {self.host}: {cause}") from error

    async def request(
        self, method: str, path: str, *, timeout: float = 15, attempts: int = ATTEMPTS, **how: Any
    ) -> Json:
        """Retry throttled requests and failed reads, and once with renewed credentials.

        A failed write is the caller's to judge.
        """
        refusals = itertools.count()

        async def once() -> Json:
            async with self.open(method, path, aiohttp.ClientTimeout(timeout), **how) as response:
                answer: Json = decode(await response.read())
                return answer

        def is_passing(error: ApiError) -> bool:
            if error.status == 401:
                return not next(refusals)
            unanswered = error.status == 0 or error.status >= 500
            return error.status == 429 or (method == "GET" and unanswered)

        return await retry(once, ApiError, when=is_passing, attempts=attempts)

    async def serves(self, resource: Resource, max_age: float) -> bool:
        """Whether its API group and version exist. One request answers for all absent CRDs."""
        async with self._discovering:
            if time.monotonic() - self._discovered > max_age:
                groups = (await self.request("GET", "/apis"))["groups"]
                self._served = {v["groupVersion"] for group in groups for v in group["versions"]}
                self._discovered = time.monotonic()
        return resource.api_version in self._served

    async def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        try:
            return await self.request("GET", resource.path(namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(
        self, resource: Resource, namespace: str = "", **selectors: str
    ) -> AsyncIterator[Json]:
        params = {**selectors, "limit": str(PAGE)}
        while True:
            page = await self.request("GET", resource.path(namespace), params=params, timeout=60)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def list(self, resource: Resource, namespace: str = "", **selectors: str) -> list[Json]:
        pages = self.pages(resource, namespace, **selectors)
        return [item async for page in pages for item in page["items"] or ()]

    async def create(self, resource: Resource, namespace: str, body: Json) -> Json:
        return await self.request("POST", resource.path(namespace), body=body)

    async def replace(self, resource: Resource, namespace: str, body: Json) -> Json:
        """A compare-and-swap, given the body's `resourceVersion`: 409 if another wrote first."""
        path = resource.path(namespace, body["metadata"]["name"])
        return await self.request("PUT", path, body=body)

    async def patch(
        self, resource: Resource, namespace: str, name: str, patch: object, subresource: str = ""
    ) -> Json:
        """A mapping is a merge patch, and a sequence a JSON patch."""
        return await self.request(
            "PATCH",
            resource.path(namespace, name, subresource),
            body=patch,
            content_type=MERGE_PATCH if isinstance(patch, dict) else JSON_PATCH,
        )

    async def delete(
        self, resource: Resource, namespace: str, name: str, uid: str, grace: int | None = None
    ) -> None:
        """Delete exactly the object with this UID. One that is already gone counts as deleted."""
        body = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace}
        try:
            await self.request("DELETE", resource.path(namespace, name), body=body)
        except ApiError as error:
            if error.status not in (404, 409):
                raise


@lru_cache(maxsize=1)
def _seconds(date: str) -> float:
    return parsedate_to_datetime(date).timestamp()


def _retry_after(headers: Mapping[str, str]) -> float:
    """The API server gives whole seconds, never a date."""
    with suppress(KeyError, ValueError):
        return min(int(headers["Retry-After"]), LONGEST_RETRY_AFTER)
    return 0.0


def _message(body: bytes) -> str:
    with suppress(orjson.JSONDecodeError, KeyError, TypeError):
        return str(orjson.loads(body)["message"])
    return body[:200].decode(errors="replace")


@asynccontextmanager
async def connect(kubeconfig: str | None) -> AsyncIterator[Api]:
    """Use `kubeconfig`, else KUBECONFIG, in-cluster credentials or ~/.kube/config."""
    source = Kubeconfig(kubeconfig)
    try:
        credentials = Credentials(await source.login(), source.login)
    except CredentialsError as error:
        raise ApiError(0, str(error)) from error
    # A handshake costs more than many requests, and the API server keeps idle connections 90 s.
    connector = aiohttp.TCPConnector(limit=256, keepalive_timeout=75)
    async with aiohttp.ClientSession(
        connector=connector, read_bufsize=2**20, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        api = Api(session, credentials)
        try:
            yield api
        finally:
            await api.finish_background()
