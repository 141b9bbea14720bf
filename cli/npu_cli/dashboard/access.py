"""Who may read the page: whoever has its token, at this machine's own name."""

import os
import secrets

from aiohttp import web

ADDRESS = "127.0.0.1"
# With any port, since a tunnel may change it.
OWN_NAMES = (ADDRESS, "localhost", "[::1]")
TOKEN_VARIABLE = "NPUSCHED_DASHBOARD_TOKEN"
COOKIE = "npusched"


class Access:
    """The token comes in the first address, and from then on in a cookie.

    A browser sends a host's cookies to all its ports, and so to other users' servers. So the
    cookie is only for the paths under `root`, which is random and told to no refused request.
    """

    def __init__(self) -> None:
        self.token = os.environ.get(TOKEN_VARIABLE) or secrets.token_hex(24)
        self.root = f"/{secrets.token_hex(16)}/"
        self._cookie = secrets.token_hex(24)

    def refusal(self, request: web.Request) -> str | None:
        # A site whose name resolves to this machine would otherwise count as this page's origin.
        if _host(request) not in OWN_NAMES:
            return f"Open this page as {ADDRESS}."
        cookie = request.cookies.get(COOKIE, "")
        if _same(request.query.get("token", ""), self.token) or _same(cookie, self._cookie):
            return None
        return "Open the address that `npusched dashboard` printed, with its token."

    def remember(self, request: web.Request, response: web.StreamResponse) -> None:
        """Call this only for a request that was not refused."""
        if "token" in request.query:
            response.set_cookie(COOKIE, self._cookie, path=self.root, httponly=True, samesite="Lax")


def _host(request: web.Request) -> str:
    host = request.headers.get("Host", "").lower()
    name, _, port = host.rpartition(":")
    return name if port.isascii() and port.isdecimal() else host


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(ascii(given), ascii(secret))
