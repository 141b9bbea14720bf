"""Who may read the page: whoever has its token, at this machine's own name."""

import os
import secrets

from aiohttp import web

ADDRESS = "127.0.0.1"
# With any port, since a tunnel may change it.
OWN_NAMES = (ADDRESS, "localhost", "[::1]")
TOKEN_VARIABLE = "NPUSCHED_DASHBOARD_TOKEN"


class Access:
    """The token comes in the first address, and from then on in a cookie."""

    def __init__(self) -> None:
        self.token = os.environ.get(TOKEN_VARIABLE) or secrets.token_hex(24)
        self._cookie = secrets.token_hex(24)

    def refusal(self, request: web.Request) -> str | None:
        # A site whose name resolves to this machine would otherwise count as this page's origin.
        if _host(request)[0] not in OWN_NAMES:
            return f"Open this page as {ADDRESS}."
        cookie = request.cookies.get(_cookie_name(request), "")
        if _same(request.query.get("token", ""), self.token) or _same(cookie, self._cookie):
            return None
        return "Open the address that `npusched dashboard` printed, with its token."

    def remember(self, request: web.Request, response: web.StreamResponse) -> None:
        """Call this only for a request that was not refused."""
        if "token" in request.query:
            response.set_cookie(_cookie_name(request), self._cookie, httponly=True, samesite="Lax")


def _host(request: web.Request) -> tuple[str, str]:
    host = request.headers.get("Host", "").lower()
    name, _, port = host.rpartition(":")
    return (name, port) if port.isascii() and port.isdecimal() else (host, "80")


def _cookie_name(request: web.Request) -> str:
    """It has the port, since a browser keeps one set of cookies for all of a host's ports."""
    return f"npusched-{_host(request)[1]}"


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(ascii(given), ascii(secret))
