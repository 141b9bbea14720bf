"""Asks the API server who a caller is, and what a user may do. A review is not stored."""

import asyncio
import logging
from hashlib import sha256
from http import HTTPStatus

from npu_cluster.kube.api import Api, ApiError, Json, Resource

log = logging.getLogger(__name__)

FRESH_SECONDS = 60.0
# Metrics matter most while the API server is down, so a known reader is served for this long.
OUTAGE_SECONDS = 3600.0
REVIEW_SECONDS = 3.0

_TOKEN_REVIEWS = Resource("authentication.k8s.io/v1", "tokenreviews")
_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "subjectaccessreviews")
_OWN_REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")


async def who_am_i(api: Api) -> str:
    return str((await api.create(_OWN_REVIEWS, "", {}))["status"]["userInfo"].get("username", ""))


async def review_access(api: Api, spec: Json) -> bool:
    return bool((await api.create(_ACCESS_REVIEWS, "", {"spec": spec}))["status"]["allowed"])


class MetricsReaders:
    """Admits the bearer tokens of users who may `get` /metrics, as Kubernetes' own programs do."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._admitted: dict[bytes, float] = {}  # a token's digest -> when it last passed
        # One review at a time, so that strangers cannot use up our share of the API server.
        self._reviewing = asyncio.Lock()

    async def judge(self, authorization: str) -> HTTPStatus:
        """The status to answer with, given a request's Authorization header."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token or not token.isascii():
            return HTTPStatus.UNAUTHORIZED
        key, now = sha256(token.encode()).digest(), self._api.clock.now()
        self._admitted = {k: t for k, t in self._admitted.items() if now < t + OUTAGE_SECONDS}
        if key in self._admitted and now < self._admitted[key] + FRESH_SECONDS:
            return HTTPStatus.OK
        try:
            async with asyncio.timeout(REVIEW_SECONDS), self._reviewing:
                verdict = await self._review(token)
        except (ApiError, TimeoutError) as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN:
                log.warning("cannot check who asks for /metrics: %s", error)
            return HTTPStatus.OK if key in self._admitted else HTTPStatus.SERVICE_UNAVAILABLE
        if verdict is HTTPStatus.OK:
            self._admitted[key] = now
        else:
            self._admitted.pop(key, None)
        return verdict

    async def _review(self, token: str) -> HTTPStatus:
        status = (await self._api.create(_TOKEN_REVIEWS, "", {"spec": {"token": token}}))["status"]
        if not status.get("authenticated"):
            return HTTPStatus.UNAUTHORIZED
        user = status["user"]
        spec = {key: user[key] for key in ("uid", "groups", "extra") if key in user}
        spec["user"] = user["username"]
        spec["nonResourceAttributes"] = {"verb": "get", "path": "/metrics"}
        return HTTPStatus.OK if await review_access(self._api, spec) else HTTPStatus.FORBIDDEN
