"""Loads a kubeconfig or a pod's credentials. That is all we use the official client for."""

import os
import ssl
from pathlib import Path
from typing import Any


class CredentialsError(Exception):
    """The message names the source, the cause and the fix."""


async def load(kubeconfig: str | None) -> tuple[Any, ssl.SSLContext]:
    """The official client's Configuration, and the TLS context that goes with it."""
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
