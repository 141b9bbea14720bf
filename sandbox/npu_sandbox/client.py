"""A small blocking JSON client, for the API server and the sandbox's own servers."""

import http.client
import json
import select
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import orjson

from npu_sandbox import kubeconfig
from npu_sandbox.errors import ApiError
from npu_sandbox.kubeconfig import Endpoint

Json = dict[str, Any]

CLUSTER_SCOPED = {
    "ClusterRole",
    "ClusterRoleBinding",
    "ClusterQueue",
    "ClusterTrainingRuntime",
    "CSINode",
    "CustomResourceDefinition",
    "HyperNode",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "Queue",
    "ResourceFlavor",
    "StorageClass",
    "ValidatingWebhookConfiguration",
}


def path_of(api_version: str, kind: str, namespace: str | None = None, name: str = "") -> str:
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    scope = f"/namespaces/{namespace}" if namespace and kind not in CLUSTER_SCOPED else ""
    word = kind.lower()
    plural = (
        word + "es" if word[-1] == "s" else word[:-1] + "ies" if word[-1] == "y" else word + "s"
    )
    return f"{root}{scope}/{plural}/{name}".rstrip("/")


def decode(text: bytes) -> Any:
    """orjson stops at 1,024 levels of nesting, but the API server stores up to 10,000."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        sys.setrecursionlimit(25_000)
        return json.loads(text)


def content_type(method: str) -> str:
    return "application/merge-patch+json" if method == "PATCH" else "application/json"


class Client:
    """Keeps one connection for each thread. Raises OSError or ApiError."""

    def __init__(self, endpoint: Endpoint | str, timeout: float = 60) -> None:
        self.endpoint = Endpoint(endpoint) if isinstance(endpoint, str) else endpoint
        self.timeout = timeout
        self.on_write: Callable[[str, str, Any], None] = lambda method, path, body: None
        self._local = threading.local()

    @classmethod
    def from_kubeconfig(cls, path: Path) -> "Client":
        return cls(kubeconfig.read(path))

    def connect(self) -> http.client.HTTPConnection:
        url = urlsplit(self.endpoint.url)
        if url.scheme == "http":
            return http.client.HTTPConnection(url.netloc, timeout=self.timeout)
        tls = self.endpoint.tls
        return http.client.HTTPSConnection(url.netloc, timeout=self.timeout, context=tls)

    def request(self, method: str, path: str, body: Any = None, **query: object) -> Any:
        """Returns parsed JSON, or text if the reply is not JSON."""
        if method != "GET":
            self.on_write(method, path, body)
        target = f"{path}?{urlencode(query)}" if query else path
        headers = {"Content-Type": content_type(method), **self.endpoint.headers}
        connection = self._connection()
        try:
            connection.request(
                method, target, None if body is None else orjson.dumps(body), headers
            )
            reply = connection.getresponse()
            data = reply.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, http.client.HTTPException):
                raise ConnectionError(f"{method} {path}: {error!r}") from error
            raise
        is_json = "json" in reply.getheader("Content-Type", "")
        answer = decode(data) if is_json else data.decode(errors="replace")
        if reply.status >= 400:
            message = answer.get("message") if isinstance(answer, dict) else answer
            raise ApiError(reply.status, message or f"{method} {path}: {reply.status}")
        return answer

    def get(self, path: str, **query: object) -> Any:
        return self.request("GET", path, **query)

    def find(self, path: str) -> Any:
        """Like `get`, but None if there is no such object."""
        return self._unless(404, "GET", path)

    def items(self, path: str, **query: object) -> list[Json]:
        return list(self.get(path, **query)["items"])

    def create(self, manifest: Json, namespace: str | None = None) -> Any:
        namespace = manifest["metadata"].get("namespace", namespace)
        path = path_of(manifest["apiVersion"], manifest["kind"], namespace)
        return self.request("POST", path, manifest)

    def ensure(self, manifest: Json) -> None:
        """Create an object unless it exists."""
        meta = manifest["metadata"]
        path = path_of(manifest["apiVersion"], manifest["kind"], meta.get("namespace"))
        self._unless(409, "POST", path, manifest)

    def ensure_namespace(self, name: str) -> None:
        self.ensure({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    def patch(self, path: str, change: Json) -> Any:
        return self.request("PATCH", path, change)

    def delete(self, path: str, force: bool = False, **query: object) -> None:
        """Delete an object or a collection; absence is fine."""
        options: Json = {"propagationPolicy": "Background"}
        if force:
            options["gracePeriodSeconds"] = 0
        self._unless(404, "DELETE", path, options, **query)

    def release(self, path: str) -> None:
        """Drop an object's finalizers; absence is fine."""
        self._unless(404, "PATCH", path, {"metadata": {"finalizers": None}})

    def _unless(self, status: int, method: str, path: str, body: Any = None, **query: Any) -> Any:
        try:
            return self.request(method, path, body, **query)
        except ApiError as error:
            if error.status != status:
                raise
            return None

    def _connection(self) -> http.client.HTTPConnection:
        if not hasattr(self._local, "connection"):
            self._local.connection = self.connect()
        connection: http.client.HTTPConnection = self._local.connection
        # An idle socket is readable only once the server has closed it, as in a restart.
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        return connection
