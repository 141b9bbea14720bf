"""Loads a kubeconfig or a pod's credentials. That is all we use the official client for."""

import os
import ssl
import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any


class CredentialsError(Exception):
    """The message names the source, the cause and the fix."""


def defer_unused_clients() -> None:
    """Make the `kubernetes` package import its parts on first use, which saves a daemon 8 MiB.

    Its two `__init__` files do nothing but import every part, and with them requests, urllib3,
    oauthlib and websocket. Call this before importing kopf, which imports the package.
    """
    for name in ("kubernetes", "kubernetes.aio"):
        if name not in sys.modules and (spec := find_spec(name)):
            package = sys.modules[name] = module_from_spec(spec)
            vars(package)["__getattr__"] = partial(_part, name)


def _part(package: str, name: str) -> object:
    if not find_spec(f"{package}.{name}"):
        raise AttributeError(name)
    return import_module(f"{package}.{name}")


async def load(kubeconfig: str | None) -> tuple[Any, ssl.SSLContext]:
    """The official client's Configuration, and the TLS context that goes with it."""
    defer_unused_clients()
    from kubernetes.aio import client, config
    from kubernetes.aio.client.rest import RESTClientObject

    configuration = client.Configuration()
    source = kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = not source and "KUBERNETES_SERVICE_HOST" in os.environ
    source = source or ("the pod's ServiceAccount" if in_cluster else "~/.kube/config")
    try:
        if in_cluster:
            config.load_incluster_config(configuration)
        elif any(Path(path).expanduser().is_file() for path in source.split(os.pathsep)):
            await config.load_kube_config(source, None, configuration, persist_config=False)
        else:
            raise FileNotFoundError("no such file")
        return configuration, RESTClientObject(configuration).ssl_context
    except Exception as error:  # the loader passes on whatever a malformed file causes
        raise CredentialsError(
            f"cannot load cluster credentials from {source}: {error}. "
            "Pass --kubeconfig FILE or set KUBECONFIG."
        ) from error
