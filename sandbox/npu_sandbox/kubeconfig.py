"""Reads and writes kubeconfig files: tokens and client certificates, but no exec plugins."""

import base64
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from npu_sandbox.errors import SandboxError


@dataclass(frozen=True)
class Endpoint:
    url: str
    tls: ssl.SSLContext | None = None
    headers: dict[str, str] = field(default_factory=dict)


def write(path: Path, server: str, authority: Path, token: str) -> Path:
    cluster = {"server": server, "certificate-authority": str(authority)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
    }
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(config))
    return path


def read(path: Path) -> Endpoint:
    try:
        config = yaml.safe_load(path.read_text())
        context = _entry(config, "context", config["current-context"])
        cluster = _entry(config, "cluster", context["cluster"])
        user = _entry(config, "user", context["user"])
        if "exec" in user:
            raise SandboxError(f"{path} uses an exec plugin; use a token or client certificate")
        headers = {"Authorization": f"Bearer {user['token']}"} if "token" in user else {}
        return Endpoint(cluster["server"], _tls(cluster, user, path.parent), headers)
    except (OSError, KeyError, TypeError, yaml.YAMLError) as error:
        raise SandboxError(f"cannot use kubeconfig {path}: {error!r}") from None


def _entry(config: Any, section: str, name: str) -> Any:
    return {entry["name"]: entry[section] for entry in config[f"{section}s"]}[name]


def _tls(cluster: Any, user: Any, folder: Path) -> ssl.SSLContext:
    def pem(section: Any, key: str) -> bytes:
        if f"{key}-data" in section:
            return base64.b64decode(section[f"{key}-data"])
        return (folder / str(section[key])).read_bytes() if key in section else b""

    tls = ssl.create_default_context(cadata=pem(cluster, "certificate-authority").decode() or None)
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if certificate := pem(user, "client-certificate"):
        with tempfile.NamedTemporaryFile() as chain:  # ssl loads keys only from files
            chain.write(certificate + b"\n" + pem(user, "client-key"))
            chain.flush()
            tls.load_cert_chain(chain.name)
    return tls
