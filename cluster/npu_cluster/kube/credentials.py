"""Keeps a login current, while tokens expire and files rotate."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from npu_cluster.kube.kubeconfig import CredentialsError, Login

log = logging.getLogger(__name__)

# However many requests are refused, a plugin is run at most this often.
PAUSE_SECONDS = 1.0


class Credentials:
    def __init__(self, login: Login, renew: Callable[[], Awaitable[Login]]) -> None:
        self.host, self._login, self._renew = login.host, login, renew
        self._tried = time.monotonic()
        self._due = self._tried + max(login.lifetime, PAUSE_SECONDS)
        self._refused = False
        self._error = ""  # of the latest renewal
        self._renewal: asyncio.Task[None] | None = None

    async def current(self) -> Login:
        """If it cannot be renewed, the last login serves until the API server refuses it."""
        if self._refused or time.monotonic() >= self._due:
            if not self._renewal or self._renewal.done():
                self._renewal = asyncio.create_task(self._try_renewal())
            await asyncio.shield(self._renewal)  # all the waiting requests share it
            if self._refused and self._error:
                raise CredentialsError(self._error)
        return self._login

    def note_refusal(self, login: Login) -> None:
        """The API server has answered 401 to a request with this login."""
        self._refused |= login is self._login

    async def _try_renewal(self) -> None:
        await asyncio.sleep(self._tried + PAUSE_SECONDS - time.monotonic())
        try:
            self._login = await self._renew()
            self._refused, self._error = False, ""
        except CredentialsError as error:
            if not self._refused and str(error) != self._error:
                log.warning("%s Until then the last credentials are used.", error)
            self._error = str(error)
        self._tried = time.monotonic()
        self._due = self._tried + max(0 if self._error else self._login.lifetime, PAUSE_SECONDS)
