"""Reads a kubeconfig or a pod's credentials. That is all we use the official client for."""

import base64
import math
import os
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from npu_cluster.kube.proxies import proxy_for

REREAD_SECONDS = 60.0  # as often as kubectl's library reads a token file
EXPIRY_MARGIN_SECONDS = 10.0
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class CredentialsError(Exception):
    """The message names the source, the cause and the fix."""


@dataclass(frozen=True, eq=False)
class Login:
    """How to reach the API server, and as whom."""

    host: str
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    tls: ssl.SSLContext | bool = True
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    lifetime: float = math.inf  # seconds until it should be read again
    namespace: str = "default"  # the one that kubectl would use


class Kubeconfig:
    """The kubeconfig is read once, so `kubectl config use-context` moves no running command.

    The files and the plugin that it names are asked again for every login.
    """

    def __init__(self, path: str | None) -> None:
        path = path or os.environ.get("KUBECONFIG")
        self._in_cluster = not path and "KUBERNETES_SERVICE_HOST" in os.environ
        self._source = path or (
            "the pod's ServiceAccount" if self._in_cluster else "~/.kube/config"
        )
        self._loader: Any = None
        self._user: Any = None  # the loader's node for the current context's user
        self._plugin: Any = None
        self._contexts: dict[tuple[bytes, ...], ssl.SSLContext] = {}

    async def login(self) -> Login:
        from kubernetes.aio import client, config

        configuration, lifetime = client.Configuration(), REREAD_SECONDS
        try:
            if self._in_cluster:
                config.load_incluster_config(configuration)
            else:
                lifetime = await self._load(configuration)
            token = configuration.api_key.get("BearerToken", "").strip()
            headers = [("Authorization", token)] if token else []
            headers += _impersonation(self._user.value if self._user else {})
            if not all(value.isprintable() for _, value in headers):
                raise ValueError("the token, or a name to act as, has a control character")
            host, server_name = configuration.host.rstrip("/"), configuration.tls_server_name
            proxy = proxy_for(host, configuration.proxy, os.environ)
            tls = self._tls(configuration)
            return Login(host, tuple(headers), tls, server_name, proxy, lifetime, self._namespace())
        except Exception as error:  # the loader passes on whatever a malformed file causes
            raise CredentialsError(
                f"cannot load cluster credentials from {self._source}: {error}. "
                "Pass --kubeconfig FILE or set KUBECONFIG."
            ) from error

    def _namespace(self) -> str:
        if self._in_cluster:
            return _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.exists() else "default"
        return str(self._loader.current_context["context"].get("namespace") or "default")

    async def _load(self, configuration: Any) -> float:
        """Returns the seconds for which the credentials can be used."""
        if not self._loader:
            self._open()
        user, lifetime = self._user, REREAD_SECONDS
        if self._plugin:
            lifetime = await self._run_plugin()
        elif user and (name := user.safe_get("tokenFile")):
            file = Path(user.path).parent / name
            if not (token := file.read_text().strip()):
                raise ValueError(f"its tokenFile {file} is empty")
            user.value["token"] = token
        vars(self._loader).pop("cert_file", None)  # or it would keep its first certificate
        await self._loader.load_and_set(configuration)
        return lifetime

    def _open(self) -> None:
        from kubernetes.aio.config.kube_config import KubeConfigLoader, KubeConfigMerger

        if not any(Path(path).expanduser().is_file() for path in self._source.split(os.pathsep)):
            raise FileNotFoundError("no such file")
        self._loader = KubeConfigLoader(
            KubeConfigMerger(self._source).config, config_base_path=None
        )
        self._user = self._loader._user
        # The loader would only log a plugin's failure, and then go on without credentials.
        if self._user and self._user.safe_get("exec"):
            self._plugin = self._user["exec"]
            del self._user.value["exec"]
            if os.sep in (command := self._plugin["command"]):
                self._plugin.value["command"] = str(
                    Path(self._user.path).resolve().parent / command
                )

    async def _run_plugin(self) -> float:
        from kubernetes.aio.config.exec_provider import ExecProvider

        status, user = await ExecProvider(self._plugin).run(), self._user.value
        if not (status.get("token") or status.get("clientCertificateData")):
            raise ValueError(f"{self._plugin['command']} gave neither a token nor a certificate")
        user["token"] = status.get("token") or ""
        if certificate := status.get("clientCertificateData"):
            user["client-certificate-data"] = base64.b64encode(certificate.encode())
            user["client-key-data"] = base64.b64encode(status["clientKeyData"].encode())
        if not (expiry := status.get("expirationTimestamp")):
            return math.inf
        left = datetime.fromisoformat(expiry) - datetime.now(UTC)
        return left.total_seconds() - EXPIRY_MARGIN_SECONDS

    def _tls(self, configuration: Any) -> ssl.SSLContext:
        """The same context for the same certificates, since a new one opens new connections."""
        from kubernetes.aio.client.rest import RESTClientObject

        files = configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file
        key = tuple(Path(file).read_bytes() for file in files if file)
        if key not in self._contexts:
            self._contexts = {key: RESTClientObject(configuration).ssl_context}
        return self._contexts[key]


def _impersonation(user: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(key):
            yield header, user[key]
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", group
    for key, values in (user.get("as-user-extra") or {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)
