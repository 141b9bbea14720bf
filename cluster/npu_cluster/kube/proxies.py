"""Chooses a proxy as kubectl does. Python's own rules know no CIDR blocks in NO_PROXY."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def proxy_for(server: str, configured: str | None, environment: Mapping[str, str]) -> str | None:
    """The kubeconfig's `proxy-url`, or else the proxy that the environment names for the server."""

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    url, proxy = urlsplit(server), configured
    if not proxy:
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        entries = ("127.0.0.0/8", "::1", *variable("no_proxy").lower().split(","))
        direct = host == "localhost" or any(_covers(each.strip(), host, port) for each in entries)
        proxy = "" if direct else variable(f"{url.scheme}_proxy")
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if (scheme := urlsplit(proxy).scheme) not in ("http", "https"):
        raise ValueError(f"a {scheme} proxy is not supported, only http and https")
    return proxy


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY exempts the server."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*")
    return entry == "*" or name == host or bool(name and host.endswith("." + name.lstrip(".")))
